"""Channels with their units. No format records units, so they are read from how large the values are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from jaxtyping import Float

from handloom.lerobot.channels import Channel
from handloom.quality.limits import Limits

SAMPLE_ROWS = 4000
# The largest usual size of an angle in each unit, and that unit in radians. Servos count 4096 ticks a turn.
ANGLE_UNITS = {"radians": (7, 1.0), "degrees": (400, np.pi / 180), "ticks": (np.inf, np.pi / 2048)}
MILLIMETRES_FROM = 20
TRACKS_WITHIN_M = 0.15


@dataclass(frozen=True, kw_only=True, eq=False)
class Gauge:
    channel: Channel
    unit: Float[np.ndarray, " value"]  # in radians or metres
    size: Float[np.ndarray, " value"]  # the usual magnitude, as stored
    span: Float[np.ndarray, " value"]
    large_step: Float[np.ndarray, " value"]  # 49 in 50 are no larger

    def in_still_units(self, values: Float[np.ndarray, "row value"], limits: Limits) -> Float[np.ndarray, "row any"]:
        """Scaled so that a change of 1 is the least that counts as motion."""
        match self.channel.kind:
            case "position":
                return values * self.unit / limits.still_m
            case "quaternion":
                return np.abs(values) * 2 / limits.still_rad
            case "angles":
                return np.hstack([np.sin(values * self.unit), np.cos(values * self.unit)]) / limits.still_rad
            case "gripper":
                return values / np.maximum(0.05 * np.maximum(self.span, self.size), 1e-3)
            case _:
                return values * self.unit / limits.still_rad


def _radians(size: np.ndarray) -> np.ndarray:
    bounds, units = zip(*ANGLE_UNITS.values(), strict=True)
    return np.array(units)[np.searchsorted(bounds, size)]


def _share(ordered: np.ndarray, share: float) -> np.ndarray:
    """A quantile of each sorted column, without its NaN."""
    counts = (~np.isnan(ordered)).sum(0)
    return np.nan_to_num(ordered[(share * np.maximum(counts - 1, 0)).astype(int), np.arange(ordered.shape[1])])


def calibrate(
    channels: list[Channel], sample: Callable[[str], np.ndarray], limits: Limits, *, guess: bool = True
) -> list[Gauge]:
    """`sample` gives a column's values in some whole episodes. Without `guess` they are metres and radians."""
    gauges, means = [], {}
    for column, found in groupby(channels, lambda channel: channel.column):
        values = sample(column)
        rows = np.arange(0, max(len(values) - 1, 1), 1 + len(values) // SAMPLE_ROWS)
        now, following = (
            np.where(np.abs(each) < limits.sentinel, each, np.nan)
            for each in (values[rows].astype(float), values[np.minimum(rows + 1, len(values) - 1)].astype(float))
        )
        ordered, size = np.sort(now, 0), _share(np.sort(np.abs(now), 0), 0.9)
        span, step = _share(ordered, 0.99) - _share(ordered, 0.01), _share(np.sort(np.abs(following - now), 0), 0.98)
        own = [part for channel in _joined(list(found)) for part in _with_quaternions(channel, now, span)]
        # The second largest, so that one runaway joint cannot change the unit of all.
        joints = np.sort([each for c in own if c.kind in ("joint", "unknown") for each in size[c.values]] or [0])
        joint_unit = _radians(joints[-2 if len(joints) > 2 else -1])
        for channel in own:
            part = channel.values
            largest = np.full(channel.stop - channel.start, size[part].max())
            unit = {
                "joint": joint_unit + 0 * largest,
                "unknown": np.minimum(joint_unit, _radians(size[part])),
                "angles": _radians(largest),
                "position": np.where(largest > MILLIMETRES_FROM, 1e-3, 1.0),
            }.get(channel.kind if guess else "", np.ones_like(largest))
            gauges.append(Gauge(channel=channel, unit=unit, size=size[part], span=span[part], large_step=step[part]))
            means[channel] = _share(ordered, 0.5)[part] * unit
    return _without_deltas(gauges, means) if guess else gauges


def _joined(channels: list[Channel]) -> Iterator[Channel]:
    """Joints that are named one by one are measured together."""
    for (kind, _), run in groupby(channels, lambda channel: (channel.kind, channel.side)):
        first, *others = run
        yield from (
            [replace(first, stop=others[-1].stop)] if others and kind in ("joint", "unknown") else [first, *others]
        )


def _with_quaternions(channel: Channel, values: np.ndarray, span: np.ndarray) -> Iterator[Channel]:
    """Four nameless values that all vary, and keep a length of one, are a quaternion."""
    for start in range(channel.start, channel.stop - 3) if channel.kind == "unknown" else ():
        lengths = np.linalg.norm(values[:, start : start + 4], axis=1)
        if span[start : start + 4].min() > 0.005 and (np.abs(lengths - 1) < 1e-3).mean() > 0.8:
            yield from [replace(channel, stop=start)] * (start > channel.start)
            yield replace(channel, start=start, stop=start + 4, kind="quaternion")
            if start + 4 < channel.stop:
                yield from _with_quaternions(replace(channel, start=start + 4), values, span)
            return
    yield channel


def _without_deltas(gauges: list[Gauge], means: dict[Channel, np.ndarray]) -> list[Gauge]:
    """Many datasets name a delta x, y, z too. A commanded position that lies far from every measured one is none."""
    places = {role: [c for c in means if (c.kind, c.role) == ("position", role)] for role in ("state", "action")}
    deltas = {
        command.column
        for command in places["action"]
        if min((np.linalg.norm(means[command] - means[state]) for state in places["state"]), default=np.inf)
        > TRACKS_WITHIN_M
        and np.linalg.norm(means[command]) < TRACKS_WITHIN_M
    }
    return [
        replace(gauge, channel=replace(gauge.channel, kind="other"))
        if gauge.channel.column in deltas and gauge.channel.kind in ("position", "angles")
        else gauge
        for gauge in gauges
    ]
