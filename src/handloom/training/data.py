"""A job's two streams of windows, and what its checkpoints record of them."""

from collections.abc import Callable
from typing import Any

from handloom.loading.mixfile import Listing, Mix
from handloom.loading.mixture import Mixture
from handloom.loading.source import Window
from handloom.models.checkpoint import Checkpoint


def data_facts(mix: Mix) -> dict[str, Any]:
    """What must stay the same for a run to resume."""
    sources = [[each.name, each.weight, each.frames("train")] for each in mix.sources if each.weight]
    return {"fps": mix.fps, "weights_by": mix.file.weights_by, "order": mix.file.seed, "sources": sources}


def mixtures(
    mix: Mix, window: Window, held_window: Window, seed: int, resumed: Checkpoint | None
) -> tuple[Mixture, Mixture | None]:
    """For training, and for validation if anything is held out."""
    stored = [each["statistics"] for each in resumed.facts["sources"]] if resumed else None
    training = Mixture(mix, window, seed=mix.file.seed + seed, statistics=stored)
    if not any(mix.weights("validation")):
        return training, None
    return training, Mixture(mix, held_window, split="validation", seed=training.seed, statistics=training.statistics)


def source_facts(mixture: Mixture, more: Callable[[Listing], dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"name": source.listing.name, "share": share, "statistics": own} | more(source.listing)
        for source, share, own in zip(mixture.sources, mixture.shares, mixture.statistics, strict=True)
    ]
