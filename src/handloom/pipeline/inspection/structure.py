"""What the metadata says of the whole, against what is there."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from handloom.lerobot.block import Block
from handloom.lerobot.channels import role_of
from handloom.lerobot.findings import BOTH
from handloom.lerobot.layout import ACTION
from handloom.lerobot.meta import EPISODE_FILES
from handloom.lerobot.paths import INFO
from handloom.lerobot.read import Reader


def says_nothing(task: str) -> bool:
    return not any(letter.isalnum() for letter in task) or task.strip().lower() in ("none", "null", "nan")


def check_totals(reader: Reader, lengths: Mapping[int, int]) -> None:
    """`lengths` are those of the episodes that could be read."""
    count, tasks = len(reader.listed), sum(number >= 0 for number in reader.tasks)
    true = {
        "total_episodes": count,
        "total_frames": sum(lengths.get(entry.index, entry.length or 0) for entry in reader.listed),
        "total_tasks": tasks or reader.info.get("total_tasks"),
    }
    if reader.meta.family == "v2":
        true |= {"total_videos": count * len(reader.cameras), "total_chunks": -(-count // reader.meta.chunk_size)}
    for key, value in true.items():
        if (stated := reader.info.get(key)) != value:
            breaks = BOTH if key in ("total_episodes", "total_frames") else ()  # no loader reads the others
            finding = f"{key} is {stated}, but should be {value}"
            reader.findings.add("totals", finding, file=INFO, breaks=breaks, note=not breaks)


def splits(reader: Reader) -> dict[str, range] | None:
    """None where they cannot be understood."""
    stated = reader.info.get("splits") or {}
    found = (
        {name: re.fullmatch(r"(\d+):(\d+)", str(text)) for name, text in stated.items()}
        if isinstance(stated, dict)
        else {"": None}
    )
    return (
        {name: range(int(each[1]), int(each[2])) for name, each in found.items() if each}
        if all(found.values())
        else None
    )


def check_splits(reader: Reader) -> None:
    parts, end = splits(reader), reader.listed[-1].index + 1 if reader.listed else 0
    if parts is None or (parts and max(part.stop for part in parts.values()) != end):
        finding = f"splits is {reader.info['splits']}, but the episodes are 0:{end}"
        reader.findings.add("splits", finding, file=INFO)


def check_action(reader: Reader) -> None:
    if ACTION not in reader.features and (parts := [name for name in reader.features if role_of(name) == "action"]):
        finding = f"has no column named action, which LeRobot's policies need, but {len(parts)} such as {parts[0]}. "
        reader.findings.add("split_action", finding + "`curate --recipe robot` joins them", file=INFO)


def check_tasks(reader: Reader, block: Block) -> None:
    numbers, place = block.numbers("task_index")[:, 0], {"file": EPISODE_FILES[reader.meta.family]}
    empty = [number for number in np.unique(numbers).tolist() if says_nothing(reader.tasks.get(number, "known"))]
    for row, found in block.hits(np.isin(numbers, empty)):
        finding = f"the task is {reader.tasks[numbers[row]]!r}, which has no words"
        reader.findings.add("empty_task", finding, column="task_index", **found | {"count": None})
    changes = np.flatnonzero((np.diff(numbers, prepend=-1) != 0) | (block.frame == 0))
    positions = np.searchsorted(block.bounds, changes, side="right") - 1
    by_episode: dict[int, set[str]] = defaultdict(set)
    for position, number in zip(positions.tolist(), numbers[changes].tolist(), strict=True):
        by_episode[position] |= {reader.tasks[number]} if number in reader.tasks else set()
    for position, texts in by_episode.items():
        entry = block.entries[position]
        if entry.tasks and (unlisted := sorted(texts - set(entry.tasks))):
            # After a careless merge every row has task 0. Subtasks, or a task that was reworded, are harmless.
            harmless = len(texts) > 1 or entry.tasks[0] not in reader.task_numbers
            finding = f"its rows have the task {unlisted[0]!r}, but it lists {entry.tasks[0]!r}"
            reader.findings.add("episode_tasks", finding, episode=entry.index, note=harmless, **place)
