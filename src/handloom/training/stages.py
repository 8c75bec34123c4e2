"""The world-action model's presets and stages, and how a stage weighs its sources."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from handloom.config import AnyCase
from handloom.errors import HandloomError
from handloom.lerobot.layout import ACTION
from handloom.loading.canvas import CanvasWindow
from handloom.loading.mixfile import Mix
from handloom.loading.prompts import Prompts
from handloom.models.checkpoint import Checkpoint
from handloom.models.wam.settings import TINY, WamSettings
from handloom.training.settings import Given, Training

TIED = ("action_width", "action_ffn", "predicts", "canvas", "chunk", "chunk_latents")  # what weights depend on
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"rate": 4e-5, "backbone_rate": 4e-5, "frozen_steps": 0, "betas": (0.95, 0.999), "weight_decay": 1e-5}
    | {"seed": 42, "micro_batch": 4, "save_every": 10000},
    "tiny": {"backbone": TINY, "action_width": 48, "action_ffn": 128, "predicts": "sample", "canvas": (96, 64)}
    | {"chunks": 1, "chunk": 8, "chunk_latents": 1, "noise_shift": 10, "action_weight": 300, "text_dropout": 0}
    | {"sampling_steps": 3, "skipped_steps": (), "guidance": 1, "describes": (), "augment": False}
    | {"batch_size": 32, "micro_batch": 32, "rate": 4e-3, "backbone_rate": 4e-3, "frozen_steps": 0}
    | {"betas": (0.9, 0.98), "weight_decay": 0.01, "schedule": "cosine", "save_every": 1000, "keep": 12}
    | {"muon": True, "opening_weight": 8},
}
STAGES: dict[str, dict[str, Any]] = {
    "general": {"caption": "detailed", "steps": 25_000, "batch_size": 256},
    "human": {"caption": "detailed", "steps": 75_000, "batch_size": 512},
    "robot": {"caption": "detailed", "steps": 25_000, "batch_size": 512},
    "task": {"caption": "task", "steps": 20_000, "batch_size": 128, "schedule": "cosine"},
}
TINY_STEPS = {"general": 1500, "human": 1500, "robot": 3000, "task": 8000}
WARMUP_SHARE = 0.05


class Settings(WamSettings, Prompts, Training):
    preset: str
    stage: str
    augment: bool = True
    ego_share: float | None = Field(default=None, ge=0, le=1)  # against UMI
    weights_by: Annotated[Literal["ratio", "duration", "frames"] | None, AnyCase] = None
    opening_weight: int = Field(default=1, ge=1, le=100)
    latents: bool = False
    latents_every: int | None = Field(default=None, ge=1)  # steps. Default: a chunk

    @property
    def model(self) -> WamSettings:
        return WamSettings(**self.model_dump(include=set(WamSettings.model_fields)))

    @property
    def window(self) -> CanvasWindow:
        return CanvasWindow(
            chunks=self.chunks,
            steps=self.chunk,
            stride=self.chunk // self.chunk_frames,
            size=self.canvas,
            prompts=Prompts(caption=self.caption, describes=self.describes),
            opening_weight=self.opening_weight,
            acts=self.stage != "general",
        )


def default_preset(device: torch.device) -> str:
    return "paper" if device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory > 70e9 else "tiny"


def settle(
    given: Given, mix: Mix, start: Checkpoint | None, resumed: Checkpoint | None, device: torch.device
) -> Settings:
    """The stage, then the preset, then the checkpoint's shape, then the file, then flags."""
    has_actions = any(ACTION in each.features for each in mix.sources if each.weight)
    preset = given.preset(PRESETS, start, resumed.facts["preset"] if resumed else default_preset(device))
    usual = resumed.facts["training"]["stage"] if resumed else "task" if has_actions else "general"
    if (stage := given.choice("stage", STAGES, usual)) != "general" and not has_actions:
        raise HandloomError(f"The stage {stage} learns actions, and the data has none. Use --stage general.")
    values = STAGES[stage] | PRESETS[preset] | ({"steps": TINY_STEPS[stage]} if preset == TINY else {})
    # Of the stage's own length, so that a run can be extended.
    values["warmup_steps"] = round(WARMUP_SHARE * values["steps"])
    if isinstance(steps := given.values.get("steps"), int):
        shorter = min(values["warmup_steps"], round(WARMUP_SHARE * steps))
        values["warmup_steps"] = resumed.facts["training"]["warmup_steps"] if resumed else shorter
    return given.settle(Settings, values, {"preset": preset, "stage": stage}, start, TIED)


def weighed(mix: Mix, settings: Settings) -> Mix:
    """A stage has its own rule, but weights that the mixture's file states come first."""
    is_open = len({each.weight for each in mix.sources if each.weight}) == 1 and mix.file.weights_by == "ratio"
    by = settings.weights_by or ("duration" if is_open and settings.stage in ("human", "robot") else None)
    mix = replace(mix, file=mix.file.model_copy(update={"weights_by": by or mix.file.weights_by}))
    kinds = [{"hands": "ego", "ego": "ego", "umi": "umi"}.get(each.recipe or "") for each in mix.sources]
    totals = {
        kind: sum(weight for weight, own in zip(mix.weights("train"), kinds, strict=True) if own == kind)
        for kind in ("ego", "umi")
    }
    share = (
        0.5
        if settings.ego_share is None and is_open and settings.stage == "human" and all(totals.values())
        else settings.ego_share
    )
    if share is None:
        return mix
    shares = {"ego": share, "umi": 1 - share}
    for kind in (kind for kind, total in totals.items() if shares[kind] and not total):
        raise HandloomError(f"ego_share is {share:g}, but no source was curated as {kind}. Add one, or leave it out.")
    scales: dict[str | None, float] = {
        kind: shares[kind] * sum(totals.values()) / (totals[kind] or 1) for kind in totals
    }
    sources = [
        replace(each, weight=each.weight * scales.get(kind, 1)) for each, kind in zip(mix.sources, kinds, strict=True)
    ]
    return replace(mix, sources=sources)
