"""Rendered tables with a few coloured things: RGB-D scenes for the grasp benchmark, and reaches to train on."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from handloom.demo import textures
from handloom.demo.canvas import Canvas, Colour
from handloom.demo.script import CLOSED_RAD, FLAT_RAD, eased
from handloom.episode import HEAD, Clip, Episode
from handloom.evaluation import reach
from handloom.evaluation.rendered import Rendered
from handloom.files import digest, write_json
from handloom.geometry.arms import RIGHT
from handloom.geometry.hand import AVERAGE
from handloom.geometry.lens import Lens
from handloom.geometry.poses import blend, exp, invert, pose, transform
from handloom.lerobot.hand_layout import HAND_FEATURES
from handloom.motion.result import Motion
from handloom.pipeline import hands
from handloom.pipeline.survey import HUMAN
from handloom.pipeline.workspace import new_folder
from handloom.progress import Progress, silent
from handloom.video.images import Rgb
from handloom.video.stills import Stills

FPS, SIZE = 30, (192, 144)
THINGS, MIN_APART_M = 3, 0.15
COLOURS = {"red": (225, 40, 35), "green": (50, 190, 70), "blue": (45, 90, 235), "yellow": (245, 220, 40)}
COLOURS |= {"purple": (175, 60, 215)}
BENCHMARK, TRAINING = 0, 1  # two streams of scenes that never meet


@dataclass(frozen=True)
class Thing:
    colour: str
    shape: str
    centre_m: np.ndarray  # in the world, whose table is y = 0
    radius_m: float

    @property
    def prompt(self) -> str:
        return f"Pick up the {self.colour} {self.shape}."


@cache
def _wood() -> np.ndarray:
    return textures.table(np.random.default_rng(0))


class Table:
    def __init__(self, seed: tuple[int, ...]) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.lens = Lens.from_fov(*SIZE, rng.uniform(65, 80))
        turn = Rotation.from_euler("YXZ", rng.uniform((-30, -60, -5), (30, -45, 5)), degrees=True).as_matrix()
        self.world_from_camera = pose(turn, np.array([0, -rng.uniform(0.4, 0.5), 0]))
        self.tint, self.shift_m = rng.uniform(0.7, 1.2) * rng.uniform(0.9, 1.1, 3), rng.uniform(0, 2, 2)
        self.things: list[Thing] = []
        for colour in rng.permutation(list(COLOURS))[:THINGS].tolist():
            places = (self.somewhere() for _ in iter(int, 1))
            place_m = next(p for p in places if all(np.linalg.norm(p - t.centre_m) > MIN_APART_M for t in self.things))
            shape, radius_m = ("ball", "block")[rng.integers(2)], rng.uniform(0.028, 0.04)
            self.things.append(Thing(colour, shape, place_m - (0, radius_m, 0), radius_m))

    def somewhere(self) -> np.ndarray:
        """On the table, in view and in reach."""
        ray = self.world_from_camera[:3, :3] @ self.lens.rays(self.rng.uniform((0.15, 0.25), (0.85, 0.7)) * SIZE)
        return self.world_from_camera[:3, 3] - ray * self.world_from_camera[1, 3] / ray[1]

    def in_camera(self, point_m: np.ndarray) -> np.ndarray:
        return transform(invert(self.world_from_camera), point_m[None])[0]

    @cached_property
    def rendered(self) -> tuple[Rgb, np.ndarray, np.ndarray]:
        """The picture, the depth in metres, and which thing each pixel shows, from 1."""
        own_rays = self.lens.rays(self.lens.pixel_grid()).astype(np.float32)
        canvas = Canvas(self.lens, self.world_from_camera, cv2.transform(own_rays, self.world_from_camera[:3, :3]))
        owners = np.zeros(SIZE[::-1], np.uint8)
        for number, thing in enumerate(self.things, 1):
            before_m, colour = canvas.distance_m.copy(), COLOURS[thing.colour]
            if thing.shape == "ball":
                canvas.limb(
                    np.array([thing.centre_m] * 2), (thing.radius_m,) * 2, colour, np.ones((1, 1)), np.eye(3, 2)
                )
            else:
                canvas.box(thing.centre_m, np.full(3, thing.radius_m), colour)
            owners[canvas.distance_m < before_m] = number
        to_table_m = -canvas.eye_m[1] / np.maximum(canvas.rays[..., 1], 1e-3)
        texels = ((canvas.rays * to_table_m[..., None])[..., ::2] + self.shift_m) * textures.PX_PER_M / 2
        wood = cv2.remap(cv2.pyrDown(_wood()), texels.astype("f"), None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        rgb = canvas.over(cv2.transform(wood, np.diag(self.tint)))
        return rgb, np.minimum(canvas.distance_m, to_table_m) * own_rays[..., 2], owners

    def reach(self) -> tuple[Thing, Motion]:
        """Where the hand starts says nothing of where it goes."""
        rng, goal = self.rng, self.things[self.rng.integers(THINGS)]
        start = reach.apart(self.in_camera(self.somewhere())[None], rng.uniform(0.12, 0.3))
        start = pose(exp(rng.normal(0, 0.1, 3)) @ start[:3, :3], start[:3, 3] + rng.normal(0, 0.02, 3))
        duration_s = rng.uniform(0.5, 0.7)
        time_s = np.arange(round((duration_s + 0.15) * FPS)) / FPS
        moved, closed = (
            np.array([eased(each, *span) for each in time_s]) for span in ((0, duration_s), (0.4, time_s[-1]))
        )
        motion = Motion.empty(time_s, AVERAGE, self.lens)
        ends = (np.tile(each, (len(time_s), 1, 1)) for each in (start, reach.holding(self.in_camera(goal.centre_m))))
        motion.camera_from_wrist[:, RIGHT] = blend(next(ends), next(ends), moved)
        motion.angles_rad[:, RIGHT] = FLAT_RAD + closed[:, None] * (CLOSED_RAD - FLAT_RAD)
        motion.valid[:, RIGHT] = motion.valid_camera[:] = True
        return goal, replace(motion, focal_source="source", scale_source="source")


def film(table: Table, joints: np.ndarray, paint: Colour | None, rows: np.ndarray) -> Iterator[Rgb]:
    painter = reach.Painter.of(table.lens, paint)
    return (painter(table.rendered[0], joints[row]) for row in rows.tolist())


def _episode(seed: int, number: int) -> Episode:
    table = Table((TRAINING, seed, number))
    goal, motion = table.reach()
    stills = Stills(partial(film, table, motion.joints_camera[:, RIGHT], None), *SIZE)
    clip = Clip(video=stills, frames=np.arange(len(motion)), lens=table.lens, canvas=SIZE)
    names: dict[str, Any] = {"source": f"reach-{number}", "content_id": digest("reach", seed, number)}
    episode = hands.with_motion(Episode(**names, fps=FPS, start_row=0, clips={HEAD: clip}, columns={}), motion, None)
    span = replace(episode.span(0, len(episode), "right"), caption=goal.prompt, author="the renderer")
    return next(hands.stand_alone(next(hands.derive_columns(replace(episode, spans=(span,))))))


def _write_scene(folder: Path, table: Table) -> None:
    (rgb, depth_m, owners), lens = table.rendered, table.lens
    folder.mkdir(parents=True)
    pictures = {"rgb": rgb[..., ::-1], "depth": (1000 * depth_m).round().clip(0, 65535).astype(np.uint16)}
    pictures |= {f"mask_{n}": 255 * (owners == n + 1).astype(np.uint8) for n in range(len(table.things))}
    for name, pixels in pictures.items():
        (folder / f"{name}.png").write_bytes(cv2.imencode(".png", pixels)[1])
    things = [{"mask": f"mask_{n}.png", "prompt": thing.prompt} for n, thing in enumerate(table.things)]
    write_json(folder / "scene.json", {"intrinsics": [lens.fx, lens.fy, lens.cx, lens.cy], "objects": things})


def render_scenes(
    out: str | os.PathLike[str], *, count: int = 50, reaches: bool = False, seed: int = 0, progress: Progress = silent
) -> Path:
    """A folder of scenes or, with `reaches`, a dataset of as many episodes on other tables."""
    with new_folder(Path(out), []) as (root, scratch):
        if reaches:
            kind = Rendered(fps=FPS, sizes={HEAD: SIZE}, features=HAND_FEATURES, robot=HUMAN, recipe="hands")
            kind.write(root, scratch, partial(_episode, seed), count, progress)
        for number in range(0 if reaches else count):
            _write_scene(root / f"{number:04d}", Table((BENCHMARK, seed, number)))
            progress("Rendering", number + 1, count)
    return Path(out).expanduser()
