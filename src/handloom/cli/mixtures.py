"""The results of `mix` and `cache`."""

from typing import TYPE_CHECKING

from handloom.cli.words import count, printable
from handloom.lerobot.layout import ACTION, short_name

if TYPE_CHECKING:
    from handloom.loading.mixfile import Mix
    from handloom.pipeline.cache import Cached


def print_mix(mix: "Mix") -> None:
    weights, width = mix.weights("train"), max(6, *(len(each.name) for each in mix.sources))
    print(f"{'Source':{width}}{'hours':>12}{'held out':>12}{'fps':>7}{'share':>8}  {'actions':10}views")
    for each, weight in zip(mix.sources, weights, strict=True):
        hours = "".join(
            f"{frames / each.fps / 3600:12,.4f}" for frames in (each.lengths.sum(), each.frames("validation"))
        )
        actions = "none" if ACTION not in each.features else "relative" if each.relative else "absolute"
        views = ", ".join(dict.fromkeys(f"{view}={short_name(key)}" for view, key in each.views.items())) or "none"
        print(printable(f"{each.name:{width}}{hours}{each.fps:7g}{weight / sum(weights):8.1%}  {actions:10}{views}"))
    print(f"Weights go by {mix.file.weights_by}, and windows step at {mix.fps:g} fps.")


def print_cached(cached: "list[Cached]") -> None:
    for each in cached:
        amount = f"{count(each.frames, 'frame')} at {each.size[0]}x{each.size[1]}, {each.bytes / 1e6:,.1f} MB"
        print(printable(f"{each.source}, {short_name(each.camera)}: {amount}"))
    print(printable(f"A loader that asks for these sizes finds them in {cached[0].folder.parents[1]}"))
