"""Brings one input's rows into the new dataset's columns."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from handloom.geometry.arms import continuous
from handloom.lerobot.block import Block
from handloom.lerobot.language import PERSISTENT, language_column
from handloom.lerobot.layout import INDEX_FEATURES, Features, is_numeric
from handloom.lerobot.modality import task_columns
from handloom.lerobot.schema import conform, make_loadable
from handloom.lerobot.tables import shaped, to_column, whole
from handloom.pipeline.conversion.marks import Marked, corrected
from handloom.pipeline.conversion.parts import Part
from handloom.pipeline.inspection.merging import SOURCE_TIME, order_of
from handloom.quality.gauges import Gauge
from handloom.quality.trajectory import is_wrap

_OF_AN_END = re.compile(r"(next\.)?(done|reward|success|discount)|is_(first|last|terminal)")


def renumbered(numbers: np.ndarray, new: Callable[[int], int]) -> np.ndarray:
    values, places = np.unique(numbers, return_inverse=True)
    return np.array([new(value) for value in values.tolist()], np.int64)[places].reshape(numbers.shape)


def converted(
    part: Part, block: Block, features: Features, numbered: Mapping[str, Callable[[int], int]], align: bool
) -> pa.Table:
    """`numbered` gives the new number for each old one, in the columns that point into a table of texts."""
    old_keys, columns = {new: old for old, new in part.cameras.items()}, {}
    for key, wanted in features.items():
        if wanted["dtype"] == "video" or key in INDEX_FEATURES:
            continue
        name = "timestamp" if key == SOURCE_TIME and key not in block.table.column_names else old_keys.get(key, key)
        stored, column = part.scan.features[name], whole(block.table[name])
        if not is_numeric(stored):
            same = stored["dtype"] == wanted["dtype"]
            columns[key] = column if same else make_loadable(key, column, stored, wanted)
            continue
        if name in numbered:
            column = to_column(renumbered(block.numbers(name), numbered[name]), stored)
        gauges = [gauge for gauge in part.scan.trajectories.gauges if gauge.channel.column == name]
        if align and stored["dtype"].startswith("float") and gauges:
            column = to_column(_aligned(block, name, gauges), stored)
        if len(stored["shape"]) == 1 and (order := order_of(wanted, stored)) and order != sorted(order):
            places = (np.arange(len(column))[:, None] * len(order) + order).ravel()
            column = shaped(column.flatten().take(places), stored["shape"])
        columns[key] = conform(key, column, wanted)
    off_clock = block.by_row([entry.index in block.off_clock for entry in block.entries])
    time_s = np.where(off_clock, block.frame / part.reader.fps, block.numbers("timestamp")[:, 0])
    return pa.table(columns | {"timestamp": to_column(time_s, features["timestamp"])})


def recaptioned(part: Part, block: Block) -> Block:
    """With a reviewer's captions. The reader learns the new texts."""
    reader, features = part.reader, part.scan.features
    columns = {name: block.numbers(name).copy() for name in ("task_index", *task_columns(part.scan.modality, features))}
    speaks = features.get(PERSISTENT, {}).get("dtype") == "language"
    said, free = [], count(max([0, *reader.tasks]) + 1)

    def renamed(hand: str, old: str, new: str, number: int) -> int:
        if number in reader.tasks and (text := corrected(reader.tasks[number], hand, old, new)) != reader.tasks[number]:
            reader.tasks[number := next(free)] = text
        return number

    for position, entry in enumerate(block.entries):
        rows, marked = block.rows(position), part.marked.get(entry.index, Marked())
        language = whole(block.table[PERSISTENT][rows]) if speaks else None
        for span, new in marked.corrections:
            task = reader.tasks.get(int(columns["task_index"][rows.start + span.start, 0]), "")
            old = task if (recorded := marked.caption_of(span)) is None else recorded
            for own in (numbers[rows][span.start : span.stop] for numbers in columns.values()):
                own[:] = renumbered(own, partial(renamed, span.hand, old, new))
            if language is not None:
                language = _resaid(language, span.start, old, new, reader.fps).cast(language.type)
        said.append(language)
    for name, numbers in columns.items():
        block = block.with_column(name, to_column(numbers, features[name] | {"dtype": "int64"}))
    return block.with_column(PERSISTENT, pa.concat_arrays(said)) if speaks else block


def _resaid(column: pa.Array, row: int, old: str, new: str, fps: float) -> pa.Array:
    def resaid(said: dict[str, Any]) -> dict[str, Any]:
        is_meant = said["content"] == old and round(said["timestamp"] * fps) == row
        return said | {"content": new} if is_meant else said

    return language_column(PERSISTENT, [list(map(resaid, own or [])) for own in column.to_pylist()])


def _aligned(block: Block, name: str, gauges: list[Gauge]) -> np.ndarray:
    """The same rotations, written without sign flips and wraps within an episode."""
    values = block.numbers(name).copy()
    for position in range(len(block.entries)):
        for gauge in gauges:
            own, kind = values[block.rows(position), gauge.channel.values], gauge.channel.kind
            if kind == "quaternion":
                own[:] = continuous(own)
            elif kind in ("angles", "joint", "unknown") and gauge.channel.format != "axis_angle":
                own -= _wraps_so_far(own * gauge.unit) * 2 * np.pi / gauge.unit
    return values


def _wraps_so_far(angles_rad: np.ndarray) -> np.ndarray:
    steps_rad = np.diff(angles_rad, axis=0, prepend=angles_rad[:1])
    return np.where(is_wrap(np.abs(steps_rad)), np.sign(steps_rad), 0).cumsum(0)


def picked(table: pa.Table, rows: np.ndarray, fps: float, start_s: float, features: Features) -> pa.Table:
    """Some rows of an episode, the first of them at `start_s`. They then begin at time zero and carry its outcome."""
    columns = {}
    for name in table.column_names:
        ends = [0, *rows[1:-1], len(table) - 1][-len(rows) :]
        columns[name] = table[name].take(ends if _OF_AN_END.fullmatch(name) else rows)
    columns["timestamp"] = to_column(np.arange(len(rows)) / fps, features["timestamp"])
    if features.get(PERSISTENT, {}).get("dtype") == "language":
        said = [_within(row or [], start_s, len(rows), fps) for row in columns[PERSISTENT].to_pylist()]
        columns[PERSISTENT] = language_column(PERSISTENT, said)
    return pa.table(columns)


def _within(said: list[dict[str, Any]], start_s: float, rows: int, fps: float) -> list[dict[str, Any]]:
    """Of those of one kind that began before the start, the last stays: the loader wants no ties."""
    began_s = {
        (each["style"], each["role"], each["camera"]): each["timestamp"]
        for each in sorted(said, key=lambda each: each["timestamp"])
        if each["timestamp"] <= start_s + 0.5 / fps
    }
    return [
        each | {"timestamp": max(round((each["timestamp"] - start_s) * fps), 0) / fps}
        for each in said
        if began_s.get((each["style"], each["role"], each["camera"]), 0)
        <= each["timestamp"]
        < start_s + (rows - 0.5) / fps
    ]
