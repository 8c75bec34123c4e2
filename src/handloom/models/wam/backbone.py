"""What a backbone's name stands for: a video stream to start from, and the frozen encoders around it."""

from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from handloom.models.checkpoint import Checkpoint
from handloom.models.wam import tiny, wan
from handloom.models.wam.settings import TINY, WamSettings
from handloom.models.wam.video import VideoStream

NOTE = "backbone.txt"  # in a run. A checkpoint is for sharing, so it names no folder


class Encoders(Protocol):
    def encode(self, video: Tensor, carried: list[Any]) -> Tensor:
        """From uint8 (batch, frame, 3, y, x) to latents (batch, frame, channel, y, x)."""

    def decode(self, latents: Tensor) -> Tensor:
        """To pictures that run from -1 to 1."""

    def read(self, prompts: list[str]) -> list[Tensor]:
        """Each as (token, channel)."""


def encoders(name: str, device: torch.device) -> Encoders:
    return tiny.TinyEncoders(device) if name == TINY else wan.WanEncoders(name, device)


def video_stream(settings: WamSettings) -> VideoStream:
    return tiny.video_stream(settings) if settings.backbone == TINY else wan.video_stream(settings.backbone)


def backbone_of(checkpoint: Checkpoint) -> str:
    note = checkpoint.path.with_name(NOTE)
    return note.read_text("utf-8-sig").strip() if note.exists() else str(checkpoint.facts["model"]["backbone"])


def note_backbone(run: Path, name: str) -> None:
    if (folder := Path(name).expanduser()).is_dir() and name != TINY:
        (run / NOTE).write_text(f"{folder.resolve()}\n", "utf-8")


def padded(texts: list[Tensor]) -> dict[str, Tensor]:
    lengths = torch.tensor([len(each) for each in texts], device=texts[0].device)
    return {"tokens": torch.nn.utils.rnn.pad_sequence(texts, batch_first=True), "lengths": lengths}
