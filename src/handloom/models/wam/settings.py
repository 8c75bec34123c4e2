"""The world-action model's shape, loss and sampler. The defaults are the paper's."""

from typing import Literal, Self

from pydantic import Field, model_validator

from handloom.config import Strict

TINY = "tiny"
VALUES = 32  # in a state or an action. Fewer are padded, so that one run can go from robot to robot


class WamSettings(Strict):
    backbone: str = "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
    action_width: int = Field(default=1024, ge=8)
    action_ffn: int = Field(default=4096, ge=8)
    predicts: Literal["velocity", "sample"] = "velocity"
    canvas: tuple[int, int] = (320, 256)
    chunks: int = Field(default=4, ge=1, le=64)  # in a window
    chunk: int = Field(default=48, ge=1, le=256)  # actions
    chunk_latents: int = Field(default=2, ge=1, le=16)
    noise_shift: float = Field(default=5, ge=1)
    action_weight: float = Field(default=1, ge=0)
    text_dropout: float = Field(default=0.1, ge=0, le=1)
    sampling_steps: int = Field(default=16, ge=1, le=1000)
    skipped_steps: tuple[int, ...] = (3, 4, 5, 7, 8, 9, 11, 12)  # they reuse the last velocity
    guidance: float = Field(default=5, ge=0)

    @property
    def frames_a_latent(self) -> int:
        return 1 if self.backbone == TINY else 4

    @property
    def cell_px(self) -> int:
        """The side of what one latent value stands for."""
        return 8 if self.backbone == TINY else 16

    @property
    def chunk_frames(self) -> int:
        return self.chunk_latents * self.frames_a_latent

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if any(side % (2 * self.cell_px) or not 0 < side <= 2048 for side in self.canvas):
            raise ValueError(f"canvas must be a width and a height that divide by {2 * self.cell_px}, up to 2048")
        if self.chunk % self.chunk_frames:
            raise ValueError(f"chunk must divide by {self.chunk_frames}, the number of its frames")
        if 0 in self.skipped_steps:
            raise ValueError("skipped_steps cannot hold 0, as there is no velocity to reuse yet")
        return self
