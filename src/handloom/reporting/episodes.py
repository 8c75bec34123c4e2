"""What the page of episodes loads: one list to search, and the rows in parts.

A page that is opened from a file may load nothing but scripts, so each part is one.
"""

import json
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from handloom.geometry.hand import PALM, PARENTS
from handloom.lerobot.block import Block
from handloom.lerobot.read import Reader
from handloom.pipeline.conversion.marks import episode_keys
from handloom.pipeline.inspection.scan import Scan
from handloom.pipeline.records import Records
from handloom.reporting.cameras import Cameras
from handloom.reporting.motion import motion_of, packed


def script(name: str, content: object) -> str:
    return f'loaded("{name}",{json.dumps(content, separators=(",", ":"))});\n'


def write_script(folder: Path, name: str, content: object) -> None:
    (folder / f"{name}.js").write_text(script(name, content))


def task_spans(block: Block, tasks: dict[int, str]) -> list[list[list[Any]]]:
    """For each episode, its runs of one task: hand, start, stop, caption and author."""
    numbers = block.numbers("task_index")[:, 0]
    starts = np.flatnonzero((block.frame == 0) | (np.diff(numbers, prepend=0) != 0))
    spans: list[list[list[Any]]] = []
    for (row, stop), start in zip(
        pairwise([*starts.tolist(), len(numbers)]), block.frame[starts].tolist(), strict=True
    ):
        spans += [] if start else [[]]
        spans[-1].append(["both", start, start + stop - row, tasks.get(int(numbers[row]), ""), None])
    return spans


def recorded_spans(records: Records) -> dict[int, list[list[Any]]]:
    keys = "hand", "start_frame", "end_frame", "caption", "author"
    return {index: [[row[key] for key in keys] for row in rows] for index, rows in records.spans_by_episode().items()}


class Line(NamedTuple):
    """Of the list. Texts go by their numbers."""

    episode: int
    rows: int
    quality: float
    part: int
    source: int
    captions: list[int]
    rules: list[int]  # that it breaks


class Episodes:
    def __init__(self, reader: Reader, records: Records, folder: Path) -> None:
        self.reader, self.folder, self.cameras = reader, folder, Cameras(reader, folder)
        self.keys, self.spans = episode_keys(reader, records), recorded_spans(records)
        self.sources = {row["episode_index"]: row for row in records.sources}
        self.captions: Counter[str] = Counter()
        self.task_s: dict[str, float] = defaultdict(float)
        self.texts: dict[str, int] = {}
        self.listed: list[Line] = []
        self.parts = 0

    def _text(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))

    def add(self, found: Scan, block: Block) -> None:
        motion, episodes = motion_of(found, block), {}
        valid, firsts = motion["valid"], block.bounds[:-1]
        is_seen = np.logical_or.reduceat(valid, firsts)
        shares = (
            np.add.reduceat((valid | ~block.by_row(is_seen)).all(1) & valid.any(1), firsts, dtype=int) / block.lengths
        )
        columns = block.entries, firsts.tolist(), block.lengths.tolist(), task_spans(block, self.reader.tasks)
        for position, (entry, first, rows, tasks) in enumerate(zip(*columns, strict=True)):
            spans, source = self.spans.get(entry.index) or tasks, self.sources.get(entry.index, {})
            flaws = [[each["rule"], each["finding"]] for each in source.get("flaws") or ()]
            episodes[entry.index] = {
                "key": self.keys[entry.index],
                "first": first,
                "spans": spans,
                "tasks": [[start, text] for _, start, _, text, _ in tasks] if spans is not tasks else [],
                "videos": self.cameras.of(block, position),
                "start_s": source.get("start_s"),
                "flaws": flaws,
            }
            self.captions.update(span[3] for span in spans)
            for _, start, stop, text, _ in tasks if not self.sources else ():
                self.task_s[text] += (stop - start) / self.reader.fps
            said = [*dict.fromkeys(self._text(span[3] or "") for span in spans)]
            name, rules = self._text(source.get("source") or ""), sorted({self._text(rule) for rule, _ in flaws})
            self.listed.append(Line(entry.index, rows, float(shares[position]), self.parts, name, said, rules))
        content = {"episodes": episodes, "arrays": {key: packed(key, values) for key, values in motion.items()}}
        write_script(self.folder, f"part-{self.parts}", content)
        self.parts += 1

    def finish(self, about: dict[str, Any]) -> None:
        """Quality is the share of rows that are valid, halved for each rule that the episode breaks."""
        broken = defaultdict(set)
        for finding in self.reader.findings:
            for index in () if finding.note else finding.episodes:
                broken[index].add(self._text(finding.rule))
        for place, line in enumerate(self.listed):
            rules = sorted({*line.rules, *broken.get(line.episode, ())})
            self.listed[place] = line._replace(rules=rules, quality=round(line.quality / 2 ** len(rules), 3))
        content = about | {"fps": self.reader.fps, "cameras": self.cameras.names, "texts": list(self.texts)}
        content |= {"id": next(iter(self.keys.values()), ""), "episodes": self.listed}
        write_script(self.folder, "list", content | {"skeleton": {"parents": PARENTS.tolist(), "palm": PALM}})
