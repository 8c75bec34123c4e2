"""The world-action model's job for the trainer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from handloom.errors import HandloomError
from handloom.judges.loading import public_name
from handloom.lerobot.layout import ACTION, STATE, element_names
from handloom.loading.latents import LatentWindow
from handloom.loading.mixfile import Listing, Mix
from handloom.loading.prompts import facts_of
from handloom.models.checkpoint import Checkpoint
from handloom.models.wam import backbone
from handloom.models.wam.model import Wam, chance
from handloom.models.wam.settings import VALUES, WamSettings
from handloom.progress import Progress, silent
from handloom.training import encoding, stages
from handloom.training.data import data_facts, mixtures, source_facts
from handloom.training.ranks import Ranks
from handloom.training.run import Run
from handloom.training.settings import Given
from handloom.training.stages import Settings
from handloom.training.trainer import Item, Job, Samples

KIND = "wam"
MOTION = ("state", "state_mask", "action", "action_mask")
BYTES_A_WEIGHT, MEMORY_SHARE = 16, 0.6  # with its gradient and moments; activations need the rest


@dataclass(frozen=True)
class Prepare:
    settings: WamSettings
    channels: int
    acts: bool
    cache: LatentWindow | None

    def __call__(self, item: Item, rng: np.random.Generator) -> Item:
        motion = {name: item.pop(name) for name in MOTION}
        if self.acts:
            item |= {name: functional.pad(each, (0, VALUES - each.shape[-1])) for name, each in motion.items()}
        item["prompt"] *= rng.random() >= self.settings.text_dropout
        if self.cache:
            item["tokens"] = self.cache.read_text(item["prompt"])
        return item | chance(self.settings, self.channels, rng)


@dataclass(frozen=True)
class Finish:
    encoders: backbone.Encoders
    is_mixed: bool  # some sources are video alone

    def __call__(self, batch: Item) -> Item:
        if "video" in batch:
            batch["latents"] = self.encoders.encode(batch.pop("video"), [])
            batch |= backbone.padded(self.encoders.read(batch["prompt"]))
        if self.is_mixed:
            acts = batch["action_mask"].flatten(1).any(1)
            acts[0] |= ~acts.any()  # ranks share the action stream's weights, so none may leave it out
            batch["acts"] = acts.nonzero()[:, 0]
        return batch


def describe(listing: Listing) -> dict[str, Any]:
    names = {
        role: element_names(listing.features.get(name, {})) for role, name in (("state", STATE), ("action", ACTION))
    }
    return facts_of(listing) | {"cameras": listing.views, "relative": listing.relative, "names": names}


def _require_fit(mix: Mix, settings: Settings) -> None:
    """Before a backbone is fetched."""
    for listing in (each for each in mix.sources if each.weight):
        settings.window.sizes(listing)
        for name in {STATE, ACTION} & listing.features.keys() if settings.window.acts else ():
            if (count := int(np.prod(listing.features[name]["shape"]))) > VALUES:
                raise HandloomError(
                    f"{listing.root}: {name} has {count} values, and the model takes {VALUES}. "
                    "Choose some with `handloom curate --mapping`, or use --stage general."
                )


def _crowds(model: Wam, ranks: Ranks) -> bool:
    needed = BYTES_A_WEIGHT * sum(each.numel() for each in model.parameters()) / ranks.count
    return (
        ranks.device.type == "cuda"
        and needed > MEMORY_SHARE * torch.cuda.get_device_properties(ranks.device).total_memory
    )


def make_job(data: str, run: Run, init: str | None, given: Given, progress: Progress = silent) -> Job:
    mix, resumed = Mix.open(data), run.latest(KIND)
    start = Checkpoint.open(init, KIND) if init else None
    settings = stages.settle(given, mix, start, resumed, run.ranks.device)
    if (loaded := resumed or start) and "backbone" not in given.values:
        settings = settings.model_copy(update={"backbone": backbone.backbone_of(loaded)})
    mix = stages.weighed(mix.thinned(settings.data_share), settings)
    _require_fit(mix, settings)
    if settings.latents:
        encoding.fill(mix, settings, run.ranks, progress)
    torch.manual_seed(settings.seed)
    model = (
        Wam.restore(loaded, settings.model) if loaded else Wam(settings.model, backbone.video_stream(settings.model))
    )
    if settings.half_weights is None:
        halves = (
            resumed.facts["training"]["half_weights"] if resumed else not settings.muon and _crowds(model, run.ranks)
        )
        settings = settings.model_copy(update={"half_weights": halves})
    job = job_for(model.float(), mix, settings, resumed, run.ranks.device)
    earlier = start.facts["pretraining_steps"] + start.facts["step"] if start else 0
    job = replace(
        job, facts={**job.facts, "pretraining_steps": resumed.facts["pretraining_steps"] if resumed else earlier}
    )
    if resumed:
        run.require_same(resumed, job.facts)
    if run.ranks.rank == 0:
        backbone.note_backbone(run.folder, settings.backbone)
    return job


def job_for(model: Wam, mix: Mix, settings: Settings, resumed: Checkpoint | None, device: torch.device) -> Job:
    cache = encoding.latent_window(settings) if settings.latents else None
    window, augments = cache or settings.window, settings.augment and not cache
    facts: dict[str, Any] = {
        "kind": KIND,
        "preset": settings.preset,
        "model": settings.model.model_dump() | {"backbone": public_name(settings.backbone)},
        "training": settings.model_dump(exclude={*WamSettings.model_fields, "preset"}) | {"augment": augments},
        "data": data_facts(mix),
    }
    same_data = resumed if resumed and resumed.facts["data"] == facts["data"] else None
    training, held = mixtures(mix, replace(window, augment=augments), window, settings.seed, same_data)
    acting = [bool(len(own["action"].centre)) for own in training.normalisers]
    prepare = Prepare(model.settings, model.video.shape.in_channels, any(acting), cache)
    return Job(
        model=model,
        training=settings,
        samples=Samples(training, prepare),
        validation=Samples(held, prepare) if held else None,
        facts=facts | {"sources": source_facts(training, describe)},
        resumed=resumed,
        finish=Finish(backbone.encoders(settings.backbone, device), any(acting) and not all(acting)),
    )
