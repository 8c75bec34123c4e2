"""Hand and camera motion against EgoDex's headset recordings."""

import json
import sys
from pathlib import Path

from bench.commands import HANDLOOM, scratch, stock_mediapipe, timed

FOV_DEG = 105


def run(data: Path) -> None:
    videos = sorted((data / "egodex").glob("*.mp4"))
    with scratch() as folder:
        stock_mediapipe(data, FOV_DEG, folder / "stock MediaPipe", videos)
        timed(HANDLOOM, "track", *videos, "-o", folder / "with --fov", "--fov", FOV_DEG)
        timed(HANDLOOM, "track", *videos, "-o", folder / "without --fov")
        for estimates in sorted(folder.iterdir()):
            scored = timed(sys.executable, data.parent / "tools/score_motion.py", data / "egodex", estimates)
            scores = json.loads(scored.output.splitlines()[-1])
            print(f"  {estimates.name:16}", "  ".join(f"{name} {value:.3g}" for name, value in scores.items()))
