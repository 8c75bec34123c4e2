"""A right hand that reaches in from the shoulder, in the camera's frame: its pose, and its picture."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from jaxtyping import Float

from handloom.demo.canvas import Canvas, Colour
from handloom.demo.limbs import draw_hand, skin_grain
from handloom.demo.script import FLAT_RAD, GRIP_M
from handloom.geometry.arms import RIGHT
from handloom.geometry.hand import AVERAGE, TIPS, vitra_angles
from handloom.geometry.lens import Lens
from handloom.geometry.poses import pose, transform
from handloom.video.images import Rgb

SHOULDER_M = np.array([0.18, 0.22, -0.05])
UP = np.array([0, -0.64, -0.77])  # as a head sees it that looks down at a table
METAL: Colour = (150, 155, 165)
OPEN_RAD = vitra_angles(FLAT_RAD[None]).ravel()


def holding(grip_m: Float[np.ndarray, "3"]) -> Float[np.ndarray, "4 4"]:
    """`camera_from_wrist` of a hand that would hold a thing there, palm down."""
    back = (SHOULDER_M - grip_m) / np.linalg.norm(SHOULDER_M - grip_m)
    up = (UP - back * (back @ UP)) / np.linalg.norm(UP - back * (back @ UP))
    rotation = np.column_stack([back, up, np.cross(back, up)])
    return pose(rotation, grip_m - rotation @ GRIP_M)


def joints_m(camera_from_wrist: Float[np.ndarray, "4 4"], fingers_rad: Float[np.ndarray, " 45"]) -> np.ndarray:
    return transform(camera_from_wrist, AVERAGE.posed(np.tile(fingers_rad, (2, 1)))[RIGHT])


def gap_m(
    joints: Float[np.ndarray, "*batch 21 3"], points_m: Float[np.ndarray, "point 3"]
) -> Float[np.ndarray, "*batch"]:
    """From the nearest fingertip to the nearest point."""
    return np.asarray(np.linalg.norm(joints[..., TIPS, None, :] - points_m, axis=-1).min((-1, -2)))


def apart(points_m: Float[np.ndarray, "point 3"], distance_m: float) -> Float[np.ndarray, "4 4"]:
    """An open hand on the way from the shoulder, with its nearest fingertip so far from the points."""
    centre_m, along_m = points_m.mean(0), distance_m
    way = (SHOULDER_M - centre_m) / np.linalg.norm(SHOULDER_M - centre_m)
    joints = joints_m(wrist := holding(centre_m), OPEN_RAD)
    for _ in range(20):
        along_m += distance_m - float(gap_m(joints + along_m * way, points_m))
    return pose(wrist[:3, :3], wrist[:3, 3] + along_m * way)


@cache
def _grain() -> np.ndarray:
    return skin_grain(np.random.default_rng(0))


@dataclass(frozen=True)
class Painter:
    lens: Lens
    rays: np.ndarray
    paint: Colour | None

    @classmethod
    def of(cls, lens: Lens, paint: Colour | None = None) -> Self:
        return cls(lens, lens.rays(lens.pixel_grid()).astype(np.float32), paint)

    def __call__(self, rgb: Rgb, joints: Float[np.ndarray, "21 3"]) -> Rgb:
        """The rest of the picture stays as sharp as it was."""
        canvas = Canvas(self.lens, np.eye(4), self.rays)
        draw_hand(canvas, joints, RIGHT, joints[0] + SHOULDER_M - joints[9], _grain(), self.paint)
        return np.where(np.isfinite(canvas.distance_m)[..., None], canvas.over(rgb.copy()), rgb)
