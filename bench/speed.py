"""Processor time of whole commands, start-up included, beside stock MediaPipe."""

from pathlib import Path

from bench import footage
from bench.commands import HANDLOOM, scratch, stock_mediapipe, timed


def run(data: Path) -> None:
    with scratch() as folder:
        cases = {
            "short: 4 s of 1080p": [data / "egodex/basic_pick_and_place_0.mp4"],
            "EgoDex: 18 s in 4 clips": sorted((data / "egodex").glob("*.mp4")),
            "long: 60 s of 1080p": [footage.full_hd(data, 1, folder)],
            "4K HEVC: 10 s at 60 fps": [footage.hevc_4k(data)],
        }
        for index, (name, videos) in enumerate(cases.items()):
            stock = stock_mediapipe(data, footage.FOV_DEG, folder / "stock", videos)
            print(f"  {name}: stock MediaPipe {stock.cpu_s:.1f} cpu-s, {stock.wall_s:.1f} s")
            for command in ("track --workers 1", "track", "curate --objects none", "curate", "curate --recipe general"):
                out = folder / f"{index} {command}"
                cost = timed(
                    HANDLOOM,
                    *command.replace("curate", "curate --no-report").split(),
                    *videos,
                    "-o",
                    out,
                    "--fov",
                    footage.FOV_DEG,
                )
                ratio = cost.cpu_s / stock.cpu_s
                print(f"    {command:22} {cost.cpu_s:5.1f} cpu-s ({ratio:.2f}x), {cost.wall_s:5.1f} s", flush=True)
