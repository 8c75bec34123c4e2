"""Checks and mends the columns that number the rows and give their time and task."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from handloom.lerobot.block import Block
from handloom.lerobot.findings import V2, Findings
from handloom.lerobot.schema import needed_by
from handloom.lerobot.tables import to_column

TOLERANCE_S = 1e-4  # the loaders' own
NO_TASK = -1


def put_in_order(block: Block, findings: Findings) -> Block:
    if "frame_index" not in block.table.column_names:
        return block
    stated, column = block.numbers("frame_index")[:, 0], {"column": "frame_index"}
    if (stated == block.frame).all():
        return block
    later = block.frame > 0
    order = np.lexsort((stated, block.by_row(np.arange(len(block.entries)))))
    same = later & (np.diff(stated[order], prepend=0) == 0)
    # One value throughout says nothing of the order. Some repeated values are two takes in one episode.
    unnumbered = ~block.any(later & ~same)
    repeated = block.any(same) & ~unnumbered
    for row, place in block.hits(same & block.by_row(repeated)):
        findings.add("repeated_rows", f"has frame {stated[order][row]} more than once", **column, **place)
    for row, place in block.hits((order != np.arange(len(order))) & block.by_row(~repeated)):
        findings.add("row_order", f"row {place['row']} holds frame {stated[row]}", **column, **place)
    for row, place in block.hits((stated[order] != block.frame) & block.by_row(~repeated)):
        findings.add("indices", f"is {stated[order][row]} in row {place['row']}", breaks=(), **column, **place)
    return replace(block, table=block.table.take(order)).without(repeated)


def check_numbers(block: Block, first_rows: Mapping[int, int], findings: Findings) -> None:
    """`first_rows` gives the global index at which each episode should start."""
    numbers = [entry.index for entry in block.entries]
    expected = {
        "episode_index": block.by_row(numbers),
        "index": block.by_row([first_rows[number] for number in numbers]) + block.frame,
    }
    for name in [name for name in expected if name in block.table.column_names]:
        stated, breaks = block.numbers(name)[:, 0], needed_by(name)
        for row, place in block.hits(stated != expected[name]):
            finding = f"is {stated[row]} in row {place['row']}, where {expected[name][row]} is due"
            findings.add("indices", finding, column=name, breaks=breaks, **place)


def check_clock(block: Block, fps: float, findings: Findings) -> Block:
    due_s = block.frame / fps
    if "timestamp" not in block.table.column_names:
        return block.with_column("timestamp", pa.array(due_s.astype(np.float32)))
    stored = block.numbers("timestamp")[:, 0]
    time_s, first_s = stored.astype(float), stored[block.bounds[:-1]].astype(float)
    slack_s = TOLERANCE_S + np.spacing(np.abs(stored))  # float32 is coarse late in a long episode
    late = ~(np.abs(first_s) <= TOLERANCE_S)
    uneven = ~(np.abs(time_s - block.by_row(first_s) - due_s) <= slack_s)
    for row, place in block.hits(block.by_row(late) & (block.frame == 0)):
        findings.add("first_timestamp", f"starts at {time_s[row]:.6g} s", column="timestamp", **place | {"count": None})
    for row, place in block.hits(uneven):
        steps_s = np.diff(time_s[block.rows(int(np.searchsorted(block.bounds, row, side="right")) - 1)])
        usual_s = float(np.median(steps_s)) if len(steps_s) else np.nan
        finding = f"is {time_s[row]:.6g} s in row {place['row']}, where {due_s[row]:.6g} s is due"
        if abs(usual_s - 1 / fps) > TOLERANCE_S:
            finding = f"the median step is {1e3 * usual_s:.1f} ms, but {fps:g} fps means {1e3 / fps:.1f} ms"
        findings.add("timestamps", finding, column="timestamp", **place | {"count": None})
    if findings.loader == V2:
        for _, place in block.hits(too_coarse(block.frame, fps)):
            finding = f"past {place['row'] / fps:.0f} s, float32 cannot hold its times within {TOLERANCE_S} s"
            findings.add("long_episode", finding, column="timestamp", **place | {"count": None})
    off = late | block.any(uneven)
    return replace(
        block, off_clock=frozenset(entry.index for entry, bad in zip(block.entries, off, strict=True) if bad)
    )


def too_coarse(frame: np.ndarray, fps: float) -> np.ndarray:
    """The rows at which lerobot 0.3.3 refuses a perfect clock."""
    steps_s = np.diff((frame / fps).astype(np.float32), prepend=np.float32(0))
    return (frame > 0) & (np.abs(steps_s - np.float32(1 / fps)) > TOLERANCE_S)


def settle_tasks(block: Block, tasks: dict[int, str], numbers: dict[str, int], findings: Findings) -> Block:
    """Each row's task_index becomes a key of `tasks`, or NO_TASK. `numbers` is `tasks` reversed; both may grow."""
    present = "task_index" in block.table.column_names
    stated = np.nan_to_num(block.numbers("task_index")[:, 0], nan=NO_TASK) if present else NO_TASK + 0 * block.frame
    indices = stated.astype(np.int64)
    unknown = np.isin(indices, [number for number in np.unique(indices).tolist() if tasks.get(number) is None])
    entries = {entry.index: entry for entry in block.entries}
    for row, place in block.hits(unknown):
        listed, end = entries[place["episode"]].tasks, block.bounds[np.searchsorted(block.bounds, row, side="right")]
        finding = f"is {indices[row]} in row {place['row']}, which is no task" if present else "is missing"
        if len(set(listed)) == 1:
            # Below NO_TASK, so that a wrong number in a later episode cannot come to mean this text.
            number = numbers.setdefault(listed[0], NO_TASK - 1 - len(numbers))
            tasks[number] = listed[0]
            if present:
                findings.add("task_index", finding, column="task_index", **place)
        else:
            number = NO_TASK
            findings.add("unknown_task", f"{finding}, and the episode lists no single task", **place)
        indices[row:end][unknown[row:end]] = number
    return block.with_column("task_index", to_column(indices, {"dtype": "int64", "shape": [1]}))
