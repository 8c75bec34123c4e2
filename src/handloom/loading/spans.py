"""The caption that is in force for each hand at a row."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from handloom.geometry.arms import SIDES
from handloom.lerobot.layout import RUN_FILE
from handloom.loading.index import Index


class Spans:
    """Texts stay in Arrow, whose pages forked workers share. Rows count through the whole dataset."""

    def __init__(self, index: Index) -> None:
        path = (index.root / RUN_FILE).with_name("spans.parquet")
        self.table = pq.read_table(path).combine_chunks()
        numbers, firsts, _ = index.episodes.T
        episodes = self.table["episode_index"].to_numpy()
        offsets = firsts[np.searchsorted(numbers, episodes).clip(max=len(numbers) - 1)]
        starts, stops = (offsets + self.table[name].to_numpy() for name in ("start_frame", "end_frame"))
        self.by_side = []  # start, stop, place in the table
        for side in SIDES:
            of_hand = pc.is_in(self.table["hand"], pa.array([side, "both"])).to_numpy(zero_copy_only=False)
            own = np.flatnonzero(of_hand & np.isin(episodes, numbers))
            own = own[starts[own].argsort(kind="stable")]
            self.by_side.append(np.array([starts[own], stops[own], own]))

    def at(self, row: int, side: int) -> tuple[int, dict[str, Any]] | None:
        """The row past its end, and its record. A span that begins ends the one before it."""
        starts, stops, places = self.by_side[side]
        last = int(np.searchsorted(starts, row, side="right")) - 1
        if last < 0 or row >= stops[last]:
            return None
        return int(stops[last]), self.table.slice(places[last], 1).to_pylist()[0]

    def covered(self) -> np.ndarray:
        """The first row and the count of each stretch in which some hand has a span."""
        ends = [np.minimum(stops, np.append(starts[1:], stops[-1:])) for starts, stops, _ in self.by_side]
        starts, stops = np.concatenate([own[0] for own in self.by_side]), np.concatenate(ends)
        starts, stops = starts[order := starts.argsort()], np.maximum.accumulate(stops[order])
        starts[1:] = np.maximum(starts[1:], stops[:-1])
        return np.column_stack([starts, stops - starts])[starts < stops]
