"""The two sides, and quaternions over time. Nothing here needs SciPy, whose import would double a quick check."""

from typing import Literal

import numpy as np
from jaxtyping import Float

LEFT, RIGHT = 0, 1
SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")


def continuous(quat: Float[np.ndarray, "time 4"]) -> Float[np.ndarray, "time 4"]:
    """q and -q are one rotation. Unless the sign stays the same, differences and averages are nonsense."""
    known = np.flatnonzero((quat**2).sum(1) > 0)  # not across zeros and NaN, which have no sign
    signs = np.ones(len(quat), quat.dtype)
    signs[known[1:]] = np.cumprod(np.where((quat[known[1:]] * quat[known[:-1]]).sum(1) < 0, -1, 1))
    return quat * signs[:, None]


def turn_rad(quat: Float[np.ndarray, "time 4"]) -> Float[np.ndarray, " time"]:
    """From the row before, in either component order."""
    unit = quat / np.maximum(np.linalg.norm(quat, axis=1, keepdims=True), 1e-12)
    cosine = np.abs((unit[1:] * unit[:-1]).sum(1))
    return np.concatenate([[0.0], 2 * np.arccos(np.minimum(cosine, 1))])
