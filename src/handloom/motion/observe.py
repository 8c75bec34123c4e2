"""The one pass over a video's pictures. All later steps work on what it records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from jaxtyping import Int

from handloom.arrays import open_npz
from handloom.files import atomic
from handloom.motion.background import BackgroundFollower
from handloom.motion.follow import HandFollower
from handloom.motion.nets import load_nets
from handloom.video.probe import Video
from handloom.video.read import read, scaled

AREA_PX = 960 * 540
MAX_RATE_HZ = 30
REPEAT_LEVELS, REPEAT_SHARE = 7, 0.2  # how much the encoder may change a repeat: grey levels, or of the last change
MAX_REPEAT_S = 0.22
PICTURE_ROW = np.dtype([("frame", "i8"), ("time_s", "f8"), ("change", "f4"), ("survived", "f4")])


@dataclass(frozen=True)
class Observations:
    """Pixels are those of `working_size`. The `row` of a hand or feature indexes `pictures`."""

    pictures: np.ndarray
    hands: np.ndarray
    features: np.ndarray

    def slice(self, start: int, stop: int) -> "Observations":
        def cut(records: np.ndarray) -> np.ndarray:
            records = records[(records["row"] >= start) & (records["row"] < stop)]
            records["row"] -= start
            return records

        return Observations(self.pictures[start:stop], cut(self.hands), cut(self.features))

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            np.savez(scratch, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with open_npz(path) as file:
            return cls(**file)


def working_size(video: Video) -> tuple[int, int]:
    return scaled((video.width, video.height), min(1.0, (AREA_PX / (video.width * video.height)) ** 0.5))


def working_frames(video: Video) -> Int[np.ndarray, " row"]:
    """All frames, or of a fast video about 30 a second, with its last."""
    stride = round(video.fps / MAX_RATE_HZ)
    if stride <= 1:
        return np.arange(len(video))
    return np.union1d(video.frames_at(np.arange(0, video.duration_s, stride / video.fps)), len(video) - 1)


def observe(video: Video, frames: Int[np.ndarray, " row"], nets: Path, looks_per_s: float) -> Observations:
    cv2.setNumThreads(1)
    size = working_size(video)
    hands, background = HandFollower(load_nets(nets), size, looks_per_s), BackgroundFollower(size)
    pictures: list[tuple[int, float, float, float]] = []
    last, last_difference = None, 0.0
    for frame, time_s, picture in zip(frames, video.timestamp_s[frames], read(video, frames, size), strict=True):
        # Footage converted to a higher rate repeats its frames. Taken as news, they would turn motion into stairs.
        small = cv2.resize(picture.gray, None, None, 0.25, 0.25, cv2.INTER_LINEAR)
        difference = 0.0 if last is None else cv2.norm(small, last, cv2.NORM_INF)
        repeat = last is not None and difference <= max(REPEAT_LEVELS, REPEAT_SHARE * last_difference)
        if repeat and time_s - pictures[-1][1] < MAX_REPEAT_S and frame != frames[-1]:
            continue
        last, last_difference = small, difference
        pictures.append((frame, time_s, *background.push(picture.gray, hands.push(picture, time_s))))
    return Observations(np.array(pictures, PICTURE_ROW), hands.result(), background.result())
