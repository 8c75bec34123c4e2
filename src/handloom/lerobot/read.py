"""Reads LeRobot v2.0, v2.1 and v3.0 into one form. What departs from the format is mended or left out, and reported."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handloom.lerobot import rows, schema
from handloom.lerobot.block import Block
from handloom.lerobot.findings import Findings
from handloom.lerobot.layout import INDEX_FEATURES, Features, is_numeric, video_keys
from handloom.lerobot.meta import Entry, Meta
from handloom.lerobot.paths import INFO, leads_outside, stays_inside
from handloom.lerobot.places import find_episodes, report_unreadable
from handloom.lerobot.tables import IMAGE, whole

if TYPE_CHECKING:
    from handloom.lerobot.videos import Videos

SAMPLED_FILES, SAMPLED_ROWS = 12, 64
BLOCK_BYTES, BLOCK_ROWS = 8 << 20, 50_000
_UNREADABLE = (OSError, pa.ArrowException)


class Reader:
    def __init__(self, root: Path, *, without: Collection[str] = ()) -> None:
        """The columns and cameras in `without` are passed over, faults and all."""
        self.root, self.without, self.findings = root, set(without), Findings()
        self.meta = Meta(root, self.findings)
        self.info, self.version, self.fps = self.meta.info, self.meta.version, self.meta.fps
        self.tasks = self.meta.tasks()
        self.task_numbers = {text: number for number, text in self.tasks.items()}
        self.listed, self.entries = find_episodes(self.meta)
        self._lock, self._open = threading.Lock(), lru_cache(1)(self._open_file)
        self._last_group: tuple[object, pa.Table | None] = (None, None)
        samples = self._samples()
        self.columns = {*self.meta.declared, *(name for table in samples for name in table.column_names)}
        declared = {name: feature for name, feature in self.meta.declared.items() if name not in self.without}
        kept = [table.drop_columns([name for name in table.column_names if name in self.without]) for table in samples]
        self.features: Features = schema.true_features(declared, kept, self.findings) if kept else declared
        self.cameras = video_keys(self.features)
        self.row_bytes = max((table.nbytes / len(table) for table in samples), default=1)
        self._check_rate(samples)

    @cached_property
    def videos(self) -> "Videos":
        from handloom.lerobot.videos import Videos  # FFmpeg takes as long to load as the tables take to check

        return Videos(self.meta, self.cameras, self.listed, self.fps)

    def _samples(self) -> list[pa.Table]:
        files = list(dict.fromkeys(entry.file for entry in self.entries))
        samples: list[pa.Table] = []
        spread = [files[place] for place in np.linspace(0, len(files) - 1, SAMPLED_FILES, dtype=int) if files]
        for number, name in enumerate(dict.fromkeys(spread + files)):
            if samples and number >= len(set(spread)):
                break
            try:
                file = self._open(name)[0]
                samples += [pa.table(next(file.iter_batches(SAMPLED_ROWS, [0], use_threads=False)))]
            except (*_UNREADABLE, StopIteration):
                continue  # reported when its episodes are read
        return samples

    def _check_rate(self, samples: list[pa.Table]) -> None:
        """An even clock at another whole rate, which the videos share, means that `fps` is what is wrong."""
        if not samples or any(table.schema.get_field_index("timestamp") < 0 for table in samples):
            return
        if not all(pa.types.is_floating(table["timestamp"].type) for table in samples):
            return
        steps_s = np.concatenate([np.diff(table["timestamp"].to_numpy()) for table in samples])
        steps_s = steps_s[steps_s > 0]
        rate = round(1 / float(np.median(steps_s))) if len(steps_s) else 0
        if not rate or np.abs(steps_s - 1 / rate).max() > 1e-5 or abs(1 / rate - 1 / self.fps) < rows.TOLERANCE_S:
            return
        if not self.cameras or self.videos.runs_at(rate, self.entries[0]):
            self.findings.add("fps", f"fps is {self.fps:g}, but the data runs at {rate}", file=INFO)
            self.fps = rate
        self.__dict__.pop("videos", None)

    def _open_file(self, name: str) -> tuple[pq.ParquetFile, np.ndarray]:
        file = pq.ParquetFile(self.root / name, pre_buffer=False)
        return file, np.cumsum([0, *(file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))])

    def _read(self, name: str, start: int, stop: int) -> pa.Table:
        file, edges = self._open(name)
        first, last = np.searchsorted(edges, [start, stop - 1], side="right") - 1
        if self._last_group[0] != (name, first, last):  # many tools put all episodes in one group
            self._last_group = (name, first, last), file.read_row_groups(range(first, last + 1))
        assert self._last_group[1] is not None
        return self._last_group[1].slice(start - edges[first], stop - start)

    def _whole_file(self, name: str) -> pa.Table:
        with pa.OSFile(f"{self.root}/{name}") as file:
            return pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)

    def _read_ahead(self, batches: Iterator[list[Entry]]) -> Iterator[tuple[list[Entry], dict[str, pa.Table]]]:
        """With a file for each episode, opening them is half of all work, and Arrow does it beside Python."""

        def read(batch: list[Entry]) -> tuple[list[Entry], dict[str, pa.Table]]:
            tables = {}
            for entry in (each for each in batch if not each.pieces):
                with suppress(*_UNREADABLE):  # it is tried again, and reported in its turn
                    tables[entry.file] = self._whole_file(entry.file)
            return batch, tables

        with ThreadPoolExecutor(1) as thread:
            for due, _ in pairwise(chain((thread.submit(read, batch) for batch in batches), [None])):
                assert due
                yield due.result()

    def _tables(
        self, entries: Sequence[Entry], ready: Mapping[str, pa.Table] = {}
    ) -> Iterator[tuple[list[Entry], list[int], pa.Table]]:
        """As stored. Episodes that follow each other in a file come in one table."""
        for run in _runs(entries):
            try:
                if run[0].pieces:
                    pieces = run[0].pieces if len(run) == 1 else [(*run[0].pieces[0][:2], run[-1].pieces[0][2])]
                    table = pa.concat_tables(self._read(*piece) for piece in pieces)
                    lengths = [sum(stop - start for _, start, stop in entry.pieces) for entry in run]
                else:
                    table = ready[run[0].file] if run[0].file in ready else self._whole_file(run[0].file)
                    lengths = [len(table)]
            except _UNREADABLE:
                if len(run) > 1:
                    yield from (each for entry in run for each in self._tables([entry]))
                else:
                    report_unreadable(self.meta, run[0].file, [run[0].index])
                continue
            if len(table):
                yield run, lengths, table
            else:
                self.findings.add("lost_data", "has no rows", file=run[0].file, episode=run[0].index)

    def blocks(self, entries: Sequence[Entry] | None = None) -> Iterator[Block]:
        """Episodes that cannot be put into the one form are left out."""
        first_rows: dict[int, int] = {}
        lengths = {entry.index: entry.length or 0 for entry in self.listed}
        upcoming, rows_before = iter(self.listed), 0
        for batch, ready in self._read_ahead(self._batches(self.entries if entries is None else entries)):
            with self._lock:
                tables = list(self._tables(batch, ready))
                lengths |= {e.index: n for run, counts, _ in tables for e, n in zip(run, counts, strict=True)}
                while entries is None and batch[-1].index not in first_rows:
                    index = next(upcoming).index
                    first_rows[index], rows_before = rows_before, rows_before + lengths[index]
                made = [self._block(list(alike), first_rows) for _, alike in groupby(tables, _schema_key)]
            yield from (block for block in made if block)

    def episode(self, entry: Entry) -> Block | None:
        with self._lock:
            tables = list(self._tables([entry]))
            return self._block(tables, {}) if tables else None

    def _batches(self, entries: Sequence[Entry]) -> Iterator[list[Entry]]:
        batch, count, most = [], 0, min(BLOCK_ROWS, BLOCK_BYTES / self.row_bytes)
        for entry in entries:
            batch.append(entry)
            count += max(entry.length or 500, 50)
            if count >= most or entry is entries[-1]:
                yield batch
                batch, count = [], 0

    def _block(self, parts: list[tuple[list[Entry], list[int], pa.Table]], first_rows: dict[int, int]) -> Block | None:
        entries, lengths = [e for part in parts for e in part[0]], [length for part in parts for length in part[1]]
        block = Block(entries, np.array(lengths), pa.concat_tables(part[2] for part in parts))
        for entry, length in zip(entries, lengths, strict=True):
            if entry.length not in (None, length):
                finding = f"has {length} rows, but is listed with {entry.length}"
                self.findings.add("episode_length", finding, file=entry.file, episode=entry.index)
        self._check_metadata(block)
        conformed = self._conform(block)
        if not conformed or not (block := rows.put_in_order(conformed, self.findings)).entries:
            return None
        if first_rows:
            rows.check_numbers(block, first_rows, self.findings)
        block = rows.settle_tasks(block, self.tasks, self.task_numbers, self.findings)
        return rows.check_clock(block, self.fps, self.findings)

    def _check_metadata(self, block: Block) -> None:
        if self.meta.family == "v3":
            return
        described, place = (block.table.schema.metadata or {}).get(b"huggingface", b""), _place(block)
        if b'"List"' in described:
            self.findings.add("list_type", "uses the type List, which older loaders do not know", **place)
        if b'"Image"' not in described:
            for name in [name for name, feature in self.features.items() if feature["dtype"] == "image"]:
                self.findings.add("image_type", "is not marked, so it loads as dictionaries", column=name, **place)

    def _conform(self, block: Block) -> Block | None:
        stored = {name: whole(block.table[name]) for name in block.table.column_names}
        self.columns |= stored.keys() & self.without
        wanted = {name: feature for name, feature in self.features.items() if feature["dtype"] != "video"}
        uneven = (wanted.keys() - stored.keys() - INDEX_FEATURES.keys()) | (stored.keys() - self.columns)
        if uneven := uneven - self.without - INDEX_FEATURES.keys():
            for name in sorted(uneven):
                finding = "is missing here" if name in wanted else "is here, but not in the other files"
                self.findings.add("uneven_column", finding, column=name, **_place(block))
            return None
        for name in INDEX_FEATURES.keys() - stored.keys():
            if not self.findings.counts["missing_index", name]:
                self.findings.add(
                    "missing_index", "is missing here", column=name, breaks=schema.needed_by(name), **_place(block)
                )
        wanted = {name: feature for name, feature in wanted.items() if name in stored}
        bad = np.zeros(len(block.table), bool)
        for name, feature in wanted.items():
            flags, finding = np.zeros(0, bool), f"does not have the shape {feature['shape']}"
            if is_numeric(feature):
                flags = schema.misfits(stored[name], feature)
            elif feature["dtype"] == "image" and pa.types.is_struct(stored[name].type):
                stored[name], finding = self._embedded(stored[name]), "has no picture"
                flags = stored[name].field("bytes").is_null().to_numpy(zero_copy_only=False)
            for row, place in block.hits(flags):
                self.findings.add("wrong_dimension", f"row {place['row']} {finding}", column=name, **place)
                bad[row] = True
        block = replace(block, table=pa.table({name: stored[name] for name in wanted})).without(block.any(bad))
        return self._cast(block) if block.entries else None

    def _cast(self, block: Block) -> Block | None:
        columns = {}
        for name in block.table.column_names:
            column, feature = whole(block.table[name]), self.features[name]
            try:
                columns[name] = schema.conform(name, column, feature)
            except pa.ArrowException:
                finding = f"holds {column.type} here, which is no {feature['dtype']}"
                self.findings.add("uneven_column", finding, column=name, **_place(block))
                return None
            if is_numeric(feature) and name not in INDEX_FEATURES and schema.dtype_of(column) != feature["dtype"]:
                finding = f"is {schema.dtype_of(column)} here, but {feature['dtype']} in other files"
                self.findings.add("mixed_types", finding, column=name, **_place(block))
        return replace(block, table=pa.table(columns))

    def _embedded(self, pictures: pa.StructArray) -> pa.StructArray:
        """A picture may be given by its path alone."""
        if not pictures.null_count and not pictures.field("bytes").null_count:
            return pictures

        def embedded(picture: dict[str, Any]) -> dict[str, Any]:
            name = picture["path"] or ""
            safe = stays_inside(name) and (self.root / name).is_file() and not leads_outside(self.root, name)
            return picture | {"bytes": picture["bytes"] or ((self.root / name).read_bytes() if safe else None)}

        return pa.array([embedded(each or {"bytes": None, "path": None}) for each in pictures.to_pylist()], IMAGE)


def _runs(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    run: list[Entry] = []
    for entry in entries:
        before = run[-1].pieces if run else ()
        if run and not (len(before) == len(entry.pieces) == 1 and entry.pieces[0][:2] == before[0][::2]):
            yield run
            run = []
        run.append(entry)
    yield run


def _schema_key(part: tuple[list[Entry], list[int], pa.Table]) -> tuple[pa.Schema, bytes | None]:
    return part[2].schema, (part[2].schema.metadata or {}).get(b"huggingface")


def _place(block: Block) -> dict[str, Any]:
    return {"file": block.entries[0].file, "episodes": [entry.index for entry in block.entries]}
