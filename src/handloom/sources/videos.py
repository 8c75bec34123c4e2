"""Finds the videos among the files and folders that a user names."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handloom.sources.corpora.samples import Sample
    from handloom.sources.logs import Log

SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".ogv", ".mxf"),
}
CLUTTER = {".lrv", ".lrf", ".thm"}  # the previews and thumbnails of action cameras
OWN_FOLDER_MARK = ".handloom"


@dataclass(frozen=True, slots=True)
class Source:
    """One input: a video, or one episode of a log."""

    path: Path
    name: str  # relative to the inputs' common folder, so that a shared dataset shows no home directory
    stem: str  # names files about this video; unique among the inputs
    part: str = ""  # which episode, where `path` holds many
    recipe: str = "hands"  # the one that suits its kind
    corpus: str = "videos"
    samples: tuple["Sample", ...] = field(default=(), compare=False)  # what a corpus says of it
    files: tuple[Path, ...] = field(default=(), compare=False)  # all that it is read from
    load: Callable[[], "Log"] | None = field(default=None, compare=False)


def absolute(inputs: Sequence[Path]) -> list[Path]:
    inputs = [Path(os.path.abspath(path.expanduser())) for path in inputs]  # noqa: PTH100 (links keep their names)
    # A shell's `*` hands over the clutter too.
    return [path for path in inputs if not _is_clutter(path)] or inputs


def common_folder(inputs: Sequence[Path]) -> Path | None:
    folders = [path if path.is_dir() else path.parent for path in inputs if path.exists()]
    return Path(os.path.commonpath(folders)) if len({folder.anchor for folder in folders}) == 1 else None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def find_videos(inputs: Sequence[Path]) -> list[Source]:
    """A named path is kept even if it is missing or no video, so that it gets a rejection of its own."""
    inputs = absolute(inputs)
    paths = dict.fromkeys(found for path in inputs for found in (list(walk(path, is_video)) or [path]))
    common = common_folder(inputs)
    names = {path: relative_name(path, common) for path in paths}
    stems = Counter(path.stem.casefold() for path in paths)
    return [
        Source(path, name, path.stem if stems[path.stem.casefold()] == 1 else name.replace("/", "__"))
        for path, name in names.items()
    ]


def relative_name(path: Path, common: Path | None) -> str:
    # Folders that share little more than the root would spell out the way to the user's home.
    if common is None or common not in path.parents or (common in Path.home().parents and Path.home() in path.parents):
        name = "/".join(path.parts[-2:]) if path.is_file() and path.parent != Path.home() else path.name
    else:
        name = path.relative_to(common).as_posix()
    return os.fsencode(name).decode(errors="replace")


def _is_clutter(path: Path) -> bool:
    return path.name.startswith("._") or path.suffix.lower() in CLUTTER


def walk(folder: Path, wanted: Callable[[Path], object], above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The wanted files and folders at any depth. A wanted folder is not entered."""
    if not folder.is_dir() or not os.access(folder, os.R_OK) or folder.resolve() in above:
        return
    for path in sorted(folder.iterdir(), key=natural):
        if path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN"):
            continue
        if path.is_dir() and ((path / OWN_FOLDER_MARK).exists() or (path / "meta/handloom").exists()):
            continue  # our own output
        yield from [path] if wanted(path) else walk(path, wanted, above | {folder.resolve()})


def natural(path: Path) -> list[str]:
    """take2 comes before take10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), path.name.casefold()), path.name]
