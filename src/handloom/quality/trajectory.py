"""The trajectory rules. They run on the rows of many episodes at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from handloom.geometry.arms import turn_rad
from handloom.quality.gauges import Gauge
from handloom.quality.limits import Limits

PAPER_HZ = 30
MAGIC_NUMBERS = (999, 9999, 99999, 999999, 32767, 32768, 65535)
WRAP_WITHIN_RAD = 0.6
ISOLATED = 10  # times a large step: what makes a jump of a value that nobody named
# These describe how a rotation is written. The motion itself is sound.
NOTATION_RULES = ("sign_flip", "angle_wrap")


@dataclass(frozen=True)
class Breach:
    rule: str
    rows: Bool[np.ndarray, " row"]
    measured: Float[np.ndarray, " row"]
    limit: float | None
    words: str  # with a place for the measured value

    def finding(self, row: int) -> str:
        return self.words.format(self.measured[row]) + (f" (limit {self.limit:.4g})" if self.limit else "")


def _largest(values: np.ndarray) -> np.ndarray:
    """In each row, passing over NaN."""
    return np.fmax.reduce(np.ascontiguousarray(values.T))


def _steps(values: np.ndarray, frame: np.ndarray, order: int = 1) -> np.ndarray:
    """NaN in each episode's first rows."""
    steps = np.full(values.shape, np.nan, values.dtype)
    steps[order:] = np.diff(values, order, axis=0)
    steps[frame < order] = np.nan
    return steps


def unusable(gauge: Gauge, values: Float[np.ndarray, "row value"], limits: Limits) -> Bool[np.ndarray, "row value"]:
    """Sentinels: numbers that stand for no value."""
    size = np.abs(values)
    if gauge.channel.kind == "other":  # a clock in nanoseconds is large by right
        return (size >= limits.sentinel) & (size < np.inf) & ("time" not in gauge.channel.label.lower())
    flags = size >= MAGIC_NUMBERS[0]
    if flags.any():
        flags = np.isin(size, MAGIC_NUMBERS) & (size > 10 * gauge.size)
    return flags | ((size >= limits.sentinel) & (size < np.inf))


def breaches(
    gauge: Gauge, values: Float[np.ndarray, "row value"], frame: Int[np.ndarray, " row"], fps: float, limits: Limits
) -> Iterator[Breach]:
    """`values` are NaN where the source calls them invalid. `frame` counts from 0 in each episode."""
    sentinels = unusable(gauge, values, limits)
    if sentinels.any():
        found = values[np.arange(len(values)), sentinels.argmax(1)]
        yield Breach("sentinel", _largest(sentinels), found, None, "holds the placeholder {:g}")
    kind = gauge.channel.kind
    if kind in ("other", "gripper"):
        return
    values = np.where(sentinels | np.isinf(values), np.nan, values * gauge.unit)
    measures = {"quaternion": _quaternion, "position": _position, "angles": _angles}.get(kind, _joints)
    yield from (breach for breach in measures(gauge, values, frame, fps, limits) if breach.rows.any())


def _past(rule: str, measured: np.ndarray, limit: float, words: str) -> Breach:
    return Breach(rule, measured > limit, measured, limit, words)


def _turn(turns_rad: np.ndarray, fps: float, limits: Limits) -> Breach:
    # No turn exceeds a half, so the limit cannot grow with the time between rows for ever.
    limit_deg = min(limits.rotation_step_deg * PAPER_HZ / fps, max(limits.rotation_step_deg, 150))
    return _past("rotation_jump", np.degrees(turns_rad), limit_deg, "turns {:.0f} degrees in one step")


def _quaternion(gauge: Gauge, quat: np.ndarray, frame: np.ndarray, fps: float, limits: Limits) -> Iterator[Breach]:
    length = np.linalg.norm(quat, axis=1)
    if not gauge.size.any():  # all zeros is how an unused arm or base is written
        length[length == 0] = np.nan
    bad = np.abs(length - 1) > limits.quaternion_norm
    yield Breach("invalid_quaternion", bad, length, None, "has length {:.3g}")
    quat = np.where((bad | np.isnan(length))[:, None], np.nan, quat)
    turn = _turn(np.where(frame > 0, turn_rad(quat), 0), fps, limits)
    yield turn
    cosine = np.concatenate([[1], (quat[1:] * quat[:-1]).sum(1)])
    yield Breach("sign_flip", (cosine < 0) & (frame > 0) & ~turn.rows, cosine, None, "flips its sign")


def _position(gauge: Gauge, xyz_m: np.ndarray, frame: np.ndarray, fps: float, limits: Limits) -> Iterator[Breach]:
    steps_m = np.linalg.norm(_steps(xyz_m, frame), axis=1)
    yield _past("position_jump", steps_m, limits.position_step_m * PAPER_HZ / fps, "moves {:.3g} m in one step")
    yield _jerk(xyz_m, frame, fps, limits.position_jerk_m_s3, limits.jerk_s, "m")


def is_wrap(steps_rad: np.ndarray) -> np.ndarray:
    return np.abs(steps_rad - 2 * np.pi) < WRAP_WITHIN_RAD


def _wrap(steps_rad: np.ndarray) -> Breach:
    return Breach("angle_wrap", _largest(is_wrap(steps_rad)), _largest(steps_rad), None, "wraps around by {:.2f} rad")


def _angles(gauge: Gauge, angles: np.ndarray, frame: np.ndarray, fps: float, limits: Limits) -> Iterator[Breach]:
    steps_rad = np.abs(_steps(angles, frame))
    turn = _turn(np.zeros(len(angles)), fps, limits)
    assert turn.limit
    # No turn is larger than its three steps together, so few rows need a closer look.
    suspects = np.flatnonzero(np.degrees(np.where(is_wrap(steps_rad), WRAP_WITHIN_RAD, steps_rad).sum(1)) > turn.limit)
    if len(suspects):
        from handloom.geometry.rotations import to_rotation  # SciPy is slow to import

        formats = [gauge.channel.format] if gauge.channel.format else ["euler_xyz", "euler_XYZ", "axis_angle"]
        pairs = [(to_rotation(angles[suspects], each), to_rotation(angles[suspects - 1], each)) for each in formats]
        turns_rad = np.zeros(len(angles))
        turns_rad[suspects] = np.min([(now * before.inv()).magnitude() for now, before in pairs], 0)
        turn = _turn(turns_rad, fps, limits)
        yield turn
    if gauge.channel.format != "axis_angle":
        yield _wrap(np.where(turn.rows[:, None], np.nan, steps_rad))


def _joints(gauge: Gauge, angles: np.ndarray, frame: np.ndarray, fps: float, limits: Limits) -> Iterator[Breach]:
    steps_rad, named = np.abs(_steps(angles, frame)), gauge.channel.kind == "joint"
    if not named:
        # These may be forces or on-off commands. Only what stands out from their own habit counts.
        habit = ISOLATED * gauge.large_step * gauge.unit
        smooth = (gauge.large_step > 0) & (gauge.large_step < 0.5 * gauge.span)
        steps_rad = np.where((steps_rad > habit) & (smooth | (gauge.span == 0)), steps_rad, 0)
    size_rad = _largest(np.abs(angles) * (named or np.abs(angles) > ISOLATED * gauge.size * gauge.unit))
    yield _past("joint_range", size_rad, limits.joint_range_rad, "reaches {:.3g} rad")
    if (wraps := is_wrap(steps_rad)).any():
        yield _wrap(steps_rad)
    limit_rad = limits.joint_step_rad * PAPER_HZ / fps
    yield _past("joint_jump", _largest(np.where(wraps, 0, steps_rad)), limit_rad, "moves {:.3g} rad in one step")
    if named:
        yield _jerk(angles, frame, fps, limits.joint_jerk_rad_s3, limits.jerk_s, "rad")


def _jerk(values: np.ndarray, frame: np.ndarray, fps: float, limit: float, for_s: float, unit: str) -> Breach:
    # Above 30 Hz the rate no longer counts, or an encoder's last digit would pass for shaking.
    jerk = _largest(np.abs(_steps(values, frame, 3))) * min(fps, PAPER_HZ) ** 3
    past, window = jerk > limit, max(10, round(min(for_s * fps, 1e9)))
    rows = np.zeros(len(values), bool)
    if past.sum() > window / 2:
        counts, row = np.concatenate([[0], past.cumsum()]), np.arange(len(values))
        starts = row - np.minimum(frame, window - 1)
        ends = np.flatnonzero(counts[row + 1] - counts[starts] > window / 2)
        covered = np.bincount(starts[ends], minlength=len(row) + 1) - np.bincount(ends + 1, minlength=len(row) + 1)
        rows = (covered.cumsum()[:-1] > 0) & past
    return Breach("jerk", rows, jerk, limit, f"shakes for {for_s:g} s or more, with a jerk of {{:.0f}} {unit}/s³")


def extent(motion: Float[np.ndarray, "row value"], starts: Int[np.ndarray, " part"]) -> Float[np.ndarray, " part"]:
    """How far any value ranges from each start to the next. NaN where none is known."""
    by_value = np.ascontiguousarray(motion.T)
    return np.fmax.reduce(np.fmax.reduceat(by_value, starts, 1) - np.fmin.reduceat(by_value, starts, 1))


def active_rows(motion: Float[np.ndarray, "row value"], margin: int) -> tuple[int, int]:
    """From just before the first movement to just after the last. `motion` is in units of stillness."""
    left, arrived = (np.flatnonzero(_largest(np.abs(motion - motion[end])) > 1) for end in (0, -1))
    if not (len(left) and len(arrived)):
        return 0, len(motion)
    return max(int(left[0]) - 1 - margin, 0), min(max(int(arrived[-1]) + 1, int(left[0])) + 1 + margin, len(motion))
