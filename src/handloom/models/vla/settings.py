"""What fixes the VLA's shape, its loss and its sampling. The defaults are the paper's."""

from typing import Literal

from pydantic import Field, model_validator

from handloom.config import Strict

TINY = "tiny"  # a backbone that needs no download


class VlaSettings(Strict):
    backbone: str = "google/paligemma2-3b-mix-224"
    depth: int = Field(default=12, ge=1)
    width: int = Field(default=768, ge=8, multiple_of=2)
    heads: int = Field(default=12, ge=1)
    chunk: int = Field(default=16, ge=1, le=256)
    causal: bool = True
    predicts: Literal["noise", "actions"] = "noise"
    noise_shift: float = Field(default=1, gt=0)  # times as much noise at every level
    draws: int = Field(default=8, ge=1)  # of noise, for each pass of the backbone
    state_dropout: float = Field(default=0.1, ge=0, le=1)
    cognition_dropout: float = Field(default=0.1, ge=0, le=1)
    wrist_weight: float = Field(default=1, ge=0)
    finger_weight: float = Field(default=1, ge=0)
    sampling_steps: int = Field(default=10, ge=1, le=100)
    guidance: float = Field(default=5, ge=0)

    @model_validator(mode="after")
    def _heads_fit(self) -> "VlaSettings":
        if self.width % self.heads:
            raise ValueError("width should be a multiple of heads")
        return self
