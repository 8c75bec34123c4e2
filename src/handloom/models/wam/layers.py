"""What both streams are made of. Weights are named as in `diffusers`' Wan, so that its checkpoints load as they are.

Tokens lie as (batch, frame, token, width), or by chunk in the action stream. A frame's tokens share one noise level.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

EPS, THETA, TIMESTEPS = 1e-6, 10_000.0, 1000


class Group(NamedTuple):
    """The frames `start` to `stop` see each other, and the first `history` frames."""

    start: int
    stop: int
    history: int

    def seen(self, by_frame: Tensor) -> list[Tensor]:
        return [by_frame[:, : self.history].flatten(1, 2), by_frame[:, self.start : self.stop].flatten(1, 2)]


def attend(query: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], bias: Tensor | None = None) -> Tensor:
    """All are (batch, token, head, channel). Only what is visible is passed, so sparsity needs no mask."""
    query, key, value = (each.transpose(1, 2) for each in (query, torch.cat(list(keys), 1), torch.cat(list(values), 1)))
    mask = None if bias is None else bias.to(query.dtype)
    return functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)


def angles(positions: Tensor, channels: int) -> Tensor:
    exponents = torch.arange(0, channels, 2, device=positions.device) / channels
    return positions[..., None].float() * torch.exp(-math.log(THETA) * exponents)


def turned(heads: Tensor, turn: Tensor) -> Tensor:
    """RoPE. `turn` holds cosines, then sines."""
    (first, second), (cos, sin) = heads.float().unflatten(-1, (-1, 2)).unbind(-1), turn
    return torch.stack([first * cos - second * sin, first * sin + second * cos], -1).flatten(-2).type_as(heads)


def turn_of(angles_rad: Tensor) -> Tensor:
    return torch.stack([angles_rad.cos(), angles_rad.sin()])[..., None, :]


def modulated(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    normed = functional.layer_norm(tokens.float(), tokens.shape[-1:], eps=EPS)
    return torch.addcmul(shift, normed, 1 + scale).type_as(tokens)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.heads, inner = heads, heads * head_width
        self.to_q, self.to_k, self.to_v = (nn.Linear(width, inner) for _ in range(3))
        self.norm_q, self.norm_k = nn.RMSNorm(inner, EPS), nn.RMSNorm(inner, EPS)
        self.to_out = nn.Sequential(nn.Linear(inner, width))

    def _normed(self, norm: nn.RMSNorm, tokens: Tensor) -> Tensor:
        normed = functional.rms_norm(tokens.float(), tokens.shape[-1:], norm.weight.float(), EPS)
        return normed.type_as(tokens).unflatten(-1, (self.heads, -1))

    def query(self, tokens: Tensor) -> Tensor:
        return self._normed(self.norm_q, self.to_q(tokens))

    def key_value(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self._normed(self.norm_k, self.to_k(tokens)), self.to_v(tokens).unflatten(-1, (self.heads, -1))


class Block(nn.Module):
    """Each stream decides what its tokens attend to."""

    def __init__(self, width: int, ffn: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.attn1, self.scale_shift_table = Attention(width, heads, head_width), table(6, width)
        first = nn.ModuleDict({"proj": nn.Linear(width, ffn)})
        self.ffn = nn.ModuleDict({"net": nn.ModuleDict({"0": first, "2": nn.Linear(ffn, width)})})

    def modulation(self, levels: Tensor) -> tuple[Tensor, ...]:
        """Shift, scale and gate of the attention, then of the feed-forward net."""
        return tuple((self.scale_shift_table.float() + levels.float()).split(1, 2))

    def heads(self, tokens: Tensor, shift: Tensor, scale: Tensor, turn: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        key, value = self.attn1.key_value(normed := modulated(tokens, shift, scale))
        return turned(self.attn1.query(normed), turn), turned(key, turn), value

    def fed(self, tokens: Tensor, shift: Tensor, scale: Tensor, gate: Tensor) -> Tensor:
        net = self.ffn.net
        hidden = functional.gelu(net["0"].proj(modulated(tokens, shift, scale)), approximate="tanh")
        return gated(tokens, net["2"](hidden), gate)


def gated(tokens: Tensor, change: Tensor, gate: Tensor) -> Tensor:
    return torch.addcmul(tokens.float(), change.float(), gate).type_as(tokens)


def table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(1, rows, width) / width**0.5)


class TwoLayers(nn.Module):
    def __init__(self, inputs: int, width: int, between: nn.Module) -> None:
        super().__init__()
        self.linear_1, self.between, self.linear_2 = nn.Linear(inputs, width), between, nn.Linear(width, width)

    def forward(self, values: Tensor) -> Tensor:
        return self.linear_2(self.between(self.linear_1(values.type_as(self.linear_1.weight))))


class Conditions(nn.Module):
    def __init__(self, width: int, waves: int, text_width: int | None = None) -> None:
        super().__init__()
        self.waves, self.time_embedder = waves, TwoLayers(waves, width, nn.SiLU())
        self.time_proj = nn.Linear(width, 6 * width)
        if text_width:
            self.text_embedder = TwoLayers(text_width, width, nn.GELU("tanh"))

    def forward(self, levels: Tensor) -> tuple[Tensor, Tensor]:
        """From each frame's noise level, 0 to 1: what the output is modulated by, and what each block is."""
        phases = angles(TIMESTEPS * levels, self.waves)
        embedded = self.time_embedder(torch.cat([phases.cos(), phases.sin()], -1))
        return embedded[:, :, None], self.time_proj(functional.silu(embedded)).unflatten(-1, (6, -1))
