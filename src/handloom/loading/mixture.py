"""`handloom.Mixture`: weighted sources as one stream of normalised, masked windows."""

import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from handloom.errors import HandloomError
from handloom.lerobot.stats import ColumnStats, Stats
from handloom.loading.canvas import CanvasWindow
from handloom.loading.hands import HandWindow
from handloom.loading.mixfile import Mix, Split
from handloom.loading.order import Order
from handloom.loading.source import Source, Window

WINDOWS: dict[str, Window] = {"vla": HandWindow(), "wam": CanvasWindow()}
ROLES = ("state", "action")
MEASURED_WINDOWS = 2000  # of each source
Statistics = dict[str, Stats]  # by role


class _Starts:
    """The rows at which a source's windows start."""

    def __init__(self, source: Source, window: Window, split: Split) -> None:
        numbers = source.listing.episodes[source.listing.held == (split == "validation")]
        episodes = source.index.select(numbers.tolist()) if len(numbers) else np.zeros((0, 3), int)
        firsts, counts = window.starts(source, episodes).T
        self.ends, self.count = counts.cumsum(), int(counts.sum())
        self.offsets = firsts + counts - self.ends

    def __getitem__(self, number: int) -> int:
        return number + int(self.offsets[np.searchsorted(self.ends, number, side="right")])


class Mixture(torch.utils.data.Dataset):
    """Item n is the stream's nth sample, whoever asks and whenever. The stream goes on past `len`."""

    def __init__(
        self,
        data: str | os.PathLike[str] | Mix,
        window: str | Window = "wam",
        *,
        split: Split = "train",
        seed: int | None = None,
        statistics: Sequence[Statistics] | None = None,
    ) -> None:
        """`data` is a mixture's file or a dataset. `statistics`, one for each source, replace those measured."""
        if (isinstance(window, str) and window not in WINDOWS) or split not in ("train", "validation"):
            raise HandloomError("window must be 'vla' or 'wam', and split 'train' or 'validation'.")
        mix = data if isinstance(data, Mix) else Mix.open(data)
        self.window = WINDOWS[window] if isinstance(window, str) else window
        self.fps, self.seed = mix.fps, mix.file.seed if seed is None else seed
        weighted = [pair for pair in zip(mix.sources, mix.weights(split), strict=True) if pair[0].weight]
        self.sources = [Source(each, self.fps, self.window.sizes(each)) for each, _ in weighted]
        self._starts = [_Starts(source, self.window, split) for source in self.sources]
        weights = [weight * bool(starts.count) for (_, weight), starts in zip(weighted, self._starts, strict=True)]
        if not any(weights):
            raise HandloomError(f"There is nothing to {split} on. A source needs two videos to hold one out.")
        self._order = Order(weights, [starts.count for starts in self._starts], self.seed)
        self.shares = [weight / sum(weights) for weight in weights]
        self.statistics = list(map(self._measure, self.sources) if statistics is None else statistics)
        self.normalisers = [{role: self.window.normaliser(own[role]) for role in ROLES} for own in self.statistics]
        self.widths = {role: max((len(own[role].centre) for own in self.normalisers), default=0) for role in ROLES}

    def _measure(self, source: Source) -> Statistics:
        """Of training windows as the model gets them, spread evenly over the source."""
        starts, rng = _Starts(source, self.window, "train"), np.random.default_rng(0)
        if not starts.count:
            raise HandloomError(f"{source.listing.root}: has nothing to train on. Take it out of the mixture.")
        numbers = np.linspace(0, starts.count - 1, min(starts.count, MEASURED_WINDOWS)).round().astype(int)
        samples = [self.window.sample(source, starts[number], rng, pictures=False) for number in numbers.tolist()]
        statistics = {}
        for role in ROLES:
            values, mask = (np.vstack([each[name] for each in samples]) for name in (role, f"{role}_mask"))
            stats = ColumnStats(values.shape[1:], None)
            stats.add(values, mask if mask.size else None)
            statistics[role] = stats.overall()
        return statistics

    def __len__(self) -> int:
        """As many as there are different windows."""
        return sum(starts.count for starts in self._starts)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def place(self, position: int) -> tuple[Source, int]:
        """The source and the row at which that sample starts."""
        number, within = self._order[position]
        return self.sources[number], self._starts[number][within]

    def __getitem__(self, position: int) -> dict[str, Any]:
        source, row = self.place(position := operator.index(position))
        number = self.sources.index(source)
        sample = self.window.sample(source, row, np.random.default_rng([self.seed, position, 1]))
        for role, normaliser in self.normalisers[number].items():
            mask, lacking = sample[f"{role}_mask"], self.widths[role] - len(normaliser.centre)
            sample[role] = np.where(mask, normaliser(sample[role]), 0).astype(np.float32)
            for name in (role, f"{role}_mask") if lacking else ():
                sample[name] = np.pad(sample[name], [(0, 0)] * (mask.ndim - 1) + [(0, lacking)])
        episode, first, _ = source.index.episode_at(row)
        sample |= {"source": number, "episode_index": episode, "frame_index": row - first}
        return {name: value if isinstance(value, str) else torch.as_tensor(value) for name, value in sample.items()}

    def sampler(
        self, start: int = 0, stop: int | None = None, *, rank: int | None = None, world_size: int | None = None
    ) -> range:
        """This rank's positions, as many as each other rank's. `start` is how many all ranks have used already."""
        rank = int(os.environ.get("RANK", 0)) if rank is None else rank
        world_size = world_size or int(os.environ.get("WORLD_SIZE", 1))
        stop = start + len(self) if stop is None else stop
        return range(start + rank, stop - (stop - start) % world_size, world_size)
