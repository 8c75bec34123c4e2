"""Carries over the metadata and files that are no part of the format. What refers to episodes follows them."""

import filecmp
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handloom.files import write_json, write_lines
from handloom.geometry.rates import resampled_rows
from handloom.lerobot.layout import FORMAT_FILES
from handloom.lerobot.paths import files_in, leads_outside
from handloom.lerobot.places import top_folder
from handloom.pipeline.conversion.marks import rejections
from handloom.pipeline.conversion.parts import Part, Piece
from handloom.pipeline.inspection.structure import splits
from handloom.pipeline.records import Records

SUBTASKS, SPANS, REJECTIONS = (f"meta/{name}.parquet" for name in ("subtasks", "handloom/spans", "handloom/rejections"))
_STANDARD = {"codebase_version", "fps", "features", "splits", "chunks_size", "data_path", "video_path"}
_STANDARD |= {f"total_{noun}" for noun in ("episodes", "frames", "tasks", "videos", "chunks")}
_STANDARD |= {"data_files_size_in_mb", "video_files_size_in_mb"}
_RANGES = [(f"start_{noun}", f"end_{noun}") for noun in ("frame", "frame_index")]
_EPISODE_NAME = re.compile(r"(?<=episode_)\d{6}(?!\d)")


def shifted(content: Any, start: int, stop: int, step: float) -> Any:
    """With its ranges of frames counted from `start`, in steps. None for a range that lies outside."""
    if isinstance(content, list):
        return [new for old in content if (new := shifted(old, start, stop, step)) is not None or old is None]
    if not isinstance(content, dict):
        return content
    content = {key: shifted(value, start, stop, step) for key, value in content.items()}
    for keys in _RANGES:
        if all(isinstance(content.get(key), int) for key in keys):
            edges = [content[key] - start for key in keys]
            first, last = resampled_rows(stop - start, step).searchsorted(edges).tolist()
            if first == last and content[keys[0]] < content[keys[1]]:
                return None
            content |= dict(zip(keys, (first, last), strict=True))
    return content


def _is_cut(part: Part, piece: Piece) -> bool:
    return (piece.start, piece.stop) != (0, part.scan.lengths[piece.old]) or part.fit.step != 1


def _following(part: Part, piece: Piece, content: Any) -> Any:
    return shifted(content, piece.start, piece.stop, part.fit.step) if _is_cut(part, piece) else content


def _unmoved(part: Part) -> bool:
    same = all(piece.new == piece.old and not _is_cut(part, piece) for piece in part.pieces)
    return same and not (part.fit.sizes or part.marked) and len(part.written) == len(part.reader.listed)


class Annexes:
    def __init__(self, parts: list[Part], root: Path) -> None:
        self.parts, self.root = parts, root
        self.changes: list[str] = []

    def _aside(self, part: Part, name: str) -> Path:
        """For what an earlier input has as well."""
        aside = f"meta/merged/{self.parts.index(part)}/{name.removeprefix('meta/')}"
        self.changes.append(f"{part.name}: what differs from the first input's {name} is kept as {aside}")
        return self.root / aside

    def info(self) -> dict[str, Any]:
        info: dict[str, Any] = {}
        for part in self.parts:
            numbers, others = {str(entry.index) for entry in part.reader.listed}, {}
            for key, value in part.reader.info.items():
                if key in _STANDARD:
                    continue
                if isinstance(value, dict) and value.keys() == numbers and isinstance(info.get(key, {}), dict):
                    moved = {str(each.new): _following(part, each, value[str(each.old)]) for each in part.pieces}
                    info[key] = info.get(key, {}) | moved
                elif info.setdefault(key, value) != value:
                    others[key] = value
            if others:
                write_json(self._aside(part, "meta/info.json"), others)
        return info | {"splits": self._splits()}

    def _splits(self) -> dict[str, str]:
        members = defaultdict(list)
        for part in self.parts:
            stated = splits(part.reader) or {}
            for old, new, *_ in part.pieces:
                for name in [name for name, numbers in stated.items() if old in numbers] or ["train"]:
                    members[name].append(new)
        if all(numbers[-1] - numbers[0] + 1 == len(numbers) for numbers in members.values()):
            return {name: f"{numbers[0]}:{numbers[-1] + 1}" for name, numbers in members.items()}
        write_json(self.root / "meta/splits.json", members)
        self.changes.append("the splits are no longer ranges, so meta/splits.json lists their episodes")
        return {}

    def _foreign(self, part: Part) -> Iterator[str]:
        meta = part.reader.meta
        own = {(top_folder(meta.data_path), ".parquet"), (top_folder(meta.video_path), ".mp4")}
        own |= {("data", ".parquet"), ("videos", ".mp4")}  # the loaders would take them for the new dataset's
        for name in files_in(meta.root, links=False):
            folder, suffix = name.split("/")[0], Path(name).suffix
            if name in FORMAT_FILES or name.startswith("meta/episodes/") or (folder, suffix) in own:
                continue
            if leads_outside(meta.root, name) or not (meta.root / name).is_file():
                if folder not in {each for each, _ in own}:
                    self.changes.append(f"{part.name}: left out {name}, a link that leads out of the dataset")
            elif not (name == SUBTASKS and (self.root / name).exists()):
                yield name

    def copy_files(self) -> None:
        tables: dict[str, list[pa.Table]] = defaultdict(list)
        lines: dict[str, list[Any]] = defaultdict(list)
        for part in self.parts:
            as_it_is = len(self.parts) == 1 and _unmoved(part)
            for name in self._foreign(part):
                path, number = part.reader.root / name, _EPISODE_NAME.search(name)
                if as_it_is:
                    self._copy(part, name, name)
                elif number:
                    for piece in part.written.get(int(number[0]), ()):
                        self._copy(part, name, _EPISODE_NAME.sub(f"{piece.new:06d}", name))
                elif (table := _table_by_episode(path, name)) is not None:
                    moved = _moved(part, _reviewed(part, name, table.to_pylist()))
                    tables[name].append(pa.Table.from_pylist(moved, table.schema))
                elif (rows := _lines_by_episode(path)) is not None:
                    lines[name] += _moved(part, rows)
                else:
                    self._copy(part, name, name)
        for name in {*tables, *lines}:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        for name, parts in tables.items():
            pq.write_table(pa.concat_tables(parts, promote_options="permissive"), self.root / name)
        for name, rows in lines.items():
            write_lines(self.root / name, rows)

    def _copy(self, part: Part, name: str, new_name: str) -> None:
        source, target = part.reader.root / name, self.root / new_name
        if target.exists():
            if filecmp.cmp(source, target, shallow=False):
                return
            target = self._aside(part, new_name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _table_by_episode(path: Path, name: str) -> pa.Table | None:
    try:
        wanted = path.suffix == ".parquet" and "episode_index" in pq.read_schema(path).names
        return pq.ParquetFile(path).read() if wanted or name == REJECTIONS else None
    except (OSError, pa.ArrowException):
        return None


def _lines_by_episode(path: Path) -> list[dict[str, Any]] | None:
    try:
        rows = (
            [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
            if path.suffix == ".jsonl"
            else []
        )
    except ValueError:
        return None
    return rows if rows and all(isinstance(row, dict) and "episode_index" in row for row in rows) else None


def _reviewed(part: Part, name: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if name == SPANS and part.marked:
        return [own.recaptioned(row) if (own := part.marked.get(row["episode_index"])) else row for row in rows]
    for source in Records.of(part.reader).sources if name == REJECTIONS and part.marked else ():
        if own := part.marked.get(source.pop("episode_index")):
            kept = [] if own.is_bad else own.pieces(0, source["length"], part.reader.fps)
            rows += rejections(source, kept, part.reader.fps)
    return rows


def _moved(part: Part, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    result = []
    for row in rows:
        if (old := row.get("episode_index")) is None:
            result.append(row)
        for piece in part.written.get(old, ()) if isinstance(old, int) else ():
            if (moved := _following(part, piece, row)) is None:
                continue
            if _is_cut(part, piece) and {"content_id", "start_s", "length"} <= row.keys():  # our own sources.parquet
                times = {"start_s": piece.start, "end_s": piece.stop}
                moved |= {key: row["start_s"] + edge / part.reader.fps for key, edge in times.items()}
                moved["length"] = len(part.fit.rows(piece.stop - piece.start))
            if part.fit.sizes and row.get("letterbox"):
                scale, shift = part.fit.scale_and_shift
                moved = moved | {
                    "letterbox": (np.tile(scale, 2) * row["letterbox"] + [*shift, 0, 0]).round().astype(int)
                }
            result.append(moved | {"episode_index": piece.new})
    is_split = any(pieces[1:] for pieces in part.written.values())
    return sorted(result, key=lambda row: row.get("episode_index") or 0) if is_split else result
