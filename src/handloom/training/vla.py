"""The hand VLA's presets, and its job for the trainer."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BeforeValidator

from handloom.judges.loading import public_name
from handloom.loading.handmap import HandMap
from handloom.loading.hands import HandWindow, has_hands
from handloom.loading.mixfile import Mix
from handloom.models.checkpoint import Checkpoint
from handloom.models.vla.backbone import Backbone
from handloom.models.vla.model import Vla, chance
from handloom.models.vla.settings import TINY, VlaSettings
from handloom.models.vla.text import Text
from handloom.progress import Progress, silent
from handloom.training.data import data_facts, mixtures, source_facts
from handloom.training.run import Run
from handloom.training.settings import Given, Training
from handloom.training.trainer import Item, Job, Samples

KIND = "vla"
SHAPE = ("backbone", "depth", "width", "heads", "chunk", "predicts", "noise_shift")  # what weights are tied to
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {"backbone": "HuggingFaceTB/SmolVLM-256M-Instruct", "depth": 6, "width": 384, "heads": 4}
    | {"steps": 20_000, "batch_size": 64, "micro_batch": 8, "frozen_steps": 1000, "backbone_rate": 3e-5},
    "tiny": {
        "backbone": TINY,
        "depth": 2,
        "width": 64,
        "heads": 4,
        "predicts": "actions",
        "draws": 1,
        "guidance": 1,
        "noise_shift": 8,
    }
    | {"steps": 3000, "batch_size": 32, "micro_batch": 32, "frozen_steps": 0, "rate": 2e-3, "backbone_rate": 2e-3}
    | {"warmup_steps": 50, "schedule": "cosine", "weight_decay": 0.01, "validate_every": 500, "save_every": 500},
}
# For a robot's hand. Its fingers have few joints, and a grasp fails sooner by the wrist.
ROBOT_LOSS = {"wrist_weight": 1.6, "finger_weight": 0.4}
FINE_TUNING = {"rate": 1e-5, "backbone_rate": 1e-5, "frozen_steps": 0, "betas": (0.9, 0.95), "draws": 2}
FINE_TUNING_BY_PRESET: dict[str, dict[str, Any]] = {
    "paper": FINE_TUNING | {"steps": 20_000, "batch_size": 256},
    "small": FINE_TUNING | {"steps": 5000, "rate": 3e-5},
    "tiny": {"steps": 500, "rate": 5e-4, "backbone_rate": 5e-4},
}


class Settings(VlaSettings, Training):
    preset: str
    augment: bool = True
    hand: Annotated[str, BeforeValidator(str)] | None = None  # a name or a path


def default_preset(device: torch.device) -> str:
    if device.type == "cuda":
        return "paper" if torch.cuda.get_device_properties(device).total_memory > 70e9 else "small"
    return "tiny" if device.type == "cpu" else "small"


def settle(given: Given, start: Checkpoint | None, usual: str, is_robot: bool) -> Settings:
    """The preset, then what fine-tuning changes, then the checkpoint's shape, then the file, then flags."""
    preset = given.preset(PRESETS, start, usual)
    values = PRESETS[preset] | (ROBOT_LOSS if is_robot else {})
    if start:
        values |= FINE_TUNING_BY_PRESET[preset] | {"causal": start.facts["model"]["causal"]}
    return given.settle(Settings, values, {"preset": preset}, start, SHAPE)


def _prepare(settings: VlaSettings, text: Text, item: Item, rng: np.random.Generator) -> Item:
    return item | chance(settings, rng) | {"tokens": text(item["task"])}


def make_job(data: str, run: Run, init: str | None, given: Given, progress: Progress = silent) -> Job:
    mix, resumed = Mix.open(data), run.latest(KIND)
    start = Checkpoint.open(init, KIND) if init else None
    is_robot = not all(has_hands(each) for each in mix.sources if each.weight)
    usual = resumed.facts["preset"] if resumed else default_preset(run.ranks.device)
    settings = settle(given, start, usual, is_robot)
    mix = mix.thinned(settings.data_share)
    shape = VlaSettings(**settings.model_dump(include=set(VlaSettings.model_fields)))
    window = HandWindow(steps=shape.chunk, hand=HandMap.open(settings.hand or "xhand") if is_robot else None)
    sources = [each for each in mix.sources if each.weight]
    for listing in sources:
        window.sizes(listing)  # so that unfit data is refused before a backbone is fetched
    facts = {
        "kind": KIND,
        "preset": settings.preset,
        "model": shape.model_dump() | {"backbone": public_name(shape.backbone)},
        "training": settings.model_dump(include={*Training.model_fields, "augment"}),
        "data": data_facts(mix) | {"hand": window.hand and window.hand.model_dump()},
    }
    if resumed:
        run.require_same(resumed, facts)
    torch.manual_seed(settings.seed)
    model = (
        Vla.restore(loaded, shape) if (loaded := resumed or start) else Vla(shape, *Backbone.pretrained(shape.backbone))
    )
    return job_for(model, mix, window, settings, facts, resumed, packs=run.ranks.device.type == "cuda")


def job_for(
    model: Vla,
    mix: Mix,
    window: HandWindow,
    settings: Settings,
    facts: dict[str, Any],
    resumed: Checkpoint | None,
    *,
    packs: bool,
) -> Job:
    model.backbone.packs = packs
    window = replace(window, side_px=model.backbone.side_px)
    training, held = mixtures(mix, replace(window, augment=settings.augment), window, settings.seed, resumed)
    sources = source_facts(training, lambda listing: {"is_robot": not has_hands(listing)})
    prepare = partial(_prepare, model.settings, model.text)
    return Job(
        model=model,
        training=settings,
        samples=Samples(training, prepare),
        validation=Samples(held, prepare) if held else None,
        facts=facts | {"sources": sources},
        resumed=resumed,
    )
