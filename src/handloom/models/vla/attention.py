"""Attention for the backbone's language model, over padded rows or one packed row."""

from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

NAME = "handloom"


def _padded(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, cap: float | None) -> Tensor:
    key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
    if not cap:
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale).transpose(1, 2)
    # Gemma 2 caps its scores, which PyTorch's own kernel cannot. Compiled, all between the products is one kernel.
    scores = cap * torch.tanh((query @ key.transpose(2, 3)).float() * (scale / cap))
    return (scores.masked_fill(~mask, -torch.inf).softmax(-1).to(value.dtype) @ value).transpose(1, 2)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    *,
    scaling: float,
    softcap: float | None = None,
    packed: Tensor | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """`packed` places each token of one long row in the padded batch. Only attention pays for the padding then."""
    if packed is None:
        return _padded(query, key, value, mask, scaling, softcap), None
    batch, _, length, _ = mask.shape

    def spread(heads: Tensor) -> Tensor:
        rows = heads[0].transpose(0, 1)
        filled = rows.new_zeros(batch * length, *rows.shape[1:]).index_copy(0, packed, rows)
        return filled.unflatten(0, (batch, length)).transpose(1, 2)

    return _padded(spread(query), spread(key), spread(value), mask, scaling, softcap).flatten(0, 1)[packed][None], None


transformers.AttentionInterface.register(NAME, _attend)
