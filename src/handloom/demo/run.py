"""`demo`: renders the scene, curates it, and compares the labels with the truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from handloom.demo.scene import DemoScene
from handloom.errors import HandloomError
from handloom.files import link
from handloom.geometry.hand import palm
from handloom.geometry.poses import invert, transform
from handloom.lerobot import layout
from handloom.lerobot.read import Reader
from handloom.lerobot.tables import to_numpy
from handloom.pipeline.assemble import PREVIEW
from handloom.pipeline.curate import Summary, curate
from handloom.progress import Progress

MARK = ".handloom-demo"


@dataclass(frozen=True)
class DemoResult:
    summary: Summary
    preview: Path
    palm_error_m: float


def run_demo(out: Path, progress: Progress, **flags: object) -> DemoResult:
    if out.exists() and not (out / MARK).exists() and (out.is_file() or any(out.iterdir())):
        raise HandloomError(f"{out}: exists, and is not a demo's folder. Choose another -o.")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARK).touch()
    scene, video, preview = DemoScene(), out / "scene.mp4", out / "preview.mp4"
    if not video.exists():
        scene.film(video, lambda done: progress("Rendering", done, len(scene.time_s)))
    summary = curate(video, out / "dataset", config=None, progress=progress, preview=True, **flags)
    preview.unlink(missing_ok=True)
    link(out / "dataset" / PREVIEW.format(0), preview)

    table = next(Reader(out / "dataset").blocks()).table[: summary.episodes[0]["length"]]
    rows = round(summary.episodes[0]["start_s"] * summary.fps) + np.arange(len(table))
    truth = transform(invert(scene.world_from_camera[rows[0]]), palm(scene.joints_world[rows]))
    errors_m = np.linalg.norm(palm(to_numpy(table[layout.JOINTS]).reshape(-1, 2, 21, 3)) - truth, axis=2)
    return DemoResult(summary, preview, float(errors_m[to_numpy(table[layout.VALID_STATE])].mean()))
