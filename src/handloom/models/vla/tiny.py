"""A backbone that learns on a processor. Its vision encoder trains too, as it knows nothing that could be lost."""

from typing import Any

import torch
from torch import nn

from handloom.models.vla.settings import TINY
from handloom.models.vla.text import HASHED_WORDS

CONFIG: dict[str, Any] = {
    "model_type": TINY,
    "vision_config": {"image_size": 96, "hidden_size": 64},
    "text_config": {
        "vocab_size": HASHED_WORDS,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.1,
    },
}


class TinyVision(nn.Module):
    """A token for each square of 12 pixels, with its place."""

    def __init__(self, image_size: int, hidden_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, hidden_size // 2, 4, 4),
            nn.GELU(),
            nn.Conv2d(hidden_size // 2, hidden_size, 1),
            nn.MaxPool2d(3),
        )
        axis = torch.linspace(-1, 1, image_size // 12)
        self.register_buffer("places", torch.cartesian_prod(axis, axis), persistent=False)
        self.place = nn.Linear(2, hidden_size)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        seen = self.layers(pixels.contiguous(memory_format=torch.channels_last)).flatten(2).transpose(1, 2)
        return 4 * (seen - seen.mean(1, keepdim=True)) + self.place(self.places.to(seen.dtype))
