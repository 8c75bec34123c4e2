"""`track` with more workers, and on a video ten times as long."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import footage
from bench.commands import HANDLOOM, Cost, scratch, timed


def run(data: Path) -> None:
    with scratch() as folder:

        def track(minutes: int, workers: int) -> Cost:
            video = footage.full_hd(data, minutes, folder)
            cost = timed(HANDLOOM, "track", video, "-o", folder / "out", "--workers", workers)
            figures = f"{cost.wall_s:.1f} s, {cost.cpu_s:.1f} cpu-s, {cost.peak_gb:.2f} GB"
            print(f"  {minutes} min, {workers} workers: {figures}")
            return cost

        alone, short, long = track(1, 1), track(1, 2), track(10, 2)
        print(f"  two workers are {alone.wall_s / short.wall_s:.2f}x as fast as one")
        command = (HANDLOOM, "track", folder / "1min.mp4", "-o", folder / "out", "--workers", 1)
        with ThreadPoolExecutor(2) as threads:
            both_s = max(cost.wall_s for cost in threads.map(lambda _: timed(*command), range(2)))
        print(f"  the machine's limit, from two separate runs at once: {2 * alone.wall_s / both_s:.2f}x")
        print(f"  ten times the video takes {long.cpu_s / short.cpu_s:.1f}x the processor time")
