"""Windows and prompts as the frozen encoders give them, in the user's cache.

A causal encoder's latents depend on where the window starts, so only windows that start every few rows are kept.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from handloom.files import atomic, digest, user_cache
from handloom.loading.canvas import CanvasWindow
from handloom.loading.source import Sample, Source

VERSION, WINDOWS_A_FILE = 1, 256


@dataclass(frozen=True, kw_only=True)
class LatentWindow(CanvasWindow):
    encoder: str
    every: int  # steps from one window's start to the next
    _kept: dict[Source, np.ndarray] = field(default_factory=dict, compare=False)

    def kept_rows(self, source: Source) -> np.ndarray:
        """Of all episodes, so that any split or selection finds its own."""
        if source not in self._kept:
            (_, firsts, lengths), apart = source.index.episodes.T, max(round(self.every * source.step), 1)
            counts = -(-lengths // apart) * ~np.isin(source.index.episodes[:, 0], list(source.index.faults))
            within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
            self._kept[source] = firsts.repeat(counts) + apart * within
        return self._kept[source]

    def starts(self, source: Source, episodes: np.ndarray) -> np.ndarray:
        rows, (firsts, counts) = self.kept_rows(source), super().starts(source, episodes).T
        edges = rows.searchsorted([firsts, firsts + counts]).T.tolist()
        own = np.concatenate([rows[:0], *(rows[start:stop] for start, stop in edges)])
        return np.column_stack([own, np.ones_like(own)])

    def video_file(self, source: Source, number: int) -> Path:
        """Of the kept window with that number."""
        made_of = VERSION, self.encoder, source.index.folder.name, source.step, source.listing.views
        key = digest(*made_of, self.chunks, self.steps, self.stride, self.size, self.every)
        return user_cache() / "latents" / digest(source.index.root.resolve()) / key / f"{number // WINDOWS_A_FILE}.npy"

    def text_file(self, prompt: str) -> Path:
        key = digest(VERSION, self.encoder, prompt)
        return user_cache() / "latents" / "prompts" / key[:2] / f"{key}.safetensors"

    def write_videos(self, path: Path, latents: torch.Tensor) -> None:
        with atomic(path) as scratch:
            np.save(scratch, latents.half().cpu().numpy())

    def write_text(self, prompt: str, tokens: torch.Tensor) -> None:
        with atomic(self.text_file(prompt)) as scratch:
            save_file({"tokens": tokens.cpu().contiguous()}, scratch)

    def read_text(self, prompt: str) -> torch.Tensor:
        return load_file(self.text_file(prompt))["tokens"]

    def seen(self, source: Source, row: int, rng: np.random.Generator) -> Sample:
        number = int(self.kept_rows(source).searchsorted(row))
        return {"latents": np.load(self.video_file(source, number), "r")[number % WINDOWS_A_FILE].astype(np.float32)}
