"""Spans and captions from a picture's own motion, for video that nobody has described."""

from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Float, UInt8

SHORTEST_S, LONGEST_S = 2, 8
PANNED = 0.25  # of the picture's width or height
SHARED = 0.4  # of the picture, that changes when the camera itself moves


def at_lulls(motion: Float[np.ndarray, " time"], fps: int) -> list[tuple[int, int]]:
    """Divides a stretch at its calmest moments."""
    smooth, edges = cv2.blur(motion[None].astype(np.float32), (max(1, fps // 2), 1))[0], [0]
    while len(motion) - edges[-1] > LONGEST_S * fps:
        first, last = edges[-1] + SHORTEST_S * fps, min(edges[-1] + LONGEST_S * fps, len(motion) - SHORTEST_S * fps)
        edges.append(first + int(smooth[first:last].argmin()))
    return list(pairwise([*edges, len(motion)]))


def sentence(frames: list[UInt8[np.ndarray, "y x"]]) -> str:
    """`frames` are upright, small, and a fraction of a second apart."""
    if len(frames) < 2:
        return "A short view."
    grays = [each.astype(np.float32) for each in frames]
    window = cv2.createHanningWindow(grays[0].shape[::-1], cv2.CV_32F)
    shifts = [cv2.phaseCorrelate(before.copy(), after.copy(), window) for before, after in pairwise(grays)]
    across, down = -np.sum([shift for shift, peak in shifts if peak > 0.1] or [(0, 0)], 0) / grays[0].shape[::-1]
    if max(abs(across), abs(down)) > PANNED:
        sideways = abs(across) > abs(down)
        return f"The view moves {('right' if across > 0 else 'left') if sideways else 'down' if down > 0 else 'up'}."
    changed = np.abs(np.diff(grays, axis=0)) > 12
    if changed.mean() > SHARED:
        return "The view moves about one place."
    if not changed.any():
        return "Nothing moves."
    middle = np.nonzero(changed)[2].mean() / changed.shape[2]
    return f"Something moves {'on the left' if middle < 0.4 else 'on the right' if middle > 0.6 else 'in the middle'}."
