"""MediaPipe's palm detector and landmark net, with the crops that they expect."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from jaxtyping import Float, UInt8
from scipy.special import expit

from handloom.motion.weights import LANDMARK, PALM

PALM_SIDE, LANDMARK_SIDE = 192, 224
DEPTH_UNIT = 0.4  # `normalize_z` in MediaPipe's graph
# The net draws a hand larger in a larger crop. At this margin it draws rendered hands at their true size.
CROP_MARGIN = 2.1
_POINTING = np.eye(21)[[5, 9, 9, 13]].mean(0) - np.eye(21)[0]
_STEADY_JOINTS = np.array([0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18])  # fingertips would make the crop breathe


def _anchors() -> np.ndarray:
    grids = [(np.indices((side, side))[::-1].reshape(2, -1).T + 0.5) / side for side in (24, 12)]
    return np.concatenate([grids[0].repeat(2, 0), grids[1].repeat(6, 0)]) * PALM_SIDE


_ANCHORS_PX = _anchors()


@dataclass(frozen=True)
class Crop:
    """A square of the picture. `up` is the unit vector from its centre toward its top edge."""

    centre_px: Float[np.ndarray, "2"]
    side_px: float
    up: Float[np.ndarray, "2"]

    @classmethod
    def around(cls, pixels: Float[np.ndarray, "21 2"]) -> "Crop":
        (x, y), steady = _POINTING @ pixels, pixels[_STEADY_JOINTS]
        length = math.hypot(x, y) or 1.0
        axes = np.array([[-y, x], [x, y]]) / length
        across, along = (axes @ steady.T).tolist()  # plain floats: this runs several times a frame
        left, right, low, high = min(across), max(across), min(along), max(along)
        centre = ((left + right) / 2, (low + high) / 2 + 0.1 * (high - low))
        return cls(centre @ axes, CROP_MARGIN * max(right - left, high - low, 1.0), axes[1])

    def picture_from_crop(self, side: int, mirrored: bool = False) -> Float[np.ndarray, "2 3"]:
        right = np.array([-self.up[1], self.up[0]]) * (-1 if mirrored else 1)
        linear = np.column_stack([right, -self.up]) * self.side_px / side
        return np.column_stack([linear, self.centre_px - linear.sum(1) * side / 2])


@dataclass(frozen=True)
class Sighting:
    """What the landmark net makes of one crop."""

    pixels: Float[np.ndarray, "21 2"]
    depth_px: Float[np.ndarray, "21"]  # along the line of sight, from the wrist
    shape_m: Float[np.ndarray, "21 3"]  # centred on the hand, in the picture's axes
    presence: float
    right: float  # the chance that it is a right hand


class HandNets:
    def __init__(self, folder: Path) -> None:
        self.palm, self.landmark = _Net(folder / PALM, PALM_SIDE), _Net(folder / LANDMARK, LANDMARK_SIDE)

    def palms(
        self, rgb: UInt8[np.ndarray, "height width 3"], region: Crop, min_score: float, mirrored: bool
    ) -> list[Crop]:
        """A crop for each hand in `region`, the likeliest first."""
        picture_from_crop = region.picture_from_crop(PALM_SIDE, mirrored)
        boxes, logits = self.palm(rgb, picture_from_crop, cv2.BORDER_CONSTANT)
        scores = expit(logits[:, 0])
        left = np.flatnonzero(scores > min_score)
        points = boxes.reshape(-1, 9, 2) + _ANCHORS_PX[:, None]  # centre, size, then seven keypoints
        sides = boxes[:, 2:4].max(1)
        crops = []
        while len(left):
            best = left[scores[left].argmax()]
            same = np.linalg.norm(points[left, 0] - points[best, 0], axis=1) <= 0.5 * abs(sides[best])
            group, left = left[same], left[~same]
            mean = np.average(points[group], 0, scores[group]) @ picture_from_crop[:, :2].T + picture_from_crop[:, 2]
            side_px = float(np.average(sides[group], 0, scores[group])) * region.side_px / PALM_SIDE
            up = _unit(mean[4] - mean[2])
            crops.append(Crop(mean[0] + 0.5 * side_px * up, 2.6 * side_px, up))
        return crops

    def landmarks(self, rgb: UInt8[np.ndarray, "height width 3"], crop: Crop, mirrored: bool = False) -> Sighting:
        """With `mirrored` the net sees the crop in a mirror, and errs in other ways. The answer is turned back."""
        picture_from_crop = crop.picture_from_crop(LANDMARK_SIDE, mirrored)
        screen, presence, right, shape = self.landmark(rgb, picture_from_crop, cv2.BORDER_REPLICATE)
        screen, shape = screen.reshape(21, 3), shape.reshape(21, 3)
        linear, scale = picture_from_crop[:, :2], crop.side_px / LANDMARK_SIDE
        return Sighting(
            pixels=screen[:, :2] @ linear.T + picture_from_crop[:, 2],
            depth_px=screen[:, 2] * scale / DEPTH_UNIT,
            shape_m=np.column_stack([shape[:, :2] @ linear.T / scale, shape[:, 2]]),
            presence=float(presence[0]),
            right=float(1 - right[0] if mirrored else right[0]),
        )


def load_nets(folder: Path) -> HandNets:
    """Once for each thread, as an interpreter holds its own input and output."""
    return _nets_of_thread(folder, threading.get_ident())


@lru_cache(maxsize=4)
def _nets_of_thread(folder: Path, thread: int) -> HandNets:
    return HandNets(folder)


@contextmanager
def _quiet() -> Iterator[None]:
    """LiteRT announces its delegate from C, and has no setting to stop that."""
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


class _Net:
    def __init__(self, path: Path, side: int) -> None:
        self.side = side
        self.interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
        with _quiet():
            self.interpreter.allocate_tensors()
        self.input = self.interpreter.get_input_details()[0]["index"]
        self.outputs = [output["index"] for output in self.interpreter.get_output_details()]

    def __call__(self, rgb: np.ndarray, picture_from_crop: np.ndarray, border: int) -> list[np.ndarray]:
        # Warping samples rather than averages, so a large region is first taken at twice the size.
        over = 2 if np.linalg.norm(picture_from_crop[:, 0]) > 2 else 1
        linear = picture_from_crop[:, :2] / over
        # OpenCV puts pixel centres on whole numbers.
        warp = np.column_stack([linear, picture_from_crop[:, 2] + linear.sum(1) / 2 - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(rgb, warp, (self.side * over,) * 2, flags=flags, borderMode=border)
        crop = cv2.resize(crop, (self.side,) * 2, interpolation=cv2.INTER_AREA)
        self.interpreter.set_tensor(self.input, crop[None] * np.float32(1 / 255))
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index)[0].astype(float) for index in self.outputs]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-9)
