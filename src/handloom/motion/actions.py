"""Cuts each hand's path into atomic actions, by its speed in the world."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from handloom.episode import runs
from handloom.geometry.arms import LEFT, RIGHT
from handloom.motion.result import Motion

Positions = Float[np.ndarray, "time 3"]
Rule = Callable[[np.ndarray, float], list[tuple[int, int]]]
MIN_ACTION_S, MAX_ACTION_S = 0.25, 10.0
MIN_EXTENT_M = 0.02  # a wrist that stays within this is still


def wrist_speed(position_m: Positions, fps: float, smooth_s: float) -> Float[np.ndarray, " time"]:
    velocity = gaussian_filter1d(np.gradient(position_m, axis=0) * fps, smooth_s * fps, axis=0, mode="nearest")
    return np.linalg.norm(velocity, axis=1)


@dataclass(frozen=True, kw_only=True)
class Strokes:
    """Each move from place to place is an action, and so is work on the spot between two moves."""

    smooth_s: float = 0.2  # long enough that the turns of stirring cancel out
    min_peak_m_s: float = 0.09
    edge: float = 0.5  # a move begins and ends at this share of its peak speed
    join_s: float = 0.5  # a shorter pause is one cut rather than two
    busy_m_s: float = 0.04

    def __call__(self, position_m: Positions, fps: float) -> list[tuple[int, int]]:
        travel, fine = (wrist_speed(position_m, fps, smooth_s) for smooth_s in (self.smooth_s, 0.06))
        peaks = _peaks(travel, self.min_peak_m_s)
        valleys = [0, *(int(a + travel[a:b].argmin()) for a, b in pairwise(peaks)), len(travel)]
        moves: list[list[int]] = []
        for peak, (low, high) in zip(peaks, pairwise(valleys), strict=False):
            slow = low + np.flatnonzero(travel[low:high] < self.edge * travel[peak])
            moves.append([int(slow[slow < peak].max(initial=low)), int(slow[slow > peak].min(initial=high))])
        for before, after in pairwise(moves):
            if after[0] - before[1] < self.join_s * fps:
                before[1] = after[0] = (before[1] + after[0]) // 2
        actions = [(start, stop) for start, stop in moves]
        edges = [0, *(row for move in moves for row in move), len(travel)]
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            busy = gaussian_filter1d(fine[start:stop], 0.4 * fps) > self.busy_m_s
            for first, last in runs(busy):
                # The tail of a move is not work.
                if last - first > 2 * self.join_s * fps and np.median(fine[start:stop][first:last]) > self.busy_m_s:
                    actions.append((start + first, start + last))
        return sorted(actions)


def _peaks(speed: np.ndarray, min_height: float) -> list[int]:
    """The tops that a clear dip sets apart. (Importing `scipy.signal` for this would add a second to every run.)"""
    padded = np.pad(speed, 1)
    peaks: list[int] = []
    for top in np.flatnonzero((speed > padded[:-2]) & (speed >= padded[2:]) & (speed > min_height)).tolist():
        lower = min(speed[top], speed[peaks[-1]]) if peaks else 0
        if not peaks or lower - speed[peaks[-1] : top].min() > max(min_height / 2, 0.3 * lower):
            peaks.append(top)
        elif speed[top] > speed[peaks[-1]]:
            peaks[-1] = top
    return peaks


def speed_minima(position_m: Positions, fps: float) -> list[tuple[int, int]]:
    """VITRA's rule: cut wherever the speed is the lowest within half a second."""
    speed = wrist_speed(position_m, fps, 0.07)
    lowest = speed == minimum_filter1d(speed, 2 * round(0.25 * fps) + 1, mode="nearest")
    return list(pairwise([0, *(start for start, _ in runs(lowest)), len(speed)]))


def fixed(position_m: Positions, fps: float) -> list[tuple[int, int]]:
    """A cut every second, as in the paper's ablation."""
    return list(pairwise([*range(0, len(position_m), max(1, round(fps))), len(position_m)]))


RULES: dict[str, Rule] = {"strokes": Strokes(), "speed_minima": speed_minima, "fixed": fixed}


def cut_path(position_m: Positions, fps: float, rule: Rule) -> list[tuple[int, int]]:
    if len(position_m) < max(2, MIN_ACTION_S * fps):
        return []
    actions: list[tuple[int, int]] = []
    for start, stop in rule(position_m, fps):
        if stop - start >= MIN_ACTION_S * fps and np.linalg.norm(np.ptp(position_m[start:stop], axis=0)) > MIN_EXTENT_M:
            pieces = int(np.ceil((stop - start) / fps / MAX_ACTION_S))
            actions += pairwise(np.linspace(start, stop, pieces + 1).astype(int).tolist())
    return actions


def find_actions(motion: Motion, fps: float, rule: str) -> Int[np.ndarray, "segment 3"]:
    """Hand, first row and the row past the end. Rows may be unevenly spaced: paths are resampled at `fps`."""
    wrists_m = (motion.world_from_camera[:, None] @ motion.camera_from_wrist)[..., :3, 3]
    segments = []
    for side in (LEFT, RIGHT):
        for start, stop in runs(motion.valid[:, side] & motion.valid_camera, motion.broken):
            time_s = motion.timestamp_s[start:stop]
            even_s = time_s[0] + np.arange(round((time_s[-1] - time_s[0]) * fps) + 2) / fps
            path_m = np.column_stack([np.interp(even_s[:-1], time_s, axis) for axis in wrists_m[start:stop, side].T])
            rows = start + np.searchsorted(time_s, even_s - 0.5 / fps)
            segments += [(side, rows[a], rows[b]) for a, b in cut_path(path_m, fps, RULES[rule]) if rows[a] < rows[b]]
    return np.array(sorted(segments, key=lambda segment: segment[1]), int).reshape(-1, 3)
