"""A video, or a stretch of one, with what a corpus says of it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from handloom.episode import HEAD, Clip, Flaw, Span
from handloom.errors import BadInput
from handloom.lerobot.paths import stays_inside
from handloom.sources.logs import SOURCE, Log, Take
from handloom.sources.videos import SUFFIXES
from handloom.video.probe import probe

MAX_RATE = 60
OVERRUN_S = 0.5  # annotators' last segment often ends a little after the video
INSTANT_REACH_S = 2.0
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f]")


class Note(NamedTuple):
    """Times are the video's."""

    start_s: float
    end_s: float
    text: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Sample:
    video: Path
    label: str = ""  # tells apart the samples of one video
    start_s: float | None = None
    end_s: float | None = None
    notes: Sequence[Note] = ()
    flaws: Sequence[Flaw] = ()
    stated_s: float | None = None  # how long the corpus says that the video is
    bad: tuple[str, str] | None = None  # rule and finding
    extras: Mapping[str, Any] = field(default_factory=dict)

    def take(self, corpus: str, recipe: str) -> Take:
        part = "" if self.start_s is None and self.end_s is None else f"{self.start_s or 0:.3f}-{self.end_s or 0:.3f}"
        return Take(self.video, partial(_load, self), recipe, part, corpus=corpus, label=self.label, sample=self)


def whole(text: str | None) -> list[Note]:
    return [Note(0, np.inf, words)] if (words := " ".join(_CONTROLS.sub(" ", text or "").split())) else []


def around_instants(instants: Sequence[tuple[float, str]]) -> list[Note]:
    """Each holds until halfway to its neighbours, and no further than an action lasts."""
    texts = dict(sorted(instants))
    times_s = np.array(list(texts))
    middles_s = (times_s[1:] + times_s[:-1]) / 2
    starts_s = np.maximum(times_s - INSTANT_REACH_S, np.append(0, middles_s))
    ends_s = np.minimum(times_s + INSTANT_REACH_S, np.append(middles_s, np.inf))
    return [Note(*each) for each in zip(starts_s.tolist(), ends_s.tolist(), texts.values(), strict=False)]


def spans_of(notes: Sequence[Note], fps: float, rows: int, start_s: float = 0) -> tuple[Span, ...]:
    edges = [np.clip((np.array(note[:2]) - start_s) * fps, 0, rows).round().astype(int).tolist() for note in notes]
    return tuple(
        Span(id="", start=start, stop=stop, hand="both", caption=note.text, author=SOURCE)
        for (start, stop), note in sorted(zip(edges, notes, strict=True))
        if start < stop and note.text
    )


def whole_video(samples: Sequence[Sample]) -> tuple[list[Note], tuple[Flaw, ...]]:
    """What all the samples of one video say of it."""
    notes, flaws = [], [flaw for sample in samples for flaw in sample.flaws]
    for sample in samples:
        start_s, end_s = sample.start_s or 0, sample.end_s or np.inf
        notes += [Note(max(start_s, note.start_s), min(end_s, note.end_s), note.text) for note in sample.notes]
        flaws += [Flaw(start_s, end_s, *sample.bad)] if sample.bad else []
    return notes, tuple(flaws)


def _load(sample: Sample) -> Log:
    if sample.bad:
        raise BadInput(*sample.bad)
    if (sample.label or sample.notes) and not sample.video.exists():
        raise BadInput("missing", "has no video. If the videos lie elsewhere, name their folder with --videos.")
    video = probe(sample.video)
    duration_s, fps = video.duration_s, min(max(1, round(video.fps)), MAX_RATE)
    if sample.stated_s and abs(sample.stated_s - duration_s) > max(1, 0.1 * duration_s):
        raise BadInput("mismatch", f"lasts {duration_s:.1f} s, but is listed with {sample.stated_s:.1f} s.")
    start_s, end_s = sample.start_s or 0.0, duration_s if sample.end_s is None else sample.end_s
    if not 0 <= start_s < min(end_s, duration_s) or end_s > duration_s + OVERRUN_S:
        finding = f"is to be cut from {start_s:.2f} to {end_s:.2f} s, but the video lasts {duration_s:.2f} s."
        raise BadInput("mismatch", finding)
    rows = max(1, round((min(end_s, duration_s) - start_s) * fps))
    origin = {"start_s": start_s, "flaws": tuple(sample.flaws)}
    return Log(
        fps=fps,
        clips={HEAD: Clip.plain(video, video.frames_at(start_s + np.arange(rows) / fps))},
        columns={},
        spans=spans_of(sample.notes, fps, rows, start_s),
        origin=origin | ({"manifest": json.dumps(sample.extras, default=str)} if sample.extras else {}),
    )


class Shelf:
    """Finds a corpus's videos by name."""

    def __init__(self, root: Path, *others: Path) -> None:
        """`root` is searched at any depth. `others` only where the corpus usually keeps its videos."""
        self.root, self.roots = root, [root, *others]

    @cached_property
    def _by_stem(self) -> dict[str, tuple[str, str]]:
        return {
            name.rpartition(".")[0].casefold(): (folder, name)
            for folder, _, names in os.walk(self.root)
            if ".work" not in folder.removeprefix(str(self.root))
            for name in names
            if f".{name.rpartition('.')[2].lower()}" in SUFFIXES
        }

    def find(self, name: str, *usual: str) -> Path:
        """`usual` are folders under a root. A video that is nowhere gets the path at which it was expected."""
        if not stays_inside(name) or "/" in name or not all(map(stays_inside, usual)):
            name, usual = name.replace("/", "_").replace("\\", "_"), ()
        for place in (root / folder / name for root in self.roots for folder in ("", *usual)):
            if place.is_file():
                return place
        found = self._by_stem.get(name.rpartition(".")[0].casefold())
        return Path(*found) if found else self.root / name
