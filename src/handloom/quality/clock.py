"""Whether the poses of a camera agree with its own pictures."""

import numpy as np
from jaxtyping import Float, UInt8

from handloom.geometry.arms import turn_rad
from handloom.quality.cameras import unchanged

MAX_OFFSET_S = 0.6
MIN_AGREEMENT = 0.6
MIN_GAIN = 0.9  # how much of the disagreement at no offset may be left
SCENE_DISTANCES_M = (0.15, 0.4, 1.0, 5.0)
STILL_S = 0.5
MIN_CONTRAST = 4  # a blank wall looks still however the camera moves


def _ranks(values: np.ndarray) -> np.ndarray:
    """Fast motion saturates the pictures' measure, but keeps its order."""
    return np.unique(values.round(6), return_inverse=True)[1].astype(float)


def clock_offset_s(motion: Float[np.ndarray, " time"], poses: Float[np.ndarray, "time 7"], fps: float) -> float | None:
    """By how much the poses lag the pictures. None where their motions are too unlike to tell."""
    reach = min(round(MAX_OFFSET_S * fps), (len(motion) - 1) // 4)
    turns, steps_m = turn_rad(poses[:, 3:])[1:], np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1)
    known = np.isfinite(turns + steps_m)
    if reach < 2 or known.sum() < fps or np.ptp(motion[1:]) < 1e-6:
        return None
    lags, rows, seen = np.arange(-reach, reach + 1), np.arange(reach, len(turns) - reach), _ranks(motion[1:])

    def agreement(distance_m: float) -> np.ndarray:
        moved = _ranks(np.nan_to_num(turns + steps_m / distance_m))
        pairs = ((seen[rows][known[rows + lag]], moved[rows + lag][known[rows + lag]]) for lag in lags)
        return np.array(
            [np.corrcoef(*pair)[0, 1] if len(pair[0]) > 2 and np.ptp(pair, axis=1).all() else 0 for pair in pairs]
        )

    scores = max(map(agreement, SCENE_DISTANCES_M), key=np.max)
    best = int(scores.argmax())
    if scores[best] < MIN_AGREEMENT or best in (0, len(lags) - 1):
        return None
    if abs(lags[best]) > 1 and 1 - scores[best] > MIN_GAIN * (1 - scores[reach]):
        return None  # slow or periodic motion fits other offsets about as well
    before, peak, after = scores[best - 1 : best + 2]
    return float((lags[best] + (before - after) / (2 * min(before - 2 * peak + after, -1e-9))) / fps)


def drift_m_s(
    thumbnails: UInt8[np.ndarray, "time y x"], poses: Float[np.ndarray, "time 7"], fps: float
) -> Float[np.ndarray, " time"]:
    """How fast the pose moves where the picture is still, and 0 elsewhere."""
    drift, window = np.zeros(len(poses)), max(2, round(STILL_S * fps))
    for start, stop in unchanged(thumbnails, window + 1):
        if thumbnails[start].std() >= MIN_CONTRAST:
            xyz_m = poses[start:stop, :3]
            speeds = np.nan_to_num(np.linalg.norm(xyz_m[window:] - xyz_m[:-window], axis=1)) * fps / window
            drift[start:stop] = np.pad(speeds, (window // 2, window - window // 2), "edge")
    return drift
