"""Single pictures. Nothing here needs FFmpeg."""

import cv2
import numpy as np
from jaxtyping import UInt8

from handloom.errors import COPY_AGAIN, BadInput

Rgb = UInt8[np.ndarray, "height width 3"]


def resized(rgb: Rgb, size: tuple[int, int]) -> np.ndarray:
    """By area. OpenCV halves many times as fast as it scales by any other factor, so most of the way is halving."""
    while all(side % 2 == 0 and side >= 3.5 * wanted for side, wanted in zip(rgb.shape[1::-1], size, strict=True)):
        rgb = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def decode_image(content: bytes | np.ndarray, row: int, *, keep_depth: bool = False) -> np.ndarray:
    """RGB from a JPEG or PNG, which may be padded with zeros."""
    mode = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH if keep_depth else cv2.IMREAD_COLOR
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), mode) if len(content) else None
    if pixels is None:
        raise BadInput("decoding", f"has a picture that does not decode, in row {row}. {COPY_AGAIN}")
    if pixels.ndim == 2 and pixels.dtype != np.uint8:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.ndim == 3 else cv2.COLOR_GRAY2RGB)
