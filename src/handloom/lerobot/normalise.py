"""The one mapping between a robot's units and a model's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from handloom.errors import HandloomError
from handloom.geometry.rates import are_targets
from handloom.lerobot.layout import ACTION, ARM_NAMES, STATE, VALID_ACTION, VALID_STATE, Features
from handloom.lerobot.read import Reader
from handloom.lerobot.stats import ColumnStats, Stats

MAX_SHARE_OUTSIDE = 0.5


@dataclass(frozen=True)
class Normaliser:
    """Maps q01..q99 to -1..1. A value that never changes maps to 0, and anything maps back to that value."""

    centre: Float[np.ndarray, " value"]
    half_range: Float[np.ndarray, " value"]
    limit: float = np.inf  # at which normalised values are clipped

    @classmethod
    def from_stats(cls, stats: Mapping[str, Any]) -> Self:
        """`stats` is one column's entry of `meta/stats.json`."""
        if missing := {"q01", "q99", "min", "max"} - stats.keys():
            raise HandloomError(f"The statistics lack {', '.join(sorted(missing))}. `handloom convert` writes them.")
        q01, q99, low, high = (np.asarray(stats[name], float).ravel() for name in ("q01", "q99", "min", "max"))
        noise = _noise(q01)
        # A gripper that closes in under 1% of the rows has no range between its quantiles, but is not constant.
        rare = q99 - q01 <= noise
        low, high = np.where(rare, low, q01), np.where(rare, high, q99)
        return cls((low + high) / 2, np.where(high - low > noise, (high - low) / 2, 0))

    @classmethod
    def from_moments(cls, stats: Mapping[str, Any]) -> Self:
        """To a mean of 0 and a spread of 1 instead."""
        mean, std = (np.asarray(stats[name], float).ravel() for name in ("mean", "std"))
        return cls(mean, np.where(std > _noise(mean), std, 0))

    def __call__(self, values: Float[np.ndarray, "*batch value"]) -> Float[np.ndarray, "*batch value"]:
        scale = np.divide(1, self.half_range, out=np.zeros_like(self.centre), where=self.half_range > 0)
        return ((values - self.centre) * scale).clip(-self.limit, self.limit).astype(values.dtype)

    def undo(self, normalised: Float[np.ndarray, "*batch value"]) -> Float[np.ndarray, "*batch value"]:
        return (normalised * self.half_range + self.centre).astype(normalised.dtype)

    def require_fit(self, sample: Float[np.ndarray, "row value"], name: str) -> None:
        """Refuses statistics of something else, such as those of absolute values for deltas."""
        normalised = self(sample)[:, self.half_range > 0]
        outside = (np.abs(normalised) > 1.5).mean(0) > MAX_SHARE_OUTSIDE
        squeezed = np.ptp(normalised, axis=0) < 0.1
        if outside.any() or (squeezed.size and squeezed.all()):
            raise HandloomError(
                f"{name}: the statistics describe other values than the model would see. "
                "For a model that is trained on deltas, use the statistics of the deltas."
            )


def _noise(values: np.ndarray) -> np.ndarray:
    return 1e-7 * np.maximum(np.abs(values), 1e-3)


def require_targets(features: Features, numbers: Callable[[str], np.ndarray], name: str, fps: float) -> None:
    """Before another rate is made of a dataset. `numbers` gives some of a column's rows."""
    if ACTION not in features or features[ACTION].get("names") == ARM_NAMES:
        return
    if STATE not in features or not are_targets(numbers(ACTION).astype(float), numbers(STATE).astype(float)):
        raise HandloomError(
            f"{name}: its actions are not targets of its state, so they hold only at {fps:g} fps. "
            "Keep that rate, or make them poses with `handloom curate --mapping`."
        )


def delta_stats(reader: Reader, horizon: int) -> Stats:
    """Of each action minus the state at its chunk's start, over all chunks of `horizon` steps, as openpi trains."""
    shapes = [reader.features.get(name, {}).get("shape") for name in (STATE, ACTION)]
    if shapes[0] is None or shapes[0] != shapes[1]:
        raise HandloomError(f"{reader.root}: deltas need {STATE} and {ACTION} of one shape, but they have {shapes}.")
    stats = ColumnStats(tuple(shapes[0]), None)
    for block in reader.blocks():
        state, action, has_masks = block.numbers(STATE), block.numbers(ACTION), VALID_ACTION in reader.features
        for step in range(horizon):
            if len(later := np.flatnonzero(block.frame >= step)):
                valid = (
                    block.numbers(VALID_ACTION)[later] & block.numbers(VALID_STATE)[later - step] if has_masks else None
                )
                stats.add(action[later] - state[later - step], valid)
    return stats.overall()
