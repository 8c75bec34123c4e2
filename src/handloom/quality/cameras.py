"""Cameras that show nothing, or nothing new."""

import av
import cv2
import numpy as np
from jaxtyping import Bool, UInt8

THUMBNAIL = (32, 24)
CODEC_NOISE = 3  # levels by which a thumbnail of an unchanged picture varies from one keyframe to the next
FULL_RANGE = 2  # FFmpeg's number
_STRETCHED = np.clip((np.arange(256) - 16) * 255 / 219, 0, 255).round().astype(np.uint8)


def brightness(picture: av.VideoFrame | np.ndarray) -> tuple[UInt8[np.ndarray, "y x"], bool]:
    """And whether black is 0 in it. A video frame's is read where it lies, with no conversion of colours."""
    if isinstance(picture, np.ndarray):
        return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), True
    if picture.format.name not in ("yuv420p", "yuv422p", "yuv444p", "yuvj420p", "nv12"):
        return picture.to_ndarray(format="gray").astype(np.uint8, copy=False), True
    plane = picture.planes[0]
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, plane.line_size)
    return rows[:, : plane.width], picture.color_range == FULL_RANGE


def to_full_range(gray: UInt8[np.ndarray, "y x"]) -> UInt8[np.ndarray, "y x"]:
    return cv2.LUT(gray, _STRETCHED)


def small_gray(picture: av.VideoFrame | np.ndarray) -> UInt8[np.ndarray, "y x"]:
    plane, is_full = brightness(picture)
    # Sampling and then averaging by a whole factor is many times faster than averaging every pixel.
    sampled = cv2.resize(plane, (4 * THUMBNAIL[0], 4 * THUMBNAIL[1]))
    gray = cv2.resize(sampled, THUMBNAIL, interpolation=cv2.INTER_AREA)
    return gray if is_full else to_full_range(gray)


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
