"""How each value of the action lies against the q01..q99 by which trainers normalise it."""

from collections import defaultdict
from typing import Any

import numpy as np

from handloom.lerobot.block import Block
from handloom.lerobot.channels import role_of
from handloom.lerobot.layout import element_names
from handloom.lerobot.read import Reader
from handloom.lerobot.stats import masked, measured_columns
from handloom.lerobot.validity import flag_columns, valid_arms
from handloom.pipeline.inspection.scan import Scan
from handloom.pipeline.inspection.statistics import OVERALL, stored_array

SAMPLED_ROWS, BINS, REACH = 200_000, 60, 1.5  # the bins reach half as far again as the quantiles


class Spread:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.flags = reader, flag_columns(reader.features)
        self.columns = [
            name for name in measured_columns(reader.features) if role_of(name) == "action" and name not in self.flags
        ]
        self.share = SAMPLED_ROWS / max(sum(entry.length or 0 for entry in reader.entries), 1)
        self.rng, self.samples = np.random.default_rng(0), defaultdict[str, list[np.ndarray]](list)

    def add(self, found: Scan, block: Block) -> None:
        rows = self.rng.random(len(block.table)) < self.share
        valid = valid_arms(block.numbers, len(rows), self.flags, "action")[rows] if self.flags else None
        for name in self.columns:
            self.samples[name].append(masked(block.numbers(name)[rows], valid))

    def finish(self) -> list[dict[str, Any]]:
        stored, result = self.reader.meta.document(OVERALL), []
        for column, parts in self.samples.items():
            by_value = np.concatenate(parts).T.astype(float)
            names = element_names(self.reader.features[column]) or [f"[{n}]" for n in range(len(by_value))]
            low, high = (stored_array(stored.get(column), key, len(by_value)) for key in ("q01", "q99"))
            for number, (name, values) in enumerate(zip(names, by_value, strict=True)):
                if len(values := values[~np.isnan(values)]):
                    stated = np.array([np.nan] if low is None or high is None else [low[number], high[number]])
                    result.append({"column": column, "name": name} | _spread(values, stated))
        return result


def _spread(values: np.ndarray, stated: np.ndarray) -> dict[str, Any]:
    is_stored = bool(np.isfinite(stated).all())
    low, high = (stated if is_stored else np.quantile(values, (0.01, 0.99))).tolist()
    half = (high - low) / 2 if high > low else float(np.ptp(values)) or 1.0
    scaled = (values - (low + high) / 2) / half
    slack = 1e-6 * max(1, abs(high))
    return {
        "q01": low,
        "q99": high,
        "stored": is_stored,
        "min": float(values.min()),
        "max": float(values.max()),
        "outside": float(np.mean((values < low - slack) | (values > high + slack))),
        "counts": np.histogram(scaled.clip(-REACH, REACH), BINS, (-REACH, REACH))[0].tolist(),
    }
