"""How any model is trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from handloom.config import Strict

# A run may resume with other values of these: they leave what has been learnt as it would have been.
FREE = {"steps", "micro_batch", "compile", "workers", "device", "save_every", "keep", "validate_every"}
FREE |= {"validation_samples"}


@dataclass(frozen=True)
class Given:
    """What the user has said."""

    file: Path | None
    from_file: dict[str, Any]
    flags: dict[str, Any]

    @property
    def values(self) -> dict[str, Any]:
        return self.from_file | self.flags


class Training(Strict):
    steps: int = Field(default=80_000, ge=1)
    batch_size: int = Field(default=512, ge=1)  # over all devices
    micro_batch: int = Field(default=16, ge=1)  # at most, on one device at a time
    rate: float = Field(default=1e-4, ge=0)
    backbone_rate: float = Field(default=1e-5, ge=0)
    frozen_steps: int = Field(default=5000, ge=0)  # in which the backbone waits for the new parts to settle
    warmup_steps: int = Field(default=0, ge=0)
    schedule: Literal["constant", "cosine"] = "constant"
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = Field(default=0.1, ge=0)
    clip: float = Field(default=1, gt=0)
    bf16: bool | None = None  # default: on a GPU that has it
    compile: bool | None = None  # default: on a CUDA device
    data_share: float = Field(default=1, gt=0, le=1)
    seed: int = Field(default=0, ge=0)
    device: str | None = None
    workers: int | None = Field(default=None, ge=0)
    validate_every: int = Field(default=1000, ge=1)
    validation_samples: int = Field(default=256, ge=0)
    save_every: int = Field(default=1000, ge=1)
    keep: int = Field(default=3, ge=1)
