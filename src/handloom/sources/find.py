"""Tells what kind each input is, and lists its episodes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from handloom.errors import HandloomError
from handloom.sources.importers import agibot, bags, datasets, hdf5, umi, vitra
from handloom.sources.logs import Take, refused
from handloom.sources.mapping import ArmMapping
from handloom.sources.videos import Source, absolute, common_folder, find_videos, is_video, relative_name, walk

Importer = tuple[Callable[[Path], bool], Callable[[Path], Iterator[Take]]]


def _importers(recipe: str | None, mapping: Callable[[Path], ArmMapping], videos: Path | None) -> list[Importer]:
    of_hands: list[Importer] = [(vitra.claims, partial(vitra.find, videos=videos))]
    of_robots: list[Importer] = [(each.claims, each.find) for each in (datasets, agibot, umi, hdf5)]
    of_robots.append((bags.claims, lambda path: bags.find(path, mapping(path))))
    return of_hands * (recipe in (None, "hands")) + of_robots * (recipe != "hands")


def find_inputs(
    inputs: Sequence[Path], recipe: str | None, mapping: Callable[[Path], ArmMapping], videos: Path | None
) -> list[Source]:
    """Either logs or plain videos."""
    inputs, importers = absolute(inputs), _importers(recipe, mapping, videos)

    def importer(path: Path) -> Callable[[Path], Iterator[Take]] | None:
        return None if is_video(path) else next((find for claims, find in importers if claims(path)), None)

    takes: list[Take] = []
    plain: list[Path] = []
    others: list[Path] = []
    for named in inputs:
        found = (
            [named] if importer(named) or is_video(named) else list(walk(named, lambda p: is_video(p) or importer(p)))
        )
        others += [] if found else [named]
        plain += [path for path in found if is_video(path)]
        takes += [take for path in found if (find := importer(path)) for take in find(path)]
    if not takes and recipe not in ("robot", "umi"):
        return find_videos(inputs)
    # Recorders leave videos beside their logs, to look at or to be read with them.
    stems, used = (
        tuple({take.path.stem for take in takes} | {"temp_video"}),
        {file for take in takes for file in take.files},
    )
    plain = [path for path in plain if path not in used and not path.stem.startswith(stems)]
    if plain and takes and recipe not in ("robot", "umi") and takes[0].recipe != "hands":
        raise HandloomError(
            f"{plain[0]}: is a plain video, and {takes[0].path.name} a robot's log. They belong in two datasets: "
            "choose one kind with --recipe, or name only its files."
        )
    for path in others + [path for path in plain if path in inputs]:
        rule, finding = (
            ("no_log", "is no log in a format that handloom reads.")
            if path.exists()
            else ("missing", "does not exist. Check the path.")
        )
        takes.append(refused(path, "", rule, finding))
    common = common_folder(inputs)
    sources = (
        Source(
            take.path,
            relative_name(take.path, common) + f"#{take.part}" * bool(take.part),
            take.path.stem,
            take.part,
            take.recipe,
            take.files or (take.path,),
            take.load,
        )
        for take in takes
    )
    return list(dict.fromkeys(sources))
