"""AdamW for weights and moments in bfloat16: 8 bytes a weight in place of 16."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

EPS = 1e-8


def rounded(exact: Tensor, salt: Tensor) -> Tensor:
    """Up or down by chance, so that steps smaller than bfloat16's spacing still add up. A hash stands in for chance."""
    bits = exact.view(torch.int32)
    mixed = (bits.long() + salt + 40_503 * torch.arange(bits.numel(), device=bits.device).view_as(bits)) & 0xFFFFFFFF
    for _ in range(2):
        mixed = ((mixed ^ (mixed >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return ((bits + (mixed >> 16).int()) & -0x10000).view(torch.float32)


def _update(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, numbers: Tensor, salt: Tensor) -> None:
    rate, decay, first, second, first_bias, second_bias = numbers
    exact = gradient.float()
    new_mean, new_square = torch.lerp(exact, mean.float(), first), torch.lerp(exact.square(), square.float(), second)
    step = new_mean / first_bias / ((new_square / second_bias).sqrt() + EPS)
    weight.copy_(rounded(weight.float() * (1 - rate * decay) - rate * step, salt))
    mean.copy_(new_mean)
    square.copy_(rounded(new_square, salt))


class HalfAdamW(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float], *, compiles: bool) -> None:
        super().__init__(groups, {"lr": 0.0, "betas": betas, "fused": False})
        self._update: Callable[..., None] = torch.compile(_update, dynamic=True) if compiles else _update

    @torch.no_grad()
    def step(self) -> None:
        constants: dict[tuple[float, ...], tuple[Tensor, Tensor]] = {}  # each is a copy to the device
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                if not (state := self.state[weight]):
                    state |= {"step": torch.zeros(())} | {
                        n: torch.zeros_like(weight) for n in ("exp_avg", "exp_avg_sq")
                    }
                count = int(state["step"].add_(1))
                numbers = group["lr"], group["weight_decay"], *group["betas"], *(1 - b**count for b in group["betas"])
                if (key := (*numbers, count)) not in constants:
                    salt = torch.tensor(count * 0x9E3779B1, device=weight.device)
                    constants[key] = torch.tensor(numbers, device=weight.device), salt
                tensors = weight, weight.grad, state["exp_avg"], state["exp_avg_sq"]
                own = [(each.to_local() if hasattr(each, "to_local") else each).detach().view(-1) for each in tensors]
                self._update(*own, *constants[key])
