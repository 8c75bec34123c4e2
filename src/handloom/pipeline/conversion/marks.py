"""A reviewer's marks, as the report saves them and `convert --review` applies them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self
from zlib import crc32

import numpy as np
from pydantic import Field, StringConstraints, ValidationError, model_validator

from handloom.config import AnyCase, Strict, explained
from handloom.episode import runs
from handloom.errors import HandloomError
from handloom.lerobot.hand_tasks import captions_of, hands_task
from handloom.lerobot.read import Reader
from handloom.pipeline.records import Records, Row

FORMAT_VERSION = 1
RULE = AUTHOR = "review"
MIN_PIECE_S = 0.5
MAX_BYTES = 1 << 28


class MarkedSpan(Strict):
    hand: Annotated[Literal["left", "right", "both"], AnyCase]
    start: int = Field(ge=0)
    stop: int = Field(ge=1)
    caption: str = ""  # as it was seen, for people. A later run may have written another

    def is_in(self, row: Row) -> bool:
        return (row.get("hand"), row.get("start_frame"), row.get("end_frame")) == (self.hand, self.start, self.stop)


class Mark(Strict):
    episode: int  # for people. The key finds it, also when its number has changed
    key: str
    span: MarkedSpan | None = None
    bad: bool = False
    caption: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None

    @property
    def subject(self) -> tuple[object, ...]:
        return (self.key, self.span.hand, self.span.start, self.span.stop) if self.span else (self.key,)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.bad or (self.span and self.caption)):
            raise ValueError("a mark needs bad, or a span and a caption")
        return self


class Review(Strict):
    format_version: Literal[1]
    marks: list[Mark]


def episode_keys(reader: Reader, records: Records) -> dict[int, str]:
    """Ours outlast a run that adds inputs. Another tool's episodes are known only by their dataset and number."""
    if records.sources:
        return {
            row["episode_index"]: f"{row['episode_id']}-{row['start_s']:.3f}-{row['length']}" for row in records.sources
        }
    if not reader.entries:
        return {}
    with (reader.root / reader.entries[0].file).open("rb") as file:
        lengths = np.array([entry.length or 0 for entry in reader.entries], "<i8")
        dataset = crc32(file.read(1 << 20), crc32(lengths.tobytes()))
    return {entry.index: f"{dataset:08x}-{entry.index}" for entry in reader.entries}


@dataclass
class Marked:
    """One episode's marks."""

    marks: list[Mark] = field(default_factory=list)
    spans: list[Row] = field(default_factory=list)  # as recorded

    @property
    def is_bad(self) -> bool:
        return any(mark.bad and not mark.span for mark in self.marks)

    @property
    def bad_spans(self) -> list[MarkedSpan]:
        return [mark.span for mark in self.marks if mark.bad and mark.span]

    @property
    def corrections(self) -> list[tuple[MarkedSpan, str]]:
        return [(mark.span, mark.caption) for mark in self.marks if mark.span and mark.caption and not mark.bad]

    def caption_of(self, span: MarkedSpan) -> str | None:
        return next((row["caption"] for row in self.spans if span.is_in(row)), None)

    def pieces(self, start: int, stop: int, fps: float) -> list[tuple[int, int]]:
        """What stays of these rows. Other trainers ignore masks, so a bad span is cut out."""
        if not self.bad_spans:
            return [(start, stop)]
        kept, acts = np.arange(stop) >= start, np.full(stop, not self.spans)
        for span in self.bad_spans:
            kept[span.start : span.stop] = False
        for row in self.spans:
            acts[row["start_frame"] : row["end_frame"]] = True
        return [(a, b) for a, b in runs(kept) if b - a >= MIN_PIECE_S * fps and acts[a:b].any()]

    def recaptioned(self, row: Row) -> Row:
        """The other wordings came from the old caption, and go with it."""
        for span, caption in self.corrections:
            if span.is_in(row):
                return row | {"caption": caption, "author": AUTHOR, "rephrasings": [], "short": None, "detailed": None}
        return row


def corrected(task: str, hand: str, old: str, new: str) -> str:
    """A task that does not quote the caption, as one from `curate --task`, stays."""
    if task == old:
        return new
    if (hands := captions_of(task)) and hand != "both" and hands[hand == "right"] == old:
        return hands_task(hands[0], new) if hand == "right" else hands_task(new, hands[1])
    return task


def read_review(path: Path) -> list[Mark]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MB")
        return Review.model_validate_json(path.read_text("utf-8-sig")).marks
    except ValidationError as error:
        raise explained(error, path, Mark if len(error.errors()[0]["loc"]) > 1 else Review) from None
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise HandloomError(f"{path}: cannot be read ({cause}). Give the file that the report saved.") from error


def find_marked(files: Iterable[Path], readers: Sequence[Reader]) -> list[dict[int, Marked]]:
    """For each dataset, by episode. Where two files mark one thing, the later counts."""
    latest = {mark.subject: (path, mark) for path in files for mark in read_review(path)}
    by_key: dict[str, list[tuple[Path, Mark]]] = defaultdict(list)
    for path, mark in latest.values():
        by_key[mark.key].append((path, mark))
    found: list[dict[int, Marked]] = [{} for _ in readers]
    unmatched = dict(by_key)
    for reader, own in zip(readers if by_key else (), found, strict=False):
        records, lengths = Records.of(reader), {entry.index: entry.length for entry in reader.entries}
        spans = records.spans_by_episode()
        for index, key in episode_keys(reader, records).items():
            for path, mark in by_key.get(key, ()):
                marked = own.setdefault(index, Marked(spans=spans[index]))
                if (span := mark.span) and not (
                    any(map(span.is_in, marked.spans))
                    if marked.spans
                    else span.start < span.stop <= (lengths.get(index) or span.stop)
                ):
                    raise HandloomError(
                        f"{path}: episode {mark.episode} has no span from row {span.start} to {span.stop}. Undo it."
                    )
                marked.marks.append(mark)
            unmatched.pop(key, None)
    for path, mark in (marks[0] for marks in unmatched.values()):
        raise HandloomError(
            f"{path}: marks an episode {mark.episode} that is not in this dataset, or has changed since. "
            "Give the dataset that was reviewed, or remove that mark in its report."
        )
    return found


def rejections(source: Row, kept: Sequence[tuple[int, int]], fps: float) -> list[Row]:
    """For the rows of an episode that no piece holds."""
    gone = np.ones(source["length"], bool)
    for start, stop in kept:
        gone[start:stop] = False
    times_s = source["start_s"] + np.array(runs(gone)) / fps
    said = {"rule": RULE, "finding": "was marked as bad", "masked": False}
    return [source | said | {"start_s": start_s, "end_s": end_s} for start_s, end_s in times_s.tolist()]
