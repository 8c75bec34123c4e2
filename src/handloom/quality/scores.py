"""What each frame of a clip looks like, from one decode and on small pictures."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from handloom.episode import Clip
from handloom.files import atomic
from handloom.quality.cameras import THUMBNAIL, small_gray

VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Scores:
    thumbnails: UInt8[np.ndarray, "time y x"]
    motion: Float[np.ndarray, " time"]  # since the frame before, in widths of the picture

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            np.savez(scratch, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(**{field.name: stored[field.name] for field in fields(cls)})


def measure(clip: Clip) -> Scores:
    thumbnails, motion, before = [], [], None
    for picture in clip.stored():
        gray = small_gray(picture, (2 * THUMBNAIL[0], 2 * THUMBNAIL[1]))
        thumbnails.append(small_gray(gray))
        slope = cv2.norm(gray[:, 1:], gray[:, :-1], cv2.NORM_L1) + cv2.norm(gray[1:], gray[:-1], cv2.NORM_L1)
        motion.append(
            0 if before is None else cv2.norm(gray, before, cv2.NORM_L1) / (slope / 2 + gray.size) / gray.shape[1]
        )
        before = gray
    return Scores(thumbnails=np.array(thumbnails), motion=np.array(motion, float))
