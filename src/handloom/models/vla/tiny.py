"""A backbone that learns on a processor. Its vision encoder trains too, as it knows nothing that could be lost."""

from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

from handloom.models.vla.settings import TINY
from handloom.models.vla.text import HASHED_WORDS

PATCH_PX = 4
CONFIG: dict[str, Any] = {
    "model_type": TINY,
    "vision_config": {"image_size": 96, "hidden_size": 32, "tokens": 8},
    "text_config": {
        "vocab_size": HASHED_WORDS,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.1,
    },
}


class Glances(nn.Module):
    """The connector. The prompt aims each of a few tokens at some place in the picture, and it says where and what.

    With a token for each patch instead, a processor's worth of steps does not tie any word to what it names.
    """

    def __init__(self, image_size: int, hidden_size: int, tokens: int, width: int) -> None:
        super().__init__()
        axis = torch.linspace(-1, 1, image_size // PATCH_PX)
        self.register_buffer("places", torch.cartesian_prod(axis, axis), persistent=False)
        self.aims, self.what = nn.Embedding(HASHED_WORDS, tokens * hidden_size), nn.Linear(hidden_size, width)
        nn.init.normal_(self.aims.weight, std=0.01)
        self.where = nn.Parameter(torch.randn(tokens, 2, width))
        self.which = nn.Parameter(0.3 * torch.randn(tokens, width))

    def forward(self, seen: torch.Tensor, tokens: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        said = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
        aims = (self.aims(tokens) * said[..., None]).sum(1).unflatten(1, (len(self.which), -1))
        seen = seen.flatten(2).transpose(1, 2)
        seen = functional.rms_norm(seen - seen.mean(1, keepdim=True), seen.shape[1:], eps=1e-6)
        shares = (aims @ seen.transpose(1, 2)).softmax(-1)
        where = torch.einsum("btc,tcw->btw", shares @ self.places.to(shares.dtype), self.where)
        return where + 0.1 * self.what(shares @ seen) + self.which


def parts(config: dict[str, Any]) -> tuple[nn.Module, nn.Module, nn.Module]:
    """The vision encoder, the connector and the language model."""
    channels, text = config["vision_config"]["hidden_size"], transformers.LlamaConfig(**config["text_config"])
    vision = nn.Sequential(nn.Conv2d(3, channels, PATCH_PX, PATCH_PX), nn.GELU(), nn.Conv2d(channels, channels, 1))
    return vision, Glances(**config["vision_config"], width=text.hidden_size), transformers.LlamaModel(text)
