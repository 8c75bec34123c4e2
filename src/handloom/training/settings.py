"""How any model is trained."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from handloom.config import Strict, explained, read_toml
from handloom.errors import HandloomError
from handloom.models.checkpoint import Checkpoint

# A run may resume with other values of these: they leave what has been learnt as it would have been.
FREE = {"steps", "micro_batch", "compile", "workers", "device", "save_every", "keep", "validate_every"}
FREE |= {"validation_samples"}
Table = TypeVar("Table", bound=Strict)


@dataclass(frozen=True)
class Given:
    """What the user has said."""

    file: Path | None
    from_file: dict[str, Any]
    flags: dict[str, Any]

    @property
    def values(self) -> dict[str, Any]:
        return self.from_file | self.flags

    @classmethod
    def read(cls, config: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> Self:
        file = Path(config).expanduser() if config else None
        return cls(
            file, read_toml(file) if file else {}, {name: each for name, each in flags.items() if each is not None}
        )

    def choice(self, name: str, choices: Collection[str], usual: str) -> str:
        if (chosen := str(self.values.get(name) or usual).strip().lower()) not in choices:
            raise HandloomError(f"--{name} is {chosen!r}, but it should be {', '.join(choices)}.")
        return chosen

    def preset(self, presets: Collection[str], start: Checkpoint | None, usual: str) -> str:
        preset = self.choice("preset", presets, start.facts["preset"] if start else usual)
        if start and preset != start.facts["preset"]:
            raise HandloomError(f"{start.path.parent}: is of the preset {start.facts['preset']}. Leave out --preset.")
        return preset

    def settle(
        self,
        table: type[Table],
        defaults: dict[str, Any],
        chosen: dict[str, str],
        start: Checkpoint | None,
        tied: Collection[str],
    ) -> Table:
        """`tied` are the settings that the weights of `start` depend on."""
        kept = {name: start.facts["model"][name] for name in tied} if start else {}
        try:
            settings = table.model_validate(defaults | kept | self.values | chosen)
        except ValidationError as error:
            is_flag = bool(self.flags.keys() & set(error.errors()[0]["loc"]))
            raise explained(error, None if is_flag else self.file, table) from None
        for name, value in settings.model_dump(mode="json", include=set(kept)).items():
            if start and value != kept[name]:
                raise HandloomError(f"{start.path.parent}: has {name} = {kept[name]}, which cannot change.")
        return settings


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
    muon: bool = False
    clip: float = Field(default=1, gt=0)
    bf16: bool | None = None  # default: on a GPU that has it
    half_weights: bool | None = None  # default: where the optimiser would not fit otherwise
    compile: bool | None = None  # default: on a CUDA device
    data_share: float = Field(default=1, gt=0, le=1)
    seed: int = Field(default=0, ge=0)
    device: str | None = None
    workers: int | None = Field(default=None, ge=0)
    validate_every: int = Field(default=1000, ge=1)
    validation_samples: int = Field(default=256, ge=0)
    save_every: int = Field(default=1000, ge=1)
    keep: int = Field(default=3, ge=1)

    @model_validator(mode="after")
    def _one_optimiser(self) -> Self:
        if self.muon and self.half_weights:
            raise ValueError("muon and half_weights are two optimisers. Set one of them to false")
        return self
