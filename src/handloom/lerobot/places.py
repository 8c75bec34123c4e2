"""Finds each episode's rows. The data files are believed before the metadata that points into them."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handloom.lerobot.findings import ranges
from handloom.lerobot.meta import EPISODE_FILES, Entry, Meta
from handloom.lerobot.paths import files_in, fill

Piece = tuple[str, int, int]
DATA_PLACES = ("data/chunk_index", "data/file_index", "dataset_from_index", "dataset_to_index")


def top_folder(template: str) -> str:
    return template.split("{")[0].rpartition("/")[0].removeprefix("./").split("/")[0]


def report_unreadable(meta: Meta, name: str, episodes: list[int]) -> None:
    """Rows that are gone for good need no flag to leave out. Rows that were never fetched do."""
    path, place = meta.root / name, {"file": name, "episodes": episodes}
    if not path.is_file():
        meta.findings.add("missing_data", "is missing. Download or copy it again", **place)
    elif path.stat().st_size < 1024 and path.read_bytes().startswith((b"version https://git-lfs", b"/annex/")):
        meta.findings.add("missing_data", "is only a pointer to its content. Run `git lfs pull`", **place)
    else:
        lost = f", so episode{'s' * (len(episodes) > 1)} {ranges(episodes)} cannot be read" if episodes else ""
        meta.findings.add("lost_data", f"has lost its footer or is damaged{lost}", **place)


def find_episodes(meta: Meta) -> tuple[list[Entry], list[Entry]]:
    """All that are listed or must have been, and those among them whose rows exist."""
    listed, whole = meta.entries()
    files = [name for name in files_in(meta.root, top_folder(meta.data_path)) if name.endswith(".parquet")]
    files = [name for name in files if not name.startswith("meta/")]
    entries = (_one_file_each if meta.family == "v2" else _many_in_a_file)(meta, listed, files, whole)
    entries.sort(key=lambda entry: entry.index)
    return entries, [entry for entry in entries if entry.file]


def _one_file_each(meta: Meta, entries: list[Entry], files: list[str], whole: bool) -> list[Entry]:
    by_number, unused = defaultdict(list), set(files)
    for name in files:
        if found := re.search(r"/episode_(\d+)\.parquet$", name):
            by_number[int(found[1])].append(name)
    if not whole:
        entries += [Entry(index=number) for number in by_number.keys() - {entry.index for entry in entries}]
    for entry in entries:
        name = fill(meta.data_path, chunk=entry.index // meta.chunk_size, episode=entry.index)
        if name in unused:
            entry.file = name
        elif len(by_number[entry.index]) == 1:
            entry.file = by_number[entry.index][0]
            meta.findings.add("misplaced_file", f"lies at {entry.file} instead", file=name, episode=entry.index)
        else:
            report_unreadable(meta, name, [entry.index])
        unused.discard(entry.file)
    for name in sorted(unused):
        meta.findings.add("stray_data", "belongs to no listed episode, but the loader reads it", file=name)
    return entries


def _runs(path: Path) -> list[tuple[int, int, int]]:
    """Each episode's number, first row and row past the end."""
    with pq.ParquetFile(path) as file:
        if stated := _stated_runs(file.metadata):
            return stated
        numbers = file.read(["episode_index"], use_threads=False)["episode_index"].to_numpy().astype(np.int64)
    edges = [0, *(1 + np.flatnonzero(np.diff(numbers))).tolist(), len(numbers)]
    return [(int(numbers[start]), start, stop) for start, stop in pairwise(edges) if start < stop]


def _stated_runs(footer: pq.FileMetaData) -> list[tuple[int, int, int]] | None:
    """Where each row group is one episode, the footer says so, and reading the groups would take many times as long."""
    runs: list[tuple[int, int, int]] = []
    column, row = [footer.schema.column(n).path for n in range(footer.num_columns)].index("episode_index"), 0
    for group in map(footer.row_group, range(footer.num_row_groups)):
        stats = group.column(column).statistics
        if not (stats and stats.has_min_max and not stats.null_count and isinstance(stats.min, int)):
            return None
        if stats.min != stats.max or (runs and runs[-1][0] == stats.min):
            return None
        runs.append((stats.min, row, row := row + group.num_rows))
    return runs


def _many_in_a_file(meta: Meta, entries: list[Entry], files: list[str], whole: bool) -> list[Entry]:
    found: dict[int, list[Piece]] = defaultdict(list)
    unreadable: dict[str, list[int]] = {}
    for name in files:
        try:
            for number, start, stop in _runs(meta.root / name):
                found[number].append((name, start, stop))
        except (OSError, KeyError, ValueError, pa.ArrowException):
            unreadable[name] = []
    if not whole:
        entries += [Entry(index=number) for number in found.keys() - {entry.index for entry in entries}]
    stray = {piece: number for number, pieces in found.items() for piece in pieces}
    for entry in entries:
        chunk, file = (entry.places.get(name) for name in DATA_PLACES[:2])
        stated = fill(meta.data_path, chunk=chunk, file=file) if type(chunk) is type(file) is int else None
        everywhere = found.get(entry.index, [])
        there = [piece for piece in everywhere if piece[0] == stated]
        choices = [there, everywhere, *([piece] for piece in there + everywhere)]
        fitting = (pieces for pieces in choices if sum(stop - start for _, start, stop in pieces) == entry.length)
        entry.pieces = tuple(next(fitting, there or everywhere))
        if entry.pieces:
            entry.file = entry.pieces[0][0]
        elif stated in files and stated not in unreadable:
            meta.findings.add("lost_data", "holds no row of this episode", file=stated, episode=entry.index)
        else:
            unreadable.setdefault(stated or next(iter(unreadable), "data"), []).append(entry.index)
        for piece in entry.pieces:
            del stray[piece]
        if entry.file and stated not in (None, entry.file):
            finding = f"points at {stated}, but its rows lie in {entry.file}"
            meta.findings.add("episode_places", finding, file=EPISODE_FILES["v3"], episode=entry.index)
    for name, episodes in unreadable.items():
        report_unreadable(meta, name, episodes)
    for (name, start, stop), number in stray.items():
        finding = f"rows {start} to {stop - 1}, marked as episode {number}, belong to no listed episode"
        meta.findings.add("stray_data", finding, file=name)
    if whole:
        _check_row_ranges(meta, entries, bool(unreadable or stray))
    return entries


def _check_row_ranges(meta: Meta, entries: list[Entry], shifted: bool) -> None:
    place = {"file": EPISODE_FILES["v3"]}
    if absent := [name for name in DATA_PLACES if name not in entries[0].places]:
        meta.findings.add("episode_places", f"has no column {' or '.join(absent)}", **place)
    if shifted or not all(entry.pieces for entry in entries):
        return
    # The loader joins all files in order, and takes a row's place in that for its index.
    first = 0
    for entry in sorted(entries, key=lambda entry: entry.pieces[0]):
        true = (first, first + sum(stop - start for _, start, stop in entry.pieces))
        stated = tuple(entry.places.get(name, value) for name, value in zip(DATA_PLACES[2:], true, strict=True))
        if stated != true:
            finding = f"is said to hold rows {stated[0]} to {stated[1]}, but holds {true[0]} to {true[1]}"
            meta.findings.add("episode_places", finding, episode=entry.index, **place)
        first = true[1]
