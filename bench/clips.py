"""`curate --recipe general` on many clips of a second and 80x60 pixels: time and the main process's memory."""

from pathlib import Path

from bench.commands import HANDLOOM, scratch, timed
from tests.footage import encode, walk


def run(data: Path) -> None:
    with scratch() as folder:
        walks = [[rgb[::2, ::2].copy() for rgb in walk(seed, 210)] for seed in range(100)]
        for number in range(10_000):
            start = 2 * (number // 100)
            encode(folder / f"in/{number // 1000}/{number}.mp4", walks[number % 100][start : start + 10], 10)
        for count, inputs in ((1000, folder / "in/0"), (10_000, folder / "in")):
            flags = ("--recipe", "general", "--review", "none", "-o", folder / f"out{count}")
            cost = timed(HANDLOOM, "curate", "--no-report", inputs, *flags)
            kept = next(line for line in cost.output.splitlines() if "Kept" in line).split()[1]
            figures = f"{cost.wall_s:6.1f} s, {cost.cpu_s:6.1f} cpu-s, {cost.peak_gb:.3f} GB"
            print(f"{count:6,} clips, {kept} episodes: {figures}", flush=True)
