"""Fits a skeleton's motion over time to any evidence, by Gauss-Newton on a banded system."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.linalg import solveh_banded

from handloom.geometry.hand import ANGLES, KNUCKLES, LOWER_RAD, RELAXED_RAD, UPPER_RAD, Skeleton
from handloom.geometry.poses import exp, log, pose, skew

SIZE = 6 + ANGLES  # a row's unknowns: shift, turn, then the finger angles
_GROUPS = [slice(0, 3), slice(3, 6), *(slice(start, start + 4) for start in range(11, SIZE, 4)), slice(6, 11)]
_DIAGONAL = np.arange(SIZE)


def _by_group(shift: float, turn: float, fingers: float) -> np.ndarray:
    return np.repeat([shift, turn, fingers], [3, 3, ANGLES])


# In metres or radians a second: how fast speed drifts in a second, and the speed of a hand that is nearly at rest.
DRIFT = _by_group(0.6, 3.0, 8.0)
RESTING = _by_group(0.025, 0.5, 2.5)
REST_PULL, POSTURE_PER_S = 10.0, 3.0  # how many times a second each prior counts


def _posture_prior() -> np.ndarray:
    """Rows that are near zero for the angles, less the relaxed ones, of a natural hand."""
    unit = np.eye(ANGLES)
    spread, knuckle, middle, end = (unit[5 + hinge :: 4] for hinge in range(4))
    return np.vstack(
        [
            unit[:5] / np.array([0.35, 0.4, 0.2, 0.35, 0.4])[:, None],
            spread / 0.2,
            np.vstack([knuckle, middle, end]) / 0.8,
            (end - 0.6 * middle) / 0.25,  # one tendon bends both
            np.diff(knuckle, axis=0) / 0.3,
            np.diff(middle, axis=0) / 0.4,
        ]
    )


_POSTURE = _posture_prior().T @ _posture_prior()


@dataclass
class HandMotion:
    """The hand turns about its palm, which is seen far better than the wrist."""

    skeleton: Skeleton
    side: int
    centre_m: Float[np.ndarray, "time 3"]
    rotation: Float[np.ndarray, "time 3 3"]
    angles_rad: Float[np.ndarray, "time 21"]

    @property
    def pivot_m(self) -> np.ndarray:
        return self.skeleton.joints(np.zeros((1, ANGLES)), self.side)[0, KNUCKLES].mean(0)

    @property
    def world_from_wrist(self) -> Float[np.ndarray, "time 4 4"]:
        return pose(self.rotation, self.centre_m - self.rotation @ self.pivot_m)

    def linearised(self) -> tuple[Float[np.ndarray, "time 21 3"], Float[np.ndarray, "time 21 3 27"]]:
        """The joints in the world, and their slopes by each row's unknowns."""
        local, by_angle = self.skeleton.joints_with_jacobian(self.angles_rad, self.side)
        arms = (local - self.pivot_m) @ self.rotation.swapaxes(1, 2)
        slopes = np.empty((len(arms), 21, 3, SIZE))
        slopes[..., :3], slopes[..., 3:6], slopes[..., 6:] = np.eye(3), -skew(arms), self.rotation[:, None] @ by_angle
        return arms + self.centre_m[:, None], slopes


class Normal:
    """The normal equations. A row's unknowns meet only those of the next two rows."""

    def __init__(self, count: int) -> None:
        self.blocks = np.zeros((count, 3 * SIZE, SIZE))
        self.gradient = np.zeros((count, SIZE))

    def add(self, rows: np.ndarray, errors: np.ndarray, slopes: np.ndarray) -> None:
        """Weighted errors (row, n) with slopes by their own row (row, n, 27), or by it and the next (row, n, 54)."""
        transposed = slopes.swapaxes(1, 2)
        square, pull = transposed @ slopes, (transposed @ errors[..., None])[..., 0]
        self.blocks[rows, : slopes.shape[2]] += square[..., :SIZE]
        self.gradient[rows] += pull[:, :SIZE]
        if slopes.shape[2] > SIZE:
            self.blocks[rows + 1, :SIZE] += square[:, SIZE:, SIZE:]
            self.gradient[rows + 1] += pull[:, SIZE:]

    def add_stencil(self, errors: np.ndarray, weights: np.ndarray, taps: list[np.ndarray]) -> None:
        """Errors (row, 27), each a mix of one unknown's values in neighbouring rows."""
        count = len(errors)
        for first, tap in enumerate(taps):
            self.gradient[first : first + count] += weights * tap * errors
            for offset, other in enumerate(taps[first:]):
                self.blocks[first : first + count, offset * SIZE + _DIAGONAL, _DIAGONAL] += weights * tap * other

    def solve(self) -> np.ndarray:
        band = self.blocks[:, _DIAGONAL[:, None] + np.arange(2 * SIZE + 1), _DIAGONAL[:, None]]
        band = band.reshape(-1, 2 * SIZE + 1).T[: self.gradient.size]
        return -solveh_banded(band, self.gradient.ravel(), lower=True, check_finite=False).reshape(-1, SIZE)


Evidence = Callable[[Normal, np.ndarray, np.ndarray, float], None]


def refine(
    hand: HandMotion,
    time_s: Float[np.ndarray, " time"],
    eye_m: Float[np.ndarray, "time 3"],
    evidence: Evidence,
    steps: int,
) -> None:
    """`evidence(normal, joints, slopes, slack)` adds its errors; `slack` falls to 1 as outliers become known."""
    step_s = np.diff(time_s)[:, None]
    for done in range(steps):
        slack = max(1.0, 3.0 - done)
        normal = Normal(len(time_s))
        evidence(normal, *hand.linearised(), slack)
        _add_smoothness(normal, hand, step_s, hand.centre_m - eye_m, slack)
        _add_anatomy(normal, hand.angles_rad, np.gradient(time_s) if len(time_s) > 1 else np.ones(1))
        normal.blocks[:, _DIAGONAL, _DIAGONAL] += _by_group(10.0, 1.0, 1.0)  # damping
        step = normal.solve()
        hand.centre_m += np.clip(step[:, :3], -0.1, 0.1)
        hand.rotation = exp(np.clip(step[:, 3:6], -0.5, 0.5)) @ hand.rotation
        hand.angles_rad += np.clip(step[:, 6:], -0.5, 0.5)
    hand.angles_rad = np.clip(hand.angles_rad, LOWER_RAD, UPPER_RAD)


def _add_smoothness(normal: Normal, hand: HandMotion, step_s: np.ndarray, sight_m: np.ndarray, slack: float) -> None:
    """Both terms grow linearly when large: a resting hand stays put, and a quick reach is not flattened."""
    if not len(step_s):
        return
    turns = log(hand.rotation[1:] @ hand.rotation[:-1].swapaxes(1, 2))
    rate = 1 / step_s
    velocity = np.hstack([np.diff(hand.centre_m, axis=0), turns, np.diff(hand.angles_rad, axis=0)]) * rate
    weights = REST_PULL * step_s / RESTING**2 / slack**2 / np.sqrt(1 + _group_squares(velocity / RESTING))
    normal.add_stencil(velocity, weights, [-rate, rate])
    cost = np.pad((weights * velocity**2)[:, :3].sum(1), (0, 1))
    change, weights = np.diff(velocity, axis=0), 2 / (step_s[1:] + step_s[:-1]) / DRIFT**2
    weights = weights / np.sqrt(1 + _group_squares(change * np.sqrt(weights)))
    normal.add_stencil(change, weights, [rate[:-1], -rate[:-1] - rate[1:], rate[1:]])
    cost[1:-1] += (weights * change**2)[:, :3].sum(1)
    # The same picture of a nearer hand is a slower hand. Cancel that pull, or moving hands creep toward the camera.
    normal.gradient[:, :3] -= sight_m * (cost / (sight_m**2).sum(1))[:, None]


def _group_squares(values: np.ndarray) -> np.ndarray:
    squares = np.empty_like(values)
    for group in _GROUPS:
        squares[:, group] = (values[:, group] ** 2).sum(1, keepdims=True)
    return squares


def _add_anatomy(normal: Normal, angles_rad: np.ndarray, span_s: np.ndarray) -> None:
    share = POSTURE_PER_S * span_s[:, None]
    normal.blocks[:, 6:SIZE, 6:] += share[..., None] * _POSTURE
    normal.gradient[:, 6:] += share * (angles_rad - RELAXED_RAD) @ _POSTURE
    beyond = np.pad(angles_rad - np.clip(angles_rad, LOWER_RAD, UPPER_RAD), ((0, 0), (6, 0)))
    normal.add_stencil(beyond, (beyond != 0) / 0.1**2, [np.ones(1)])
