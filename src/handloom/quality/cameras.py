"""Cameras that show nothing, or nothing new."""

import av
import cv2
import numpy as np
from jaxtyping import Bool, UInt8

THUMBNAIL = (32, 24)
CODEC_NOISE = 3  # levels by which a thumbnail of an unchanged picture varies from one keyframe to the next
_FULL_RANGE = np.clip((np.arange(256) - 16) * 255 / 219, 0, 255).round().astype(np.uint8)


def small_gray(picture: av.VideoFrame | np.ndarray, size: tuple[int, int] = THUMBNAIL) -> UInt8[np.ndarray, "y x"]:
    """Black is 0 and white 255. A video frame's brightness is read where it lies, with no conversion of colours."""
    if isinstance(picture, np.ndarray):
        return cv2.resize(picture if picture.ndim == 2 else picture.max(2), size, interpolation=cv2.INTER_AREA)
    if picture.format.name not in ("yuv420p", "yuv422p", "yuv444p", "nv12"):
        return small_gray(picture.to_ndarray(format="gray"), size)
    plane = picture.planes[0]
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]
    # Sampling and then averaging by a whole factor is many times faster than averaging every pixel.
    gray = small_gray(cv2.resize(rows, (4 * size[0], 4 * size[1]), interpolation=cv2.INTER_LINEAR), size)
    return gray if picture.color_range == 2 else cv2.LUT(gray, _FULL_RANGE)


def black(thumbnails: UInt8[np.ndarray, "time y x"], level: float) -> Bool[np.ndarray, " time"]:
    return thumbnails.reshape(len(thumbnails), -1).max(1) < level


def unchanged(thumbnails: UInt8[np.ndarray, "time y x"], least: int) -> list[tuple[int, int]]:
    """The stretches of at least so many frames in which the picture stays as it was at their start."""
    edges = [0]
    for row, thumbnail in enumerate(thumbnails):
        if cv2.norm(thumbnail, thumbnails[edges[-1]], cv2.NORM_INF) > CODEC_NOISE:
            edges.append(row)
    return [
        (start, stop) for start, stop in zip(edges, [*edges[1:], len(thumbnails)], strict=True) if stop - start >= least
    ]
