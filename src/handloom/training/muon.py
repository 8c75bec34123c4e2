"""Muon for the blocks' matrices, and AdamW for the rest. A small model learns in a fraction of the steps.

PyTorch's own takes one matrix at a time in bfloat16, which on a processor costs more than the model does.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from handloom.training.ranks import like, whole

MOMENTUM, ADAMW_RMS = 0.95, 0.2  # updates are scaled to AdamW's usual size, so that both take one rate
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.775, 2.0315), 5


def orthogonal(matrices: Tensor) -> Tensor:
    """With all singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    (a, b, c), matrices = NEWTON_SCHULZ, matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ROUNDS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


class Muon(torch.optim.AdamW):
    def __init__(self, groups: list[dict[str, Any]], matrices: Iterable[Tensor], **options: Any) -> None:
        super().__init__(groups, **options)
        self.matrices = set(matrices)

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in (each for each in group["params"] if each in self.matrices and each.grad is not None):
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                by_shape[weight.shape].append((weight, whole(ahead)))
                weight.grad = None  # so that AdamW passes it over
            for shape, pairs in by_shape.items():
                weights, aheads = zip(*pairs, strict=True)
                for weight, update in zip(weights, orthogonal(torch.stack(aheads)), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(like(weight, update), alpha=group["lr"] * ADAMW_RMS * max(shape) ** 0.5)
        super().step()
