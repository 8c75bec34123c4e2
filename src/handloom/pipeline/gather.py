"""The inputs of a run, and the recipe that suits them."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from handloom.errors import HandloomError
from handloom.lerobot.paths import hub_id, locate
from handloom.pipeline.inputs import Inputs, paths_of
from handloom.pipeline.settings import Settings
from handloom.sources.find import OF_ARMS, Finder
from handloom.sources.mapping import ArmMapping
from handloom.sources.videos import Source


@dataclass(frozen=True)
class Gathered:
    sources: list[Source]
    found: int  # of which `sources` may be a sample
    settings: Settings  # with the recipe filled in


def stream_sources(inputs: Inputs, settings: Settings) -> Iterator[Source]:
    paths = paths_of(inputs)
    # `videos/take.mp4` looks like a Hub id too, so a plain id counts only where robots' logs are expected.
    ids = {
        path: found[0] for path in paths if (found := hub_id(path)) and (":" in str(path) or settings.recipe in OF_ARMS)
    }
    places = {locate(path) if path in ids else path: ids.get(path) for path in paths}

    def mapping(path: Path) -> ArmMapping:
        return settings.for_input(Source(path, "", "")).arms

    for source in Finder(settings.recipe, mapping, settings.videos)(list(places)):
        yield replace(source, name=f"{name}#{source.part}") if (name := places.get(source.path)) else source


def _whole_videos(sources: Iterable[Source]) -> Iterator[Source]:
    """Hands are tracked through a whole video once, whatever stretches of it a corpus lists."""
    by_path: dict[Path, list[Source]] = {}
    for source in sources:
        if source.samples:
            by_path.setdefault(source.path, []).append(source)
        else:
            yield source
    for first, *others in by_path.values():
        samples = tuple(sample for source in (first, *others) for sample in source.samples)
        name = first.name.removesuffix(f"#{first.samples[0].label}")
        yield replace(
            first, name=name, part="", samples=samples, load=first.load if all(each.bad for each in samples) else None
        )


def _sample(sources: Iterable[Source], size: int | None) -> tuple[list[Source], int]:
    """The same ones each time, in their own order, and how many there were."""
    if size is None:
        return (found := list(dict.fromkeys(sources))), len(found)
    rng, count = random.Random(0), 0
    kept: list[tuple[int, Source]] = []
    for count, source in enumerate(sources, 1):
        place = len(kept) if len(kept) < size else rng.randrange(count)
        kept[place : place + 1] = [(count, source)] * (place < size)
    return [source for _, source in sorted(kept, key=lambda pair: pair[0])], count


def gather(inputs: Inputs, settings: Settings) -> Gathered:
    kinds: dict[str, Source] = {}

    def noted(sources: Iterable[Source]) -> Iterator[Source]:
        for source in sources:
            kinds.setdefault(source.recipe, source)
            yield source

    streamed = noted(stream_sources(inputs, settings))
    sources, found = _sample(_whole_videos(streamed) if settings.recipe == "hands" else streamed, settings.sample)
    kinds.pop("", None)
    if not sources:
        raise HandloomError(f"{paths_of(inputs)[0]}: holds no episodes. Check the path.")
    if len(kinds) > 1 and not settings.recipe:
        described = " and ".join(f"{source.name} is for the recipe {kind}" for kind, source in kinds.items())
        raise HandloomError(f"{described}. They belong in two datasets, unless --recipe names one for both.")
    recipe: str = settings.recipe or next(iter(kinds), "robot")
    if recipe == "hands" and not settings.recipe:
        sources = list(_whole_videos(sources))
    if not settings.sample:
        settings.check_patterns(sources)
    return Gathered(sources, found, settings.model_copy(update={"recipe": recipe}))
