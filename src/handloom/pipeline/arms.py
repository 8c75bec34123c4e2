"""The stages for robots and UMI grippers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from handloom.episode import Episode, Rejection, nearest_valid, runs
from handloom.geometry.arms import SIDES, continuous
from handloom.lerobot.layout import ACTION, ARM_SIZE, STATE, VALID_ACTION, VALID_STATE
from handloom.quality.gauges import Gauge, calibrate
from handloom.quality.limits import Limits
from handloom.quality.trajectory import NOTATION_RULES, Breach, breaches, extent
from handloom.sources.arms import ABSENT_ARM, MASKS, Laid

GRIPPER_SLACK = 1.0  # how far past closed and open a gripper may read


def is_posed(episode: Episode) -> bool:
    return bool(episode.origin.get("posed"))


def masking(
    episode: Episode, side: str, bad: Bool[np.ndarray, " time"], rule: str, finding: str, **amounts: Any
) -> tuple[Episode, list[Rejection]]:
    """Marks one arm's rows invalid."""
    arm, columns = SIDES.index(side), dict(episode.columns)
    fresh = bad & columns[VALID_STATE][:, arm]
    for name in MASKS.values():
        columns[name] = columns[name] & ~(bad[:, None] & (np.arange(2) == arm))
    records = [
        episode.reject(rule, finding, start, stop, hand=side, masked=True, **amounts) for start, stop in runs(fresh)
    ]
    return replace(episode, columns=columns), records


@dataclass(frozen=True)
class JudgeTrajectory:
    """At the source's own rate, where a spike still shows. With `masks`, a bad stretch is masked, not rejected."""

    laid: Laid
    sample: Mapping[str, np.ndarray]
    limits: Limits
    masks: bool

    def __call__(self, episode: Episode) -> Iterator[Episode | Rejection]:
        posed = VALID_STATE in self.laid.features
        episode, valid = replace(episode, origin={**episode.origin, "posed": posed}), episode.columns[VALID_STATE]
        found = list(self._breaches(episode))
        for arm in np.flatnonzero(valid.any(0)).tolist():
            for start, stop in runs(~valid[:, arm]):
                finding = "is flagged invalid by its source."
                yield episode.reject("source_invalid", finding, *[start, stop] * posed, hand=SIDES[arm], masked=posed)
                if not posed:  # joints have no mask
                    return
        if not valid.any():
            yield episode.reject("source_invalid", "is flagged invalid throughout.", masked=self.masks and posed)
            if not (self.masks and posed):
                return
        for side, what, breach in found:
            row = int(breach.rows.argmax())
            amounts: dict[str, Any] = {"measured": float(breach.measured[row]), "limit": breach.limit}
            finding = f"{what} {breach.finding(row)} at {episode.time_s(row):.2f} s."
            if not (self.masks and posed):
                yield episode.reject(breach.rule, finding, hand=side, **amounts)
                return
            # A jump lies between two rows, and either may be the wrong one.
            bad = breach.rows | (np.roll(breach.rows, -1) & breach.rule.endswith("jump"))
            for own in [side] if side else SIDES:
                episode, records = masking(episode, own, bad, breach.rule, finding, **amounts)
                yield from records
        yield episode

    def _gauges(self, episode: Episode) -> list[Gauge]:
        if not self.laid.units_known:
            return calibrate(self.laid.channels, lambda name: self.sample.get(name, episode.columns[name]), self.limits)
        gauges = calibrate(self.laid.channels, episode.columns.__getitem__, self.limits, guess=False)
        return [
            replace(gauge, size=np.maximum(gauge.size, 1e-9)) for gauge in gauges
        ]  # all zeros is no quaternion here

    def _breaches(self, episode: Episode) -> Iterator[tuple[str | None, str, Breach]]:
        frame, motions = np.arange(len(episode)), []
        for gauge in self._gauges(episode):
            channel = gauge.channel
            arms = episode.columns[MASKS[channel.role]]
            valid = arms[:, SIDES.index(channel.side)] if channel.side else arms[:, 0] | arms[:, 1]
            stored = episode.columns[channel.column][:, channel.values].astype(float)
            values, side = np.where(valid[:, None], stored, np.nan), channel.side
            what = " ".join(filter(None, ("the", side, f"{channel.role}'s", channel.kind.replace("unknown", "value"))))
            found = [Breach("non_finite", valid & ~np.isfinite(stored).all(1), stored[:, 0] * 0, None, "is missing")]
            found += breaches(gauge, values, frame, episode.fps, self.limits)
            if channel.kind == "gripper" and self.laid.units_known:
                outside = np.abs(values[:, 0] - 0.5) > 0.5 + GRIPPER_SLACK
                found.append(
                    Breach("gripper_range", outside, values[:, 0], None, "is {:.3g}, where 0 is closed and 1 open,")
                )
            yield from ((side, what, each) for each in found if each.rows.any() and each.rule not in NOTATION_RULES)
            if channel.role == "state" and channel.kind != "other":
                with np.errstate(invalid="ignore"):
                    motions.append(extent(gauge.in_still_units(values, self.limits), np.zeros(1, int))[0])
        if np.fmax.reduce(motions or [np.nan]) < 1:
            everywhere = np.ones(len(episode), bool)
            yield (
                None,
                "the state",
                Breach("no_motion", everywhere, 0.0 * everywhere, None, "never moves after its start"),
            )


@dataclass(frozen=True)
class UndoDelay:
    """Gives each picture the values that were recorded `delay_s` later."""

    delay_s: float

    def __call__(self, episode: Episode) -> Iterator[Episode | Rejection]:
        shift, count = round(self.delay_s * episode.fps), len(episode)
        if not shift:
            yield episode
            return
        start, stop = max(-shift, 0), count - max(shift, 0)
        yield episode.reject(
            "pose_delay",
            "has no pose once the delay is undone.",
            *((max(stop, 0), count) if shift > 0 else (0, min(start, count))),
        )
        if start < stop:
            rows = np.clip(np.arange(count) + shift, 0, count - 1)
            kept = replace(episode, columns={name: column[rows] for name, column in episode.columns.items()})
            yield kept.slice(start, stop)


@dataclass(frozen=True)
class Complete:
    """Fills in the action where the source has no command, and gives invalid rows harmless values."""

    commanded: np.ndarray

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        columns, count = dict(episode.columns), len(episode)
        following = np.minimum(np.arange(count) + 1, count - 1)
        if not is_posed(episode):
            columns[ACTION] = np.where(self.commanded, columns[ACTION], columns[STATE][following])
            yield replace(episode, columns=columns)
            return
        state, commanded = columns[STATE].reshape(count, 2, ARM_SIZE).copy(), self.commanded.reshape(2, ARM_SIZE)
        valid = columns[VALID_STATE]
        for arm in range(2):
            state[:, arm] = state[nearest_valid(valid[:, arm]), arm] if valid[:, arm].any() else ABSENT_ARM
            state[:, arm, 3:7] = continuous(state[:, arm, 3:7])
        followed = valid[following] & (following > np.arange(count))[:, None]
        columns[VALID_ACTION] = valid & columns[VALID_ACTION] & (followed | commanded[:, 0])
        action = np.where(commanded, columns[ACTION].reshape(state.shape), state[following])
        action = np.where(columns[VALID_ACTION][..., None], action, state)
        action[..., 3:7] *= np.where((action[..., 3:7] * state[..., 3:7]).sum(2, keepdims=True) < 0, -1, 1)
        for name, values in ((STATE, state), (ACTION, action)):
            values[..., 3:7] /= np.linalg.norm(values[..., 3:7], axis=2, keepdims=True)
            values[..., 7] = values[..., 7].clip(0, 1)
            columns[name] = values.reshape(count, -1)
        yield replace(episode, columns=columns)
