"""Follows corners of the scene, away from the hands, and measures how much each picture differs from the last."""

import cv2
import numpy as np
from jaxtyping import Float

from handloom.motion.flow import Gray, follow_points, inside
from handloom.motion.nets import Crop

FEATURE_ROW = np.dtype([("track", "i4"), ("row", "i4"), ("pixel", "f4", 2), ("trust", "f4", (2, 2))])
AREA_PX = 640 * 360
FEATURES = 150
SPACING_PX = 20
FAINT_TEXTURE = 4.0  # squared grey levels a pixel, at which a corner counts half
HELD, NEAR_HAND = 1.1, 90
WINDOW = 12
BLACK = 26  # the rim of a fisheye and the bars of a letterbox move with the camera


class BackgroundFollower:
    def __init__(self, size: tuple[int, int]) -> None:
        shrink = max(1.0, (size[0] * size[1] / AREA_PX) ** 0.5)
        self.size = (round(size[0] / shrink), round(size[1] / shrink))
        self.scale = np.divide(size, self.size)
        self.previous: np.ndarray | None = None
        self.thumbnail = np.empty(0)
        self.points, self.velocity_px, self.tracks = np.empty((0, 2)), np.empty((0, 2)), np.empty(0, int)
        self.trust = np.empty((0, 2, 2))
        self.track_count, self.planted, self.planted_row = 0, 0, 0
        self.rows: list[np.ndarray] = []

    def push(self, gray: Gray, hands: list[Float[np.ndarray, "21 2"]]) -> tuple[float, float]:
        """Returns the mean change in grey levels, and the share of corners that were found again."""
        gray = cv2.resize(gray, self.size, interpolation=cv2.INTER_LINEAR)
        half = cv2.pyrDown(gray)
        thumbnail = cv2.resize(cv2.resize(half, (128, 72)), (32, 18), interpolation=cv2.INTER_AREA).astype(float)
        change = 0.0 if self.previous is None else float(np.abs(thumbnail - self.thumbnail).mean())
        free = self._free(half.shape, hands)
        survived = self._follow(gray, free) if len(self.points) else 0.0
        row = len(self.rows)
        if len(self.points) <= 0.8 * self.planted or row - self.planted_row >= 15:
            self._plant(gray, half, free)
            self.planted, self.planted_row = len(self.points), row
        records = np.empty(len(self.points), FEATURE_ROW)
        records["track"], records["row"], records["pixel"] = self.tracks, row, self.points * self.scale
        records["trust"] = self.trust * free[tuple((self.points[:, ::-1] / 2).astype(int).T)][:, None, None] / 255
        self.rows.append(records)
        self.previous, self.thumbnail = gray, thumbnail
        return change, survived

    def result(self) -> np.ndarray:
        """`FEATURE_ROW` records, sorted by row and track."""
        return np.concatenate(self.rows)

    def _follow(self, gray: np.ndarray, free: np.ndarray) -> float:
        assert self.previous is not None
        guess = self.points + self.velocity_px
        moved, sure = follow_points(self.previous, gray, self.points, guess, window=WINDOW, levels=3, tolerance_px=0.5)
        survived = float(sure.mean())
        sure &= inside(moved, gray, 4.0)
        sure[sure] = free[tuple((moved[sure, ::-1] / 2).astype(int).T)] > 0
        self.velocity_px = (moved - self.points)[sure]
        self.points, self.tracks, self.trust = moved[sure].astype(float), self.tracks[sure], self.trust[sure]
        return survived

    def _free(self, shape: tuple[int, ...], hands: list[np.ndarray]) -> np.ndarray:
        """At half size, out of 255: how likely a corner is to be at rest. Zero on each hand and its forearm."""
        free = np.full(shape, 255, np.uint8)
        crops = [Crop.around(pixels / self.scale / 2) for pixels in hands]
        for crop in crops:  # what the hand may hold
            cv2.circle(free, _whole(crop.centre_px), round(HELD * crop.side_px), NEAR_HAND, -1)
        for crop in crops:
            cv2.circle(free, _whole(crop.centre_px), round(0.45 * crop.side_px), 0, -1)
            wrist = crop.centre_px - 0.3 * crop.side_px * crop.up
            for toward_elbow in (-crop.up, (np.array([0, 1]) - crop.up) / 2):
                elbow = wrist + 2.5 * crop.side_px * toward_elbow
                cv2.line(free, _whole(wrist), _whole(elbow), 0, max(1, round(0.55 * crop.side_px)))
        return free

    def _plant(self, gray: np.ndarray, half: np.ndarray, free: np.ndarray) -> None:
        if len(self.points) >= FEATURES:
            return
        mask = free & ~cv2.dilate(_rim(half), np.ones((7, 7), np.uint8))
        for point in self.points / 2:
            cv2.circle(mask, _whole(point), SPACING_PX // 2, 0, -1)
        corners = cv2.goodFeaturesToTrack(half, FEATURES - len(self.points), 0.002, SPACING_PX / 2, mask=mask)
        if corners is None:
            return
        new = corners.reshape(-1, 2) * 2 + 0.5
        usual_px = np.median(self.velocity_px, 0) if len(self.points) else np.zeros(2)
        self.points = np.vstack([self.points, new])
        self.velocity_px = np.vstack([self.velocity_px, np.tile(usual_px, (len(new), 1))])
        self.tracks = np.append(self.tracks, self.track_count + np.arange(len(new)))
        self.trust = np.concatenate([self.trust, _trust(gray, new)])
        self.track_count += len(new)


def _trust(gray: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Matrices that scale each point's errors: near one across a strong edge, near zero along it or on a blank."""
    patches = np.array([cv2.getRectSubPix(gray, (17, 17), point) for point in (points - 0.5).tolist()], float)
    slopes = np.stack(np.gradient(patches, axis=(2, 1)), -1).reshape(len(points), -1, 2)
    texture, axes = np.linalg.eigh(slopes.swapaxes(1, 2) @ slopes / slopes.shape[1])
    texture = np.maximum(texture, 1e-3)
    return np.sqrt(texture / (texture + FAINT_TEXTURE))[..., None] * axes.swapaxes(1, 2)


def _rim(gray: np.ndarray) -> np.ndarray:
    """Black that reaches a corner of the picture."""
    black = (gray < BLACK).astype(np.uint8)
    for x in (0, gray.shape[1] - 1):
        for y in (0, gray.shape[0] - 1):
            if black[y, x] == 1:
                cv2.floodFill(black, None, (x, y), 255)
    return np.where(black == 255, black, 0)


def _whole(point: np.ndarray) -> tuple[int, int]:
    return round(point[0]), round(point[1])
