"""One dataset of a mixture, and what a kind of window must do with it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool

from handloom.lerobot.normalise import Normaliser
from handloom.lerobot.stats import Stats
from handloom.lerobot.validity import flag_columns, valid_arms
from handloom.loading.frames import Size
from handloom.loading.index import Index
from handloom.loading.mixfile import Listing
from handloom.loading.pictures import Pictures
from handloom.loading.spans import Spans

Sample = dict[str, Any]


class Source:
    """Rows count through the whole dataset."""

    def __init__(self, listing: Listing, fps: float, sizes: Mapping[str, Size]) -> None:
        self.listing, self.index = listing, Index.of(listing.root)
        self.step = self.index.fps / fps  # rows in one of the mixture's steps
        self.pictures = {camera: Pictures(self.index, camera, size) for camera, size in sizes.items()}
        self._flags = flag_columns(self.index.features)

    @cached_property
    def spans(self) -> Spans:
        return Spans(self.index)

    def numbers(self, column: str, rows: slice | np.ndarray) -> np.ndarray:
        values = self.index.arrays[column][rows]
        return values.reshape(len(values), -1)

    def valid(self, role: str, rows: slice) -> Bool[np.ndarray, "row 2"]:
        """By arm."""
        return valid_arms(lambda name: self.numbers(name, rows), rows.stop - rows.start, self._flags, role)


class Window(Protocol):
    def sizes(self, listing: Listing) -> dict[str, Size]:
        """At which it reads each camera. It raises for a source that it cannot use."""

    def starts(self, source: Source, episodes: np.ndarray) -> np.ndarray:
        """Where a window may start within these episodes of the index: first rows and counts."""

    def sample(self, source: Source, row: int, rng: np.random.Generator, *, pictures: bool = True) -> Sample:
        """`state` and `action` are in the source's units, with a mask each that is true for every value that counts."""

    def normaliser(self, stats: Stats) -> Normaliser: ...
