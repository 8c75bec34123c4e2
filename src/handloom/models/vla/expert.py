"""The diffusion transformer, over the cognition token, the state and a chunk of noisy actions."""

import math

import torch
from torch import nn
from torch.nn import functional

from handloom.geometry.hand_actions import HAND_VALUES
from handloom.models.vla.settings import VlaSettings

VALUES = 2 * HAND_VALUES


def _mlp(*widths: int) -> nn.Sequential:
    layers = [each for n in range(1, len(widths)) for each in (nn.Linear(*widths[n - 1 : n + 1]), nn.GELU("tanh"))]
    return nn.Sequential(*layers[:-1])


def _silent(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _modulated(tokens: torch.Tensor, shift: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return torch.addcmul(shift, functional.layer_norm(tokens, tokens.shape[-1:], eps=1e-6), 1 + scale)


def _with_mask(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return torch.cat([torch.where(mask, values, 0), mask.to(values.dtype)], -1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.modulation = _silent(width, 6 * width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.query_norm, self.key_norm = (nn.RMSNorm(width // heads, 1e-6) for _ in range(2))
        self.mlp = _mlp(width, 4 * width, width)

    def forward(self, tokens: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(condition)[:, None].chunk(6, -1)
        projected = self.qkv(_modulated(tokens, shift, scale)).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        query, key = self.query_norm(query.to(tokens.dtype)), self.key_norm(key.to(tokens.dtype))
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        tokens = torch.addcmul(tokens, gate, self.out(attended.transpose(1, 2).flatten(2)))
        return torch.addcmul(tokens, mlp_gate, self.mlp(_modulated(tokens, mlp_shift, mlp_scale)))


class Expert(nn.Module):
    def __init__(self, settings: VlaSettings, cognition_width: int) -> None:
        super().__init__()
        width = settings.width
        self.cognition = nn.Linear(cognition_width, width)
        self.no_cognition = nn.Parameter(0.02 * torch.randn(cognition_width))
        self.state, self.action = _mlp(2 * VALUES, 4 * width, width, width), _mlp(2 * VALUES, width, width)
        self.time = _mlp(width, width, width)
        self.places = nn.Parameter(torch.randn(2 + settings.chunk, width) / math.sqrt(width))
        self.blocks = nn.ModuleList(Block(width, settings.heads, settings.causal) for _ in range(settings.depth))
        self.modulation, self.out = _silent(width, 2 * width), _silent(width, VALUES)

    def forward(
        self,
        noisy: torch.Tensor,
        mask: torch.Tensor,
        level: torch.Tensor,
        cognition: torch.Tensor,
        state: torch.Tensor,
        state_mask: torch.Tensor,
    ) -> torch.Tensor:
        """`level` is each sample's step of the noise schedule."""
        dtype, half = self.places.dtype, self.places.shape[1] // 2
        angles = level[:, None] * 10_000 ** -(torch.arange(half, device=level.device) / half)
        cognition = self.cognition(cognition)
        condition = functional.silu(cognition + self.time(torch.cat([angles.cos(), angles.sin()], 1).to(dtype)))
        leading = torch.stack([cognition, self.state(_with_mask(state.to(dtype), state_mask))], 1)
        tokens = torch.cat([leading, self.action(_with_mask(noisy.to(dtype), mask))], 1) + self.places
        for block in self.blocks:
            tokens = block(tokens, condition)
        return self.out(_modulated(tokens[:, 2:], *self.modulation(condition)[:, None].chunk(2, -1))).float()
