"""Tells what kind each input is, and streams its episodes."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from handloom.errors import HandloomError
from handloom.sources.corpora import ego4d, posed, tables
from handloom.sources.corpora.rows import lines
from handloom.sources.corpora.samples import Sample
from handloom.sources.importers import agibot, bags, datasets, hdf5, teledata, umi, vitra
from handloom.sources.logs import Take, refused
from handloom.sources.mapping import ArmMapping
from handloom.sources.videos import Source, absolute, common_folder, find_videos, is_video, relative_name, walk

OF_ARMS = ("robot", "umi")


class Importer(NamedTuple):
    claims: Callable[[Path], bool]
    find: Callable[[Path], Iterator[Take]]
    corpus: str = ""  # where its takes name none
    owns_folder: bool = False  # the videos around it are its own


@dataclass(frozen=True)
class Finder:
    recipe: str | None
    mapping: Callable[[Path], ArmMapping]
    videos: Path | None  # for annotations that come without them

    def _importers(self, root: Path | None) -> list[Importer]:
        """`root` is the folder that the user named, if any."""
        of_videos = [
            Importer(ego4d.claims, partial(ego4d.find, videos=self.videos), owns_folder=True),
            Importer(tables.is_panda_shard, tables.find_panda_clips),
            Importer(tables.claims, partial(tables.find, root=self.videos or root), owns_folder=True),
            Importer(posed.is_egodex, posed.find_egodex),
            Importer(posed.is_egosuite, posed.find_egosuite),
            Importer(vitra.claims, partial(vitra.find, videos=self.videos), "vitra", owns_folder=True),
            *[Importer(tables.is_manifest, partial(tables.find, root=self.videos))] * (root is None),
        ]
        logs = {"lerobot": datasets, "agibot": agibot, "umi": umi, "teledata": teledata, "hdf5": hdf5}
        of_robots = [Importer(each.claims, each.find, name) for name, each in logs.items()]
        of_robots.append(Importer(bags.claims, lambda path: bags.find(path, self.mapping(path)), "bags"))
        either = [Importer(posed.is_egoverse, posed.find_egoverse)]
        return either + of_videos * (self.recipe not in OF_ARMS) + of_robots * (self.recipe != "hands")

    def _sorted(self, named: Path) -> tuple[list[tuple[Path, Importer]], list[Path]]:
        """What importers claim in one input, and the plain videos that are left."""
        importers, claimed = self._importers(named if named.is_dir() else None), {}

        def wanted(path: Path) -> bool:
            if importer := None if is_video(path) else next((each for each in importers if each.claims(path)), None):
                claimed[path] = importer
            return is_video(path) or path in claimed

        plain = [path for path in ([named] if wanted(named) else walk(named, wanted)) if path not in claimed]
        if any(importer.claims is tables.is_panda_shard for importer in claimed.values()):  # they are its rows, cut
            claimed = {path: importer for path, importer in claimed.items() if importer.claims is not tables.claims}
        if any(importer.owns_folder for importer in claimed.values()):
            return list(claimed.items()), []
        # Recorders leave videos beside their logs, to look at or to be read with them.
        stems = {"temp_video", *(path.stem for path in claimed)} if claimed else set()
        beside = re.compile(r"_video$|(?<=temp_video)_\d+$")
        return list(claimed.items()), [path for path in plain if beside.sub("", path.stem) not in stems]

    def __call__(self, inputs: Sequence[Path]) -> Iterator[Source]:
        inputs = absolute(inputs)
        found = {named: self._sorted(named) for named in inputs}
        claimed = dict(pair for pairs, _ in found.values() for pair in pairs)
        companions = {path.with_suffix(".mp4") for path in claimed}  # as a shell's `*` names them
        plain = [path for _, paths in found.values() for path in paths if path not in companions]
        others = [named for named, (pairs, paths) in found.items() if not pairs and not paths]
        common = common_folder(absolute([*inputs, self.videos] if self.videos else inputs))
        for path, importer in claimed.items():
            for take in importer.find(path):
                if plain and take.recipe in OF_ARMS and not self.recipe:
                    raise HandloomError(
                        f"{plain[0]}: is a plain video, and {path.name} a robot's log. They belong in two datasets: "
                        "choose one kind with --recipe, or name only its files."
                    )
                yield _source(take, common, importer.corpus)
        if self.recipe in OF_ARMS:
            for path in others + [path for path in plain if path in found]:
                there = ("no_log", "is no log in a format that handloom reads.")
                yield _source(
                    refused(path, "", *(there if path.exists() else ("missing", "does not exist. Check the path."))),
                    common,
                )
            return
        wanted = {*plain, *others}
        for source in find_videos(inputs) if wanted else ():
            if source.path in wanted:
                sample = Sample(video=source.path)
                yield replace(
                    source,
                    recipe="" if claimed else "hands",
                    load=sample.take(source.corpus, "").load,
                    samples=(sample,),
                    files=(source.path,),
                )


def _source(take: Take, common: Path | None, corpus: str = "unknown") -> Source:
    path = Path(os.path.normpath(take.path))
    label = take.part if take.label is None else take.label
    return Source(
        path=path,
        name=relative_name(path, common) + f"#{label}" * bool(label),
        stem=path.stem,
        part=take.part,
        recipe=take.recipe,
        corpus=take.corpus or corpus,
        files=take.files or (path,),
        load=take.load,
        samples=(take.sample,) if take.sample else (),
    )


@dataclass
class Exclusions:
    """A user's list: on each line a file's name with or without its suffix, a source's name, a clip's id or a glob."""

    entries: set[str]
    used: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path | None) -> "Exclusions":
        texts = [line.strip() for line in (lines(path) if path else ()) if not line.lstrip().startswith("#")]
        if path and path.suffix.lower() in (".csv", ".tsv"):
            texts = [re.split(r'[,;\t](?=(?:[^"]*"[^"]*")*[^"]*$)', text)[0].strip() for text in texts]
        return cls({text.strip('"').replace("\\", "/").casefold().removeprefix("./") for text in texts if text})

    def __post_init__(self) -> None:
        self.globs = [entry for entry in self.entries if set(entry) & set("*?")]

    def __contains__(self, source: Source) -> bool:
        parts = source.path.as_posix().casefold().split("/")
        names = {"/".join(parts[start:]) for start in range(len(parts))}
        names |= {source.name.casefold(), source.path.stem.casefold(), source.name.partition("#")[2].casefold()}
        names -= {source.part}  # an episode's bare number would name one in every input
        found = (names & self.entries) | {glob for glob in self.globs if fnmatch.filter(names, glob)}
        self.used |= found
        return bool(found)
