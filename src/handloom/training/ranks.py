"""One process, or several under `torchrun`, which share a model by FSDP2."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from handloom.judges.loading import best_device


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device

    def gather(self, own: Any) -> list[Any]:
        everyone = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(everyone, own)
        return everyone

    def total(self, own: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            distributed.all_reduce(own)
        return own

    def shard(self, model: Any, *, bf16: bool) -> None:
        if self.count == 1:
            model.to(self.device)
            return
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.device.type, (self.count,))
        # The batch keeps its own precision: rounded actions and noise would be other targets.
        policy = MixedPrecisionPolicy(torch.bfloat16 if bf16 else None, torch.float32, cast_forward_inputs=False)
        for module in (*model.blocks(), model):
            fully_shard(module, mesh=mesh, mp_policy=policy)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """All ranks must ask."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def like(parameter: Any, tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part of a tensor that has the parameter's shape."""
    if not hasattr(parameter, "device_mesh"):
        return tensor.to(parameter.device, copy=True)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.clone(), parameter.device_mesh, parameter.placements, src_data_rank=None)


@contextmanager
def join_ranks(device_name: str | None) -> Iterator[Ranks]:
    device = best_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(0, 1, device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
