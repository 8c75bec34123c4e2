"""Gives a camera path its metres."""

from dataclasses import dataclass

import numpy as np

from handloom.geometry.hand import Skeleton, palm
from handloom.geometry.lens import Lens
from handloom.judges.depth import metric_depth
from handloom.motion.camera import CameraPath
from handloom.motion.lift import lift
from handloom.motion.observe import working_size
from handloom.video.probe import Video
from handloom.video.read import read

BESIDE_M = 0.2
BEHIND_M = 0.04  # from a palm's middle to the surface that it works on


def metres_from_hands(path: CameraPath, sightings: np.ndarray, lens: Lens, skeleton: Skeleton) -> float | None:
    """Metres per unit of the path. What is seen beside a hand is about as far as the hand when it works on it."""
    bounds = np.searchsorted(path.features["row"], np.arange(len(path.trusted) + 1))
    rays = lens.rays(path.features["pixel"].astype(float))
    ratios = []
    for row, palm_m in zip(sightings["row"], palm(lift(sightings, lens, skeleton)), strict=True):
        distance_m, sights = np.linalg.norm(palm_m), slice(bounds[row], bounds[row + 1])
        apart_m = np.linalg.norm(rays[sights] * distance_m - palm_m, axis=1)
        if len(apart_m) >= 5:
            beside = apart_m <= max(BESIDE_M, np.sort(apart_m)[4])
            ratios.append((distance_m + BEHIND_M) * np.quantile(path.nearness[sights][beside], 0.6))
    # A hand in mid-air is nearer than its background, so the moments of contact are the high ratios.
    return float(np.quantile(ratios, 0.75)) if ratios else None


@dataclass(frozen=True)
class DepthModelScale:
    """Metres per unit of a path, from a metric depth model's view of a few of its pictures."""

    model: str
    video: Video
    lens: Lens
    pictures: int = 3

    def __call__(self, path: CameraPath, frames: np.ndarray) -> float:
        size = working_size(self.video)
        rows = np.unique(np.quantile(path.features["row"], np.linspace(0.1, 0.9, self.pictures), method="lower"))
        ratios = []
        for row, picture in zip(rows, read(self.video, frames[rows], size), strict=True):
            here = path.features["row"] == row
            pixels = path.features["pixel"][here].astype(float)
            depth_m = metric_depth(self.model, picture.rgb)[tuple(pixels[:, ::-1].astype(int).T)]
            ratios += list(depth_m / self.lens.resized(*size).rays(pixels)[:, 2] * path.nearness[here])
        return max(float(np.median(ratios)), 0.0)
