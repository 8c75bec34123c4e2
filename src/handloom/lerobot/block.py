"""Several episodes' rows in one table, so that rules run on long arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Int

from handloom.lerobot.meta import Entry
from handloom.lerobot.tables import to_numpy


@dataclass(frozen=True)
class Block:
    entries: list[Entry]
    lengths: Int[np.ndarray, " episode"]
    table: pa.Table
    off_clock: frozenset[int] = frozenset()  # episodes whose stored timestamps are not row / fps
    _arrays: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def bounds(self) -> Int[np.ndarray, " edge"]:
        return np.concatenate([[0], self.lengths.cumsum()])

    @cached_property
    def frame(self) -> Int[np.ndarray, " row"]:
        return np.arange(self.bounds[-1]) - self.by_row(self.bounds[:-1])

    def by_row(self, values: Any) -> np.ndarray:
        return np.repeat(values, self.lengths, 0)

    def numbers(self, column: str) -> np.ndarray:
        if column not in self._arrays:
            self._arrays[column] = to_numpy(self.table[column])
        return self._arrays[column]

    def rows(self, position: int) -> slice:
        return slice(*self.bounds[position : position + 2].tolist())

    def hits(self, flags: Bool[np.ndarray, " row"]) -> Iterator[tuple[int, dict[str, Any]]]:
        """For each episode with a flagged row: the first in this table, and its place as a finding wants it."""
        rows = np.flatnonzero(flags)
        positions = np.searchsorted(self.bounds, rows, side="right") - 1
        for position, first, count in zip(*np.unique(positions, return_index=True, return_counts=True), strict=True):
            entry, row = self.entries[position], int(rows[first])
            yield row, {"file": entry.file, "episode": entry.index, "row": int(self.frame[row]), "count": int(count)}

    def any(self, flags: Bool[np.ndarray, " row"]) -> Bool[np.ndarray, " episode"]:
        return np.logical_or.reduceat(flags, self.bounds[:-1])

    def without(self, dropped: Bool[np.ndarray, " episode"]) -> Self:
        if not dropped.any():
            return self
        entries = [entry for entry, gone in zip(self.entries, dropped, strict=True) if not gone]
        table = self.table.filter(self.by_row(~dropped))
        return replace(self, entries=entries, lengths=self.lengths[~dropped], table=table)

    def with_column(self, name: str, column: pa.Array) -> Self:
        table = self.table.drop_columns([name] * (name in self.table.column_names))
        return replace(self, table=table.append_column(name, column))
