"""Sparse optical flow, on a hand and on the background."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from handloom.motion.nets import Crop

Gray = UInt8[np.ndarray, "height width"]

_PALM_MIXES = [(0, 5), (0, 9), (0, 13), (0, 17), (0, 5, 9), (0, 9, 13), (0, 13, 17), (0, 0, 0, 9), (2, 5)]
# Flow is measured at the joints and at more points on the palm, each a fixed mix of joints.
FLOW_POINTS = np.vstack([np.eye(21), *(np.eye(21)[list(mix)].mean(0) for mix in _PALM_MIXES)])
ON_PALM = np.array([0, 1, 5, 9, 13, 17, *range(21, len(FLOW_POINTS))])
HAND_PATCH_PX = 112
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02)


def follow_points(
    before: Gray,
    after: Gray,
    points: Float[np.ndarray, "point 2"],
    guess: Float[np.ndarray, "point 2"],
    *,
    window: int,
    levels: int,
    tolerance_px: float,
) -> tuple[Float[np.ndarray, "point 2"], Bool[np.ndarray, " point"]]:
    """Where the points went, and which of them come back to their start when followed the other way."""
    start, end = (points - 0.5).astype(np.float32), (guess - 0.5).astype(np.float32)
    how = {"winSize": (window,) * 2, "criteria": _STOP, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW, "minEigThreshold": 1e-5}
    end, there, _ = cv2.calcOpticalFlowPyrLK(before, after, start, end, maxLevel=levels, **how)
    # A true match finds its way back from a little beside the start, so one level is enough.
    back, here, _ = cv2.calcOpticalFlowPyrLK(after, before, end, start + 0.7, maxLevel=0, **how)
    return end + 0.5, (there & here).ravel().astype(bool) & (np.linalg.norm(back - start, axis=1) < tolerance_px)


def hand_flow(
    before: Gray, after: Gray, pixels: Float[np.ndarray, "21 2"], velocity_px: Float[np.ndarray, "2"]
) -> Float[np.ndarray, "point 2"]:
    """How far each of `FLOW_POINTS` moved; NaN where that is unsure."""
    crop = Crop.around(pixels)
    shrink = max(1, round(crop.side_px / HAND_PATCH_PX))
    side = max(24, int(1.3 * crop.side_px / shrink)) * shrink
    corners = np.round([crop.centre_px - side / 2, crop.centre_px - side / 2 + velocity_px])
    patches = [
        cv2.resize(
            cv2.getRectSubPix(gray, (side, side), tuple(corner + (side - 1) / 2)),
            (side // shrink,) * 2,
            interpolation=cv2.INTER_AREA,
        )
        for gray, corner in zip((before, after), corners, strict=True)
    ]
    points = FLOW_POINTS @ pixels
    local = (points - corners[0]) / shrink
    window = max(7, round(side / shrink / 12))
    moved, sure = follow_points(patches[0], patches[1], local, local, window=window, levels=2, tolerance_px=0.5)
    moved = moved * shrink + corners[1]
    return np.where((sure & inside(points, before) & inside(moved, after))[:, None], moved - points, np.nan)


def carry(pixels: Float[np.ndarray, "21 2"], flow_px: Float[np.ndarray, "point 2"]) -> Float[np.ndarray, "21 2"] | None:
    """The joints, moved as one by the flow. None if the flow does not agree with itself."""
    sure = np.isfinite(flow_px[:, 0])
    if sure.sum() < 8:
        return None
    points = (FLOW_POINTS @ pixels)[sure]
    slack_px = 0.02 * Crop.around(pixels).side_px + 0.1 * float(np.median(np.abs(flow_px[sure])))
    move, agree = cv2.estimateAffinePartial2D(points, points + flow_px[sure], ransacReprojThreshold=slack_px)
    if move is None or agree.sum() < 8 or not 0.7 < np.linalg.det(move[:, :2]) < 1.4:
        return None
    return pixels @ move[:, :2].T + move[:, 2]


def inside(pixels: Float[np.ndarray, "point 2"], gray: Gray, margin_px: float = 2.0) -> Bool[np.ndarray, " point"]:
    return np.minimum(pixels, gray.shape[::-1] - pixels).min(1) > margin_px
