"""What a user asks of `convert`, checked against the datasets."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from handloom.errors import HandloomError
from handloom.files import Place
from handloom.lerobot.layout import VIDEO_PREFIX, short_name
from handloom.lerobot.selection import Numbers, key_of

Names = str | Iterable[str] | None
Renames = str | Mapping[str, str] | Iterable[str] | None
FORMATS = ("v2.1", "v3.0", "vitra")


@dataclass(frozen=True, kw_only=True)
class Request:
    format: str | None = None
    fps: float | None = None
    size: int | str | tuple[int, int] | None = None
    episodes: Numbers = None
    drop_episodes: Numbers = None
    drop_camera: Names = None
    drop_column: Names = None
    rename_camera: Renames = None
    rename_task: Renames = None
    task: str | None = None  # for the rows that have none
    tasks_from: str | None = None  # "rows" or "episodes", where the two disagree
    trim_idle: bool = False
    align_rotations: bool = False
    keep_binary: bool = False
    same_units: bool = False
    review: Place | Iterable[Place] | None = None  # files of marks

    @property
    def review_files(self) -> list[Path]:
        given = [self.review] if isinstance(self.review, str | os.PathLike) else self.review or ()
        return [Path(each).expanduser() for each in given]


def format_name(text: str) -> str:
    plain = text.strip().lower()
    name = {"v3": "v3.0", "v2": "v2.1"}.get(
        f"v{plain.lstrip('v')}", plain if plain == "vitra" else f"v{plain.lstrip('v')}"
    )
    if name not in FORMATS:
        raise HandloomError(f"--format is {text!r}, but it should be {', '.join(FORMATS[:-1])} or {FORMATS[-1]}.")
    return name


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _pairs(given: Renames, known: Collection[str], flag: str) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        return list(given.items())
    pairs = []
    for text in listed(given):
        splits = [(text[: found.start()], text[found.end() :]) for found in re.finditer("=", text)]
        if not splits:
            raise HandloomError(f"{flag}: {text!r} has no '='. Write OLD=NEW.")
        pairs.append(next((pair for pair in splits if pair[0] in known), splits[0]))  # a task may hold a '=' too
    return pairs


def camera_renames(given: Renames, known: Collection[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for old, new in _pairs(given, known, "--rename-camera"):
        old, new = key_of(old, known, "--rename-camera"), new.strip()
        if not re.fullmatch(r"\w[\w.-]*", new):
            raise HandloomError(f"--rename-camera: {new!r} cannot name a camera. Use letters, digits, '_' and '.'.")
        same = [key for key in known if short_name(key) == new]
        renames[old] = new if "." in new else same[0] if len(same) == 1 else VIDEO_PREFIX + new
    return renames


def task_renames(given: Renames, known: Collection[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for old, new in _pairs(given, known, "--rename-task"):
        fitting = [old] if old in known else [text for text in known if text.strip() == old.strip()]
        if not fitting:
            close = get_close_matches(old, known, 3, 0)
            raise HandloomError(f"--rename-task: there is no task {old!r}. The nearest: {', '.join(map(repr, close))}.")
        if not new.strip():
            raise HandloomError(f"--rename-task: the new text for {old!r} is empty. Write OLD=NEW.")
        renames |= dict.fromkeys(fitting, new.strip())
    return renames
