"""What an importer yields: one episode in the source's own terms."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from handloom.episode import Clip, Span
from handloom.errors import COPY_AGAIN, BadInput
from handloom.sources.mapping import ArmMapping

if TYPE_CHECKING:
    from handloom.sources.corpora.samples import Sample

SOURCE = "source"  # as the author of a caption
MAX_VALUES = 1 << 28  # in one array of one episode


class Hands(NamedTuple):
    """NaN where unknown."""

    world_from_camera: np.ndarray  # time, 4, 4
    joints_world: np.ndarray  # time, 2, 21, 3


@dataclass(frozen=True, kw_only=True)
class Log:
    """Row i of every column belongs to frame i of every clip."""

    fps: float
    clips: Mapping[str, Clip]
    columns: Mapping[str, np.ndarray]  # one row of numbers for each row
    names: Mapping[str, list[str]] = field(default_factory=dict)  # of the values, where the source has them
    mapping: ArmMapping = field(default_factory=ArmMapping)  # what the source states, or a draft of it
    doubts: tuple[str, ...] = ()  # what it leaves open, so that the user must give a mapping
    modality: Mapping[str, Any] | None = None  # given where its state and action are joints that can stay as they are
    sample: Mapping[str, np.ndarray] = field(default_factory=dict)  # from the whole source, to tell units by
    valid: Mapping[str, np.ndarray] = field(default_factory=dict)  # the source's flags by role: one for each arm
    is_calibrated: bool = False  # the head camera's clip has its true lens
    hands: Hands | None = None  # as the head camera saw them
    task: str | None = None
    spans: tuple[Span, ...] = ()  # their ids are given later
    robot: str | None = None
    origin: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        counts = {name: len(each) for name, each in self.columns.items()}
        counts |= {name: len(clip.frames) for name, clip in self.clips.items()}
        if len(set(counts.values())) > 1:
            short, long = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
            raise BadInput("wrong_dimension", f"has {counts[long]} rows of {long}, but {counts[short]} of {short}.")
        if not any(counts.values()):
            raise BadInput("empty", "has no rows.")

    def __len__(self) -> int:
        return len(next(iter([*self.columns.values(), *(clip.frames for clip in self.clips.values())])))


@dataclass(frozen=True)
class Take:
    """An episode that an importer has found. Nothing is read until `load`, which goes to a worker."""

    path: Path
    load: Callable[[], Log]
    recipe: str
    part: str = ""
    files: tuple[Path, ...] = ()  # where they are not just `path`
    corpus: str = ""  # for the inventory; default: the recipe
    label: str | None = None  # tells it from the other takes of its path, where `part` does not
    sample: "Sample | None" = None  # where it is a stretch of a plain video


def refused(path: Path, recipe: str, rule: str, finding: str, part: str = "", corpus: str = "") -> Take:
    return Take(path, partial(_refuse, rule, finding), recipe, part, corpus=corpus)


def _refuse(rule: str, finding: str) -> NoReturn:
    raise BadInput(rule, finding)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """A library's complaint about a file becomes that input's rejection."""
    try:
        yield
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, EOFError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.filename else " ".join(str(error).split())[:120]
        raise BadInput("unreadable", f"is damaged or no {what} ({cause}). {COPY_AGAIN}") from error


def rows_of(array: Any) -> np.ndarray:
    """All of an HDF5 or Zarr array, with one axis for time and one for the rest."""
    if np.prod(array.shape, dtype=float) > MAX_VALUES:
        raise BadInput("too_large", f"has an array of shape {array.shape}, past the limit of {MAX_VALUES:,} values.")
    values = np.asarray(array[...])
    return values.reshape(len(values), values.size // max(len(values), 1))


def words_of(name: str) -> str:
    """A folder's name as a task, for the sources that have no language."""
    return " ".join(name.split(".")[0].replace("_", " ").replace("-", " ").split()) or name
