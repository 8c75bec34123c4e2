"""Focal length from one picture of a room: its straight edges run in three perpendicular directions."""

import cv2
import numpy as np

from handloom.geometry.poses import exp
from handloom.motion.flow import Gray

TRIES = 3000
TOLERANCE_RAD = np.radians(1.0)
MIN_SHARE, MIN_EDGES = 0.08, 4  # of the edges, for each of the three directions
MAX_DOUBT = 0.025


def focal_from_edges(gray: Gray) -> float | None:
    """In pixels. None unless the picture pins it down."""
    found = cv2.createLineSegmentDetector().detect(gray)[0]
    if found is None:
        return None
    side_px = max(gray.shape)
    ends = (found.reshape(-1, 2, 2) + 0.5 - np.divide(gray.shape[::-1], 2)) / side_px
    lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    keep = np.argsort(-lengths)[: min(150, (lengths > 0.025).sum())]
    if len(keep) < 3 * MIN_EDGES:
        return None
    ends, lengths = ends[keep], lengths[keep]
    middles, along = ends.mean(1), (ends[:, 1] - ends[:, 0]) / lengths[:, None]
    lines = np.column_stack([-along[:, 1], along[:, 0], along[:, 1] * middles[:, 0] - along[:, 0] * middles[:, 1]])

    def misses(axes: np.ndarray, focal: np.ndarray) -> np.ndarray:
        """The sine of each edge's angle to the vanishing point of each axis (a row of `axes`)."""
        points = np.concatenate([axes[..., :2] * focal, axes[..., 2:]], -1)
        toward = points[..., None, :2] - points[..., None, 2:] * middles
        return points @ lines.T / (np.linalg.norm(toward, axis=-1) + 1e-12)

    # Two pairs of edges give two vanishing points, and only one focal length makes those perpendicular.
    picks = lines[np.random.default_rng(0).choice(len(lines), (TRIES, 2, 2), p=lengths / lengths.sum())]
    points = np.cross(picks[:, :, 0], picks[:, :, 1])
    with np.errstate(all="ignore"):
        focal = np.sqrt(-(points[:, 0, :2] * points[:, 1, :2]).sum(1) / points[..., 2].prod(1))
    sane = (focal > 0.25) & (focal < 2)
    if not sane.any():
        return None
    focal, axes = focal[sane, None, None], points[sane]
    axes[..., 2:] *= focal
    axes = np.concatenate([axes, np.cross(axes[:, :1], axes[:, 1:])], 1)
    axes /= np.linalg.norm(axes, axis=2, keepdims=True)
    best = (np.maximum(1 - (misses(axes, focal) / TOLERANCE_RAD) ** 2, 0).max(1) @ lengths).argmax()
    apart = np.abs(misses(axes[best], focal[best]))
    axis, inliers = apart.argmin(0), np.flatnonzero(apart.min(0) < TOLERANCE_RAD)
    share = np.bincount(axis[inliers], lengths[inliers], 3) / lengths.sum()
    if share.min() < MIN_SHARE or share.sum() < 0.5 or np.bincount(axis[inliers], minlength=3).min() < MIN_EDGES:
        return None

    def errors(x: np.ndarray) -> np.ndarray:
        return misses(axes[best] @ exp(x[:3]), focal[best] * np.exp(x[3]))[axis[inliers], inliers] * lengths[inliers]

    from scipy.optimize import least_squares  # slow to import, and seldom reached

    fit = least_squares(errors, np.zeros(4))
    doubt = np.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[3, 3] * np.mean(fit.fun**2))
    return float(focal[best].item() * np.exp(fit.x[3]) * side_px) if doubt < MAX_DOUBT else None
