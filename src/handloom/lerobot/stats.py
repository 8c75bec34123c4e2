"""Statistics over the valid rows of a column, in bounded memory."""

import math
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from handloom.lerobot.layout import Features, is_numeric

Stats = dict[str, np.ndarray]
ImageStats = Float[np.ndarray, "4 channel"]  # rows as in MOMENTS
MOMENTS = ("min", "max", "mean", "std")
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
MAX_SORTED_VALUES = 1 << 24  # beyond this many rows, quantiles come from a sample: within 0.04% of rank
MAX_WIDTH = 4096  # a depth map gets no statistics for each pixel


def measured_columns(features: Features) -> list[str]:
    return [name for name, each in features.items() if is_numeric(each) and math.prod(each["shape"]) <= MAX_WIDTH]


def masked(values: Shaped[np.ndarray, "row value"], valid: Bool[np.ndarray, "row part"] | None) -> np.ndarray:
    """NaN for all that does not count. `valid` splits each row into equal parts."""
    keep = np.isfinite(values)
    if valid is not None and values.shape[1] % valid.shape[1] == 0:
        keep &= valid.repeat(values.shape[1] // valid.shape[1], 1)
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    return values if keep.all() else np.where(keep, values, np.nan)


class ColumnStats:
    """Batches of rows are kept in a scratch file, value by value, as exact quantiles need all of them."""

    def __init__(self, shape: tuple[int, ...], scratch: Path | None) -> None:
        self.shape, self.width = shape, math.prod(shape)
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (it lives as long as this object)
        self.edges = [0]
        self.moments: list[Stats] = []

    def add(self, values: Shaped[np.ndarray, "row ..."], valid: Bool[np.ndarray, "row part"] | None = None) -> None:
        values = values.reshape(len(values), self.width)
        counted = masked(values, valid)
        if not self.moments:
            self.dtype = counted.dtype
            self.filler = np.nan_to_num(values[0].astype(float), posinf=0, neginf=0)  # for a value that is never valid
        self.file.seek(0, 2)
        self.file.write(np.ascontiguousarray(counted.T, self.dtype).data)
        self.edges.append(self.edges[-1] + len(values))
        self.moments.append(moments(counted, np.zeros(1, int)))

    def _read(self, batch: int, first: int, count: int) -> np.ndarray:
        """`count` of each row's values, one after the other."""
        start, rows = self.edges[batch], self.edges[batch + 1] - self.edges[batch]
        self.file.seek((start * self.width + first * rows) * self.dtype.itemsize)
        return np.frombuffer(self.file.read(count * rows * self.dtype.itemsize), self.dtype).reshape(count, rows)

    def overall(self, batches: range | None = None) -> Stats:
        batches = batches or range(len(self.moments))
        rows = self.edges[batches.stop] - self.edges[batches.start]
        stats = pooled(stacked(self.moments[batches.start : batches.stop], np.concatenate))
        stats |= dict(zip(QUANTILES, self._quantiles(batches), strict=True))
        never = stats.pop("count") == 0
        stats = {name: np.where(never, self.filler * (name != "std"), value) for name, value in stats.items()}
        return {name: value.reshape(self.shape) for name, value in stats.items()} | {"count": np.array([rows])}

    def _quantiles(self, batches: range) -> np.ndarray:
        result, shares = np.zeros((len(QUANTILES), self.width)), np.array(list(QUANTILES.values()))
        counts = sum(self.moments[batch]["count"][0] for batch in batches) + np.zeros(self.width, int)
        for index in np.flatnonzero(counts).tolist():
            rng, share = np.random.default_rng(0), MAX_SORTED_VALUES / counts[index]
            parts = (self._read(batch, index, 1)[0] for batch in batches)
            values = np.concatenate([part if share >= 1 else part[rng.random(len(part)) < share] for part in parts])
            values.sort()  # faster than selection, and NaN goes last
            place = shares * (np.searchsorted(values, np.nan) - 1)
            below, above = (values[side(place).astype(int)].astype(float) for side in (np.floor, np.ceil))
            result[:, index] = below + (above - below) * (place % 1)
        return result

    def by_episode(self, batch: int, lengths: Int[np.ndarray, " episode"], overall: Stats) -> Stats:
        """One row for each episode of a batch. Where it has no valid value it takes `overall`'s, which leaves the
        loaders' sum over episodes as it is."""
        stats = moments(self._read(batch, 0, self.width).T, lengths.cumsum() - lengths)
        never = stats.pop("count") == 0
        stats = {name: np.where(never, overall[name].ravel(), value) for name, value in stats.items()}
        return {name: value.reshape(-1, *self.shape) for name, value in stats.items()} | {"count": lengths[:, None]}


def moments(values: Float[np.ndarray, "row value"], starts: Int[np.ndarray, " part"]) -> Stats:
    """Of the rows from each start to the next, without NaN."""
    by_value = np.ascontiguousarray(values.T, float)  # NumPy reduces along the last axis many times faster
    gaps, lengths = np.isnan(by_value), np.diff(starts, append=len(values))
    low, high = (extreme.reduceat(by_value, starts, 1) for extreme in (np.fmin, np.fmax))
    count = lengths - np.add.reduceat(gaps, starts, 1, int) if gaps.any() else np.tile(lengths, (len(by_value), 1))
    offsets = np.where(gaps, 0, by_value)
    mean = np.add.reduceat(offsets, starts, 1) / np.maximum(count, 1)
    offsets -= mean.repeat(lengths, 1)  # or a large mean would swallow a small spread
    offsets[gaps] = 0
    std = np.sqrt(np.add.reduceat(np.square(offsets, offsets), starts, 1) / np.maximum(count, 1))
    return {"min": low.T, "max": high.T, "mean": mean.T, "std": std.T, "count": count.T}


def stacked(parts: list[Stats], join: Any = np.stack) -> Stats:
    return {name: join([part[name] for part in parts]) for name in parts[0]}


def pooled(parts: Stats) -> Stats:
    """Of all parts together. Each array has one row for each part."""
    count = parts["count"].reshape(*parts["count"].shape, *[1] * (parts["mean"].ndim - parts["count"].ndim))
    share = count / np.maximum(count.sum(0), 1)
    mean = (share * parts["mean"]).sum(0)
    std = np.sqrt((share * (parts["std"] ** 2 + (parts["mean"] - mean) ** 2)).sum(0))
    low, high = np.fmin.reduce(parts["min"]), np.fmax.reduce(parts["max"])
    return {"min": low, "max": high, "mean": mean, "std": std, "count": parts["count"].sum(0)}


def sample_rows(count: int) -> Int[np.ndarray, " row"]:
    """The rows whose pictures stand for an episode's."""
    return np.unique(np.linspace(0, count - 1, 4 + int(count**0.5) // 2).astype(int))


def image_stats(pictures: Iterable[Shaped[np.ndarray, "height width channel"]]) -> ImageStats:
    """From 0 to 1 for pictures of 8 bits. Others are depth, and keep their unit."""
    pixels = np.concatenate(
        [each[:: 1 + len(each) // 64, :: 1 + len(each) // 64].reshape(-1, each.shape[2]) for each in pictures]
    )
    channels = np.ascontiguousarray(pixels.T) / (255 if pixels.dtype == np.uint8 else 1)
    return np.array([channels.min(1), channels.max(1), channels.mean(1), channels.std(1)])


def as_stats(episodes: Float[np.ndarray, "episode 4 channel"], lengths: Int[np.ndarray, " episode"]) -> Stats:
    """In the shape that LeRobot wants, with a row for each episode."""
    return {name: episodes[:, row, :, None, None] for row, name in enumerate(MOMENTS)} | {"count": lengths[:, None]}


def as_image_stats(stored: Mapping[str, Any]) -> ImageStats | None:
    try:
        stats = np.array([stored[name] for name in MOMENTS], float)
    except (KeyError, TypeError, ValueError):
        return None
    return stats.reshape(4, -1) if stats.shape in ((4, 3, 1, 1), (4, 1, 1, 1)) and np.isfinite(stats).all() else None
