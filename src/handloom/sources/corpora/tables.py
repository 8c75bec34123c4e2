"""Corpora that are a table: OpenVid, Panda-70M, EPIC-KITCHENS, Something-Something v2, and a user's manifest."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from handloom.errors import HandloomError
from handloom.sources.corpora.rows import JSON_SUFFIXES, SPREADSHEETS, TEXT_SUFFIXES, Row, plain, rows, seconds
from handloom.sources.corpora.samples import Sample, Shelf, whole
from handloom.sources.logs import Take, refused
from handloom.sources.videos import natural

_YES = ("1", "true", "yes", "y", "x")


@dataclass(frozen=True, kw_only=True)
class Table:
    """Columns go by their plain names, and the first that a file has counts."""

    corpus: str
    recipe: str
    marks: tuple[str, ...]  # by which its header is known
    video: tuple[str, ...]
    suffix: str = ""
    folders: tuple[str, ...] = ()  # in which its videos usually lie; may hold a column's value
    caption: tuple[str, ...] = ("caption",)
    start: tuple[str, ...] = ()
    end: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    duration: tuple[str, ...] = ()
    needs_caption: bool = True

    def fits(self, names: list[str]) -> bool:
        return set(self.marks) <= set(names) and bool(set(self.video) & set(names))


PANDA = Table(
    corpus="panda70m",
    recipe="general",
    marks=("url", "timestamp", "matchingscore"),
    video=("videoid",),
    suffix=".mp4",
    start=("start",),
    end=("end",),
    label=("clip",),
)
SSV2 = Table(
    corpus="ssv2",
    recipe="ego",
    marks=("template",),
    video=("id",),
    suffix=".webm",
    folders=("20bn-something-something-v2", "videos"),
    caption=("label",),
)
CORPORA = (
    Table(
        corpus="openvid",
        recipe="general",
        marks=("aestheticscore", "motionscore"),
        video=("video",),
        folders=("video", "videos"),
        duration=("seconds",),
    ),
    PANDA,
    Table(
        corpus="epic",
        recipe="ego",
        marks=("narrationid", "starttimestamp"),
        video=("videoid",),
        suffix=".MP4",
        folders=("{participantid}/videos", "EPIC-KITCHENS/{participantid}/videos"),
        caption=("narration",),
        start=("starttimestamp",),  # never the frame numbers, which run at 60 a second whatever the video's rate
        end=("stoptimestamp",),
        label=("narrationid",),
    ),
    SSV2,
)
MANIFEST = Table(
    corpus="manifest",
    recipe="general",
    marks=(),
    video=("path", "videopath", "filepath", "video", "file", "filename", "videofile"),
    caption=("caption", "text", "description", "task", "instruction", "narration", "label"),
    start=("start", "starts", "startsec", "startseconds", "starttime"),
    end=("end", "ends", "endsec", "endseconds", "endtime", "stop"),
    duration=("duration", "durations", "seconds"),
    needs_caption=False,
)


def _table_of(path: Path) -> Table | None:
    if path.suffix.lower() not in (".csv", ".json") or not path.is_file():
        return None
    if path.name == "test.json" and path.with_name("labels.json").is_file():  # its rows hold only an id
        return replace(SSV2, marks=())
    with path.open("rb") as file:
        start = plain(file.read(2000).decode(errors="ignore"))
    return next((table for table in CORPORA if all(mark in start for mark in table.marks + table.video)), None)


def claims(path: Path) -> bool:
    return _table_of(path) is not None and not is_panda_shard(path.parent)


def is_manifest(path: Path) -> bool:
    """Only a file that the user names, as a folder of footage may hold any table."""
    return path.suffix.lower() in (*TEXT_SUFFIXES, *JSON_SUFFIXES, *SPREADSHEETS) and path.is_file()


def find(path: Path, root: Path | None) -> Iterator[Take]:
    """`root` holds the videos. Without it they are near the table."""
    if path.suffix.lower() in SPREADSHEETS:
        raise HandloomError(f"{path}: is a spreadsheet. Save it as CSV.")
    table, shelf = _table_of(path) or MANIFEST, Shelf(root) if root else Shelf(*path.parents[:3])
    keys: dict[str, str] = {}
    try:
        for number, row in rows(path, table.fits):
            keys |= {name: plain(name) for name in row.keys() - keys.keys()}
            try:
                for own in _clips(row) if table is PANDA else [row]:
                    yield _sample(table, own, keys, number, shelf).take(table.corpus, table.recipe)
            except (ValueError, SyntaxError, TypeError) as error:
                if table is MANIFEST:
                    raise HandloomError(f"{path}: line {number}: {error}. Write seconds as 12.5 or 0:12.5.") from error
                yield refused(path, table.recipe, "bad_row", f"cannot be read ({error}).", str(number), table.corpus)
    except LookupError as error:
        wanted = f"a column named {' or '.join(table.video[:4])}"
        raise HandloomError(f"{path}: needs a header with {wanted}, but starts with: {error}") from error


def _clips(row: Row) -> Iterator[Row]:
    """Panda-70M has a row for each video, with Python's lists in its cells."""
    lists = {name: ast.literal_eval(cell) for name, cell in row.items() if cell.startswith("[")}
    for number, cells in enumerate(zip(*lists.values(), strict=True)):
        own = row | dict(zip(lists, cells, strict=True))
        yield own | dict(zip(("start", "end"), own.pop("timestamp"), strict=True)) | {"clip": number}


def _flag(row: Row) -> tuple[str, str] | None:
    if (verdict := row.get("desirablefiltering") or "desirable") != "desirable":
        return "flagged", f"is flagged {verdict} by its source."
    if str(row.get("exclude", "")).lower() in _YES:
        return "excluded", "is marked in the manifest's column exclude."
    return None


def _sample(table: Table, row: Row, keys: dict[str, str], number: int, shelf: Shelf) -> Sample:
    cells = {keys.get(name, name): value for name, value in row.items()}
    wanted = (table.video, table.caption, table.start, table.end, table.label, table.duration)
    used = [next((name for name in names if name in cells), None) for names in wanted]
    name, caption, start, end, label, duration = (cells.get(each or "") for each in used)
    name, caption, bad = str(name or "").strip(), None if caption is None else str(caption), _flag(cells)
    if table is MANIFEST:  # the user's own, so it may point anywhere
        video = shelf.root / Path(name.replace("\\", "/") or f"line {number}").expanduser()
    else:
        video = shelf.find(name + table.suffix, *(folder.format_map(cells) for folder in table.folders))
    if table.needs_caption and caption is not None and not caption.strip():
        bad = bad or ("no_caption", "has an empty caption.")
    return Sample(
        video=video,
        label=str(label) if label is not None else f"line{number}" * (table is MANIFEST),
        start_s=seconds(start),
        end_s=seconds(end),
        notes=whole(caption),
        stated_s=None if seconds(end) and table is MANIFEST else seconds(duration),
        bad=bad,
        extras={name: value for name, value in row.items() if keys.get(name, name) not in used and value != ""},
    )


def is_panda_shard(folder: Path) -> bool:
    """What Panda-70M's downloader leaves: clips that are cut already, each with its record."""
    record = next(folder.glob("[0-9]*_[0-9]*.json"), None) if folder.name.isdecimal() else None
    return bool(record and b'"status"' in record.read_bytes())


def find_panda_clips(folder: Path) -> Iterator[Take]:
    for path in sorted(folder.glob("[0-9]*_[0-9]*.json"), key=natural):
        try:
            record: dict[str, Any] = dict(json.loads(path.read_bytes()))
            text = path.with_suffix(".txt")
            caption = text.read_text("utf-8") if text.is_file() else str(record.get("caption") or "")
        except (ValueError, TypeError) as error:
            yield refused(path, PANDA.recipe, "bad_row", f"cannot be read ({error}).", corpus=PANDA.corpus)
            continue
        bad = _flag({plain(name): value for name, value in record.items()})
        if (status := record.get("status")) != "success":
            bad = "flagged", f"has the status {status}."
        extras: Row = {name: record[name] for name in ("url", "clips", "matching_score") if name in record}
        bad = bad or (None if caption.strip() else ("no_caption", "has an empty caption."))
        yield Sample(video=path.with_suffix(".mp4"), notes=whole(caption), bad=bad, extras=extras).take(
            PANDA.corpus, PANDA.recipe
        )
