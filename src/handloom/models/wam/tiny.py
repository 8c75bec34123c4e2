"""A backbone that needs no download and learns on a processor: fixed encoders, and a small video stream."""

import re
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from handloom.models.wam.settings import WamSettings
from handloom.models.wam.video import VideoShape, VideoStream

CELL_PX, WORD_VALUES, MAX_WORDS = 8, 32, 128
# Brightness and two colour differences: the highest sum of frequencies kept, the spread of the mean, and of the rest.
_PLANES = (((1, 1, 1), 3, 0.5, 0.12), ((1, 0, -1), 2, 0.15, 0.05), ((1, -2, 1), 2, 0.1, 0.04))


def _patterns() -> tuple[Tensor, Tensor]:
    """Orthogonal patches with a mean square of 1, and how strong each is in an ordinary picture."""
    waves = np.cos(np.pi * np.outer(np.arange(CELL_PX), np.arange(CELL_PX) + 0.5) / CELL_PX)
    patterns, spreads = [], []
    for colour, highest, of_mean, of_rest in _PLANES:
        for y, x in (pair for pair in np.ndindex(CELL_PX, CELL_PX) if sum(pair) <= highest):
            pattern = np.einsum("c,y,x->cyx", colour, waves[y], waves[x])
            patterns.append(pattern / np.sqrt(np.mean(pattern**2)))
            spreads.append(of_rest / (x + y) ** 0.5 if x + y else of_mean)
    return torch.tensor(np.array(patterns), dtype=torch.float32), torch.tensor(spreads).view(-1, 1, 1, 1)


@lru_cache(1 << 16)
def _word(word: str) -> Tensor:
    return torch.from_numpy(np.random.default_rng(zlib.crc32(word.encode())).standard_normal(WORD_VALUES, np.float32))


class TinyEncoders:
    """Pictures by their lowest cosines, as in JPEG, and words by their hashes. Neither learns, so neither forgets."""

    def __init__(self, device: torch.device) -> None:
        self.patterns, self.spreads = (each.to(device) for each in _patterns())

    def encode(self, video: Tensor, carried: list[Any]) -> Tensor:
        weights = self.patterns / (self.spreads * self.patterns[0].numel())
        latents = functional.conv2d(video.flatten(0, 1) / 127.5 - 1, weights, stride=CELL_PX)
        return latents.unflatten(0, video.shape[:2])

    def decode(self, latents: Tensor) -> Tensor:
        video = functional.conv_transpose2d(latents.flatten(0, 1), self.patterns * self.spreads, stride=CELL_PX)
        return video.unflatten(0, latents.shape[:2])

    def read(self, prompts: list[str]) -> list[Tensor]:
        words = [re.findall(r"\w+", prompt.casefold())[:MAX_WORDS] or [""] for prompt in prompts]
        return [torch.stack(list(map(_word, own))).to(self.patterns.device) for own in words]


def video_stream(settings: WamSettings) -> VideoStream:
    shape = VideoShape(
        num_layers=3,
        num_attention_heads=2,
        attention_head_dim=32,
        ffn_dim=128,
        in_channels=len(_patterns()[0]),
        text_dim=WORD_VALUES,
        freq_dim=16,
        padded_text=None,
        places=settings.canvas[0] * settings.canvas[1] // (2 * CELL_PX) ** 2,
        gist=True,
    )
    stream = VideoStream(shape)
    nn.init.normal_(stream.places, std=0.3)
    return stream
