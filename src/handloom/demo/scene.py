"""Renders the demo, and knows the truth about it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from handloom.demo import textures
from handloom.demo.canvas import TO_LIGHT, Canvas
from handloom.demo.limbs import draw_hand, skin_grain
from handloom.demo.script import DURATION_S, ERRANDS, SIZE_M, head
from handloom.geometry.hand import MIRROR
from handloom.geometry.lens import Lens
from handloom.video.write import FromRgb, write

FPS = 30
FOV_DEG = 90.0
ELBOW_M = np.array([0.3, -0.1, -0.12])  # the right one
_BOXES = [  # x, z, half sizes, colour
    (-0.3, 0.7, (0.07, 0.05, 0.04), (200, 60, 50)),
    (0.3, 0.68, (0.09, 0.015, 0.06), (50, 110, 80)),
    (0.29, 0.68, (0.07, 0.03, 0.05), (225, 200, 90)),
    (0.08, 0.72, (0.03, 0.07, 0.03), (90, 80, 150)),
    (-0.5, 0.36, (0.035, 0.04, 0.05), (220, 220, 210)),
]


@dataclass(frozen=True, kw_only=True)
class DemoScene:
    lens: Lens = field(default_factory=lambda: Lens.from_fov(960, 540, FOV_DEG))
    liveliness: float = 1.0  # of the head; 0 is a tripod
    start_s: float = 0.0
    end_s: float = DURATION_S
    sides: tuple[int, ...] = (0, 1)  # the hands that are there

    @property
    def time_s(self) -> Float[np.ndarray, " time"]:
        return self.start_s + np.arange(round((self.end_s - self.start_s) * FPS)) / FPS

    @property
    def world_from_camera(self) -> Float[np.ndarray, "time 4 4"]:
        return np.array([head(time_s, self.liveliness) for time_s in self.time_s])

    @property
    def joints_world(self) -> Float[np.ndarray, "time 2 21 3"]:
        return np.array([[errand.joints_m(time_s) for errand in ERRANDS] for time_s in self.time_s])

    def film(self, path: Path, progress: Callable[[int], None] = lambda done: None) -> None:
        def frames() -> Iterator[np.ndarray]:
            for done, time_s in enumerate(self.time_s):
                progress(done)
                yield self.render(time_s)

        write(path, map(FromRgb(), frames()), FPS, crf=18)

    def render(self, time_s: float) -> UInt8[np.ndarray, "height width 3"]:
        world_from_camera = head(time_s, self.liveliness)
        canvas = Canvas(self.lens, world_from_camera, cv2.transform(self._rays, world_from_camera[:3, :3]))
        grain = self._textures[2]
        block_m, orange_m = (errand.thing_m(time_s) for errand in ERRANDS)
        canvas.box(block_m, np.full(3, 0.85 * SIZE_M), (60, 120, 210))
        canvas.limb(np.array([orange_m] * 2), (SIZE_M, SIZE_M), (250, 140, 30), grain, np.eye(3)[:, ::2])
        casters = [(np.array([thing_m] * 2), SIZE_M) for thing_m in (block_m, orange_m)]
        for x_m, z_m, half_m, colour in _BOXES:
            canvas.box(np.array([x_m, -half_m[1], z_m]), np.array(half_m), colour)
        for side in self.sides:
            limbs = draw_hand(canvas, ERRANDS[side].joints_m(time_s), side, ELBOW_M * MIRROR[side], grain)
            casters += [(ends_m, radii_m[0]) for ends_m, radii_m, _ in limbs]
        return canvas.over(_shadowed(self._room(canvas), canvas, casters))

    def _room(self, canvas: Canvas) -> np.ndarray:
        x, y, z = cv2.split(canvas.rays)
        eye_x, eye_y, eye_z = canvas.eye_m.tolist()
        to_table, to_wall = -eye_y / np.maximum(y, 1e-3), (textures.WALL_Z_M - eye_z) / np.maximum(z, 1e-3)
        (left_m, near_m), scale = textures.TABLE_CORNER_M.tolist(), textures.PX_PER_M
        on_table = ((eye_x - left_m + x * to_table) * scale, (eye_z - near_m + z * to_table) * scale)
        on_wall = ((eye_x + x * to_wall) * scale, (eye_y + y * to_wall) * scale)
        table, wall = (
            cv2.remap(texture, *where, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            for texture, where in zip(self._textures, (on_table, on_wall), strict=False)
        )
        return cv2.copyTo(wall, (to_wall < to_table).view(np.uint8), table)

    @cached_property
    def _rays(self) -> np.ndarray:
        return self.lens.rays(self.lens.pixel_grid()).astype(np.float32)

    @cached_property
    def _textures(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        grain = skin_grain(rng)
        return textures.table(rng), textures.wall(rng), grain


def _shadowed(room: np.ndarray, canvas: Canvas, casters: list[tuple[np.ndarray, float]]) -> np.ndarray:
    light = np.full((room.shape[0] // 4, room.shape[1] // 4), 255, np.uint8)
    for ends_m, radius_m in casters:
        on_table_m = ends_m - ends_m[:, 1:2] / TO_LIGHT[1] * TO_LIGHT
        width_px = 2 * radius_m * canvas.lens.fx / np.linalg.norm(on_table_m[0] - canvas.eye_m) / 4
        start, end = np.clip(canvas.pixels(on_table_m) * 4, -1e6, 1e6).astype(int).tolist()  # in sixteenths
        cv2.line(light, start, end, 175, max(1, round(width_px)), cv2.LINE_AA, 4)
    light = cv2.resize(cv2.GaussianBlur(light, (0, 0), canvas.lens.fx / 200), room.shape[1::-1])
    return cv2.multiply(room, cv2.merge([light] * 3), scale=1 / 255)
