"""VITRA's grasp benchmark: how near one chunk brings the fingertips to the object that the prompt names."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from handloom.config import explained
from handloom.errors import HandloomError
from handloom.evaluation import reach
from handloom.geometry.arms import RIGHT
from handloom.geometry.lens import Lens
from handloom.loading.moment import Moment
from handloom.progress import Progress, silent
from handloom.serving.vla import HandPolicy
from handloom.video.images import Rgb

START_M, SAMPLES, MAX_POINTS = 0.2, 4, 1000
SCENE_FILE = "scene.json"


class _Object(BaseModel, extra="forbid"):
    mask: str
    prompt: str = Field(min_length=1)


class _SceneFile(BaseModel, extra="forbid", allow_inf_nan=False):
    intrinsics: tuple[PositiveFloat, PositiveFloat, float, float]
    objects: list[_Object] = Field(min_length=1)


@dataclass(frozen=True)
class Scene:
    name: str
    rgb: Rgb
    lens: Lens
    prompts: list[str]
    points_m: list[np.ndarray]  # of each object


@dataclass(frozen=True, kw_only=True)
class Trial:
    scene: str
    prompt: str
    distance_m: float  # the mean over the samples
    # With the same hand and picture, and the next object's prompt:
    other_m: float | None = None  # to that object
    unasked_m: float | None = None  # to that object, when it was not named
    followed: float | None = None  # the share of samples that end nearer to it than to the first


@dataclass(frozen=True)
class Grasped:
    trials: list[Trial]

    def summary(self) -> dict[str, float]:
        distances_m = [each.distance_m for each in self.trials]
        values = {"objects": len(distances_m), "start_m": START_M}
        values |= {"mean_m": float(np.mean(distances_m)), "median_m": float(np.median(distances_m))}
        pairs = [each for each in self.trials if each.followed is not None]
        names = ("other_m", "unasked_m", "followed") if pairs else ()
        return values | {name: float(np.mean([getattr(each, name) for each in pairs])) for name in names}


def _picture(path: Path, mode: int, size: tuple[int, ...] | None = None) -> np.ndarray:
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), mode) if path.is_file() and path.stat().st_size else None
    if pixels is None or size not in (None, pixels.shape):
        raise HandloomError(f"{path}: is missing, no picture, or not of rgb.png's size. See docs/training.md.")
    return pixels


def read_scene(folder: Path) -> Scene:
    try:
        file = _SceneFile.model_validate_json((folder / SCENE_FILE).read_text("utf-8-sig"))
    except ValidationError as error:
        deep = len(error.errors()[0]["loc"]) > 2
        raise explained(error, folder / SCENE_FILE, _Object if deep else _SceneFile) from None
    rgb = _picture(folder / "rgb.png", cv2.IMREAD_COLOR_RGB)
    depth_mm = _picture(folder / "depth.png", cv2.IMREAD_ANYDEPTH, size := rgb.shape[:2])
    if depth_mm.dtype != np.uint16:
        raise HandloomError(f"{folder / 'depth.png'}: is {depth_mm.dtype}. Save it as 16-bit millimetres.")
    fx, fy, cx, cy = file.intrinsics
    lens, points_m = Lens(width=size[1], height=size[0], fx=fx, fy=fy, cx=cx, cy=cy), []
    for thing in file.objects:
        rows, columns = np.nonzero((_picture(folder / thing.mask, cv2.IMREAD_GRAYSCALE, size) > 0) & (depth_mm > 0))
        if not len(rows):
            raise HandloomError(f"{folder / thing.mask}: covers no pixel that has a depth. Mend it, or take it out.")
        rows, columns = (each[:: 1 + len(each) // MAX_POINTS] for each in (rows, columns))
        rays = lens.rays(np.column_stack([columns, rows]) + 0.5)
        points_m.append(rays / rays[:, 2:] * depth_mm[rows, columns, None] / 1000)
    return Scene(folder.name, rgb, lens, [thing.prompt for thing in file.objects], points_m)


def start_at(scene: Scene, number: int, painter: reach.Painter, prompt: str) -> tuple[Rgb, Moment]:
    wrist = reach.apart(scene.points_m[number], START_M)
    now = Moment(
        lens=scene.lens,
        camera_from_wrist=np.array([[np.eye(4), wrist]]),
        fingers_rad=np.tile(reach.OPEN_RAD, (1, 2, 1)),
        valid=np.array([[False, True]]),
        captions=(None, prompt),
    )
    return painter(scene.rgb, reach.joints_m(wrist, reach.OPEN_RAD)), now


def _trials(policy: HandPolicy, scene: Scene, seed: int, guidance: float | None) -> Iterator[Trial]:
    painter, count = reach.Painter.of(scene.lens, reach.METAL if policy.hand else None), len(scene.prompts)
    for number, prompt in enumerate(scene.prompts):
        pair = (number, (number + 1) % count)[:count]
        gaps_m = []  # by prompt, object, sample and step
        for named in pair:
            rgb, now = start_at(scene, number, painter, scene.prompts[named])
            prediction = policy.predict(rgb, now, samples=SAMPLES, seed=seed * 100 + number, guidance=guidance)
            gaps_m.append([reach.gap_m(prediction.joints_m()[:, 1:, RIGHT], scene.points_m[each]) for each in pair])
        nearest_m, swapped = np.min(gaps_m, 3).mean(2).tolist(), {}
        if count > 1:
            followed = float((gaps_m[1][1][:, -1] < gaps_m[1][0][:, -1]).mean())
            swapped = {"other_m": nearest_m[1][1], "unasked_m": nearest_m[0][1], "followed": followed}
        yield Trial(scene=scene.name, prompt=prompt, distance_m=nearest_m[0][0], **swapped)


def grasp(
    policy: HandPolicy, scenes: str | os.PathLike[str], *, guidance: float | None = None, progress: Progress = silent
) -> Grasped:
    folders = sorted(path.parent for path in Path(scenes).expanduser().rglob(SCENE_FILE))
    if not folders:
        raise HandloomError(f"{scenes}: holds no {SCENE_FILE}. `handloom eval scenes` renders some.")
    trials: list[Trial] = []
    for number, folder in enumerate(folders):
        trials += _trials(policy, read_scene(folder), number, guidance)
        progress("Predicting", number + 1, len(folders))
    return Grasped(trials)
