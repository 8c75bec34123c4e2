"""Statistics over the valid rows of a column, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt8

Stats = dict[str, np.ndarray]
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
BLOCK_VALUES = 1 << 21
MAX_SORTED_VALUES = 1 << 24  # beyond this many rows, quantiles come from a sample: within 0.04% of rank


class ColumnStats:
    """Rows are kept in a scratch file, as exact quantiles need all of them."""

    def __init__(self, shape: tuple[int, ...], scratch: Path) -> None:
        self.shape, self.width = shape, int(np.prod(shape))
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (it lives as long as this object)
        self.rows = 0

    def add(self, values: Shaped[np.ndarray, "row ..."], valid: Bool[np.ndarray, "row part"] | None = None) -> None:
        """`valid` splits each row into equal parts."""
        values = values.reshape(len(values), self.width)
        if not self.rows:
            self.dtype = np.result_type(values.dtype, np.float32)
            self.filler = np.nan_to_num(values[0].astype(float))  # stands for a value that is never valid
        keep = np.isfinite(values)
        if valid is not None:
            keep &= valid.repeat(self.width // valid.shape[1], 1)
        self.file.write(np.where(keep, values, np.nan).astype(self.dtype).tobytes())
        self.rows += len(values)

    def _read(self, start: int, stop: int) -> np.ndarray:
        row_bytes = self.width * self.dtype.itemsize
        self.file.seek(start * row_bytes)
        return np.frombuffer(self.file.read((stop - start) * row_bytes), self.dtype).reshape(-1, self.width)

    def _blocks(self) -> Iterator[np.ndarray]:
        step = max(1, BLOCK_VALUES // self.width)
        return (self._read(start, start + step) for start in range(0, self.rows, step))

    def overall(self) -> Stats:
        parts = [_moments(block, np.zeros(1, int)) for block in self._blocks()]
        stats = pooled({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        stats |= dict(zip(QUANTILES, self._quantiles(), strict=True))
        never = stats.pop("count") == 0
        stats = {name: np.where(never, self.filler * (name != "std"), value) for name, value in stats.items()}
        return {name: value.reshape(self.shape) for name, value in stats.items()} | {"count": np.array([self.rows])}

    def _quantiles(self) -> np.ndarray:
        result = np.zeros((len(QUANTILES), self.width))
        share = min(1.0, MAX_SORTED_VALUES / self.rows)
        together = max(1, MAX_SORTED_VALUES // self.rows)
        for first in range(0, self.width, together):
            rng = np.random.default_rng(0)
            blocks = (block[:, first : first + together] for block in self._blocks())
            sample = np.concatenate([block[rng.random(len(block)) < share] for block in blocks])
            for index, values in enumerate(sample.T, first):
                if len(values := values[~np.isnan(values)].astype(float)):
                    result[:, index] = np.quantile(values, list(QUANTILES.values()), overwrite_input=True)
        return result

    def by_episode(self, bounds: Int[np.ndarray, " edge"], overall: Stats) -> Stats:
        """One row for each range between `bounds`. Where it has no valid value it takes `overall`'s, which
        leaves the loaders' sum over episodes as it is."""
        stats = _moments(self._read(bounds[0], bounds[-1]), bounds[:-1] - bounds[0])
        never = stats.pop("count") == 0
        stats = {name: np.where(never, overall[name].ravel(), value) for name, value in stats.items()}
        return {name: value.reshape(-1, *self.shape) for name, value in stats.items()} | {
            "count": np.diff(bounds)[:, None]
        }


def _moments(values: np.ndarray, starts: np.ndarray) -> Stats:
    valid = ~np.isnan(values)
    count = np.add.reduceat(valid, starts, dtype=int)
    mean = np.add.reduceat(np.where(valid, values, 0), starts, dtype=float) / np.maximum(count, 1)
    # Around the mean, or a large one would swallow a small spread.
    offsets = np.where(valid, values - mean.repeat(np.diff(starts, append=len(values)), 0), 0)
    std = np.sqrt(np.add.reduceat(offsets**2, starts) / np.maximum(count, 1))
    low, high = (extreme.reduceat(values, starts).astype(float) for extreme in (np.fmin, np.fmax))
    return {"min": low, "max": high, "mean": mean, "std": std, "count": count}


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


def image_stats(pictures: Iterable[UInt8[np.ndarray, "height width 3"]], rows: int) -> Stats:
    """By channel, from 0 to 1, in the shape that LeRobot wants. `rows` is how many rows the sample stands for."""
    pixels = np.concatenate([rgb[:: 1 + len(rgb) // 64, :: 1 + len(rgb) // 64].reshape(-1, 3) for rgb in pictures])
    channels = np.ascontiguousarray(pixels.T) / 255
    stats = {"min": channels.min(1), "max": channels.max(1), "mean": channels.mean(1), "std": channels.std(1)}
    return {name: value.reshape(3, 1, 1) for name, value in stats.items()} | {"count": np.array([rows])}
