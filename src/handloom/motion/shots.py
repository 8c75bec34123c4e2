"""Hard cuts."""

from itertools import pairwise

import numpy as np
from jaxtyping import Int
from numpy.lib.stride_tricks import sliding_window_view

from handloom.motion.observe import Observations

NEIGHBOURS = 6
MAX_STEP_S = 0.4


def find_cuts(pictures: np.ndarray) -> Int[np.ndarray, " cut"]:
    """The rows that open a new shot: the picture changes far more than just before and after."""
    if len(pictures) < 2:
        return np.empty(0, int)
    change, survived = pictures["change"][1:], pictures["survived"][1:]
    step_s = np.diff(pictures["time_s"])
    change = change / np.maximum(step_s / np.median(step_s), 1)  # more changes across dropped frames
    around = np.delete(sliding_window_view(np.pad(change, NEIGHBOURS), 2 * NEIGHBOURS + 1), NEIGHBOURS, 1)
    usual = np.sort(around, 1)[:, -2] + 0.5  # the largest may be another cut
    # A cut within one scene, where the editor took out some seconds, leaves corners to find: it must stand out more.
    elsewhere = (survived < 0.2) & (change > 5) & (change > 1.7 * usual)
    return 1 + np.flatnonzero(elsewhere | ((change > 3) & (change > 4 * usual)))


def shots(seen: Observations) -> list[tuple[int, int]]:
    """Ranges of rows with neither a cut nor a hole in the recording."""
    holes = 1 + np.flatnonzero(np.diff(seen.pictures["time_s"]) > MAX_STEP_S)
    return list(pairwise([0, *np.union1d(find_cuts(seen.pictures), holes).tolist(), len(seen.pictures)]))
