"""Where every second of the input went, by corpus and by rule."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from handloom.pipeline.records import Row

ROUNDING_S = 0.15
SPAN_ONLY = "not_an_action"  # it drops a span, and keeps the rows


@dataclass
class Tally:
    videos: int = 0  # files
    clips: int = 0  # inputs, of which a file may hold many
    input_s: float = 0.0
    kept_clips: int = 0
    episodes: int = 0
    kept_s: float = 0.0
    rejected_clips: Counter[str] = field(default_factory=Counter)  # those that gave nothing, by their main rule
    rejected_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def as_json(self) -> dict[str, Any]:
        rules = {rule: {"clips": self.rejected_clips[rule], "hours": s / 3600} for rule, s in self.rejected_s.items()}
        kept = {"clips": self.kept_clips, "episodes": self.episodes, "hours": self.kept_s / 3600}
        return {
            "videos": self.videos,
            "clips": self.clips,
            "hours": self.input_s / 3600,
            "kept": kept,
            "rejected": rules,
        }


def _covered_s(episodes: list[Row]) -> float:
    """With `--split-spans` the two hands' episodes overlap."""
    total_s, reached_s = 0.0, 0.0
    for row in sorted(episodes, key=lambda row: row["start_s"]):
        total_s += max(row["end_s"] - max(row["start_s"], reached_s), 0)
        reached_s = max(reached_s, row["end_s"])
    return total_s


def take_inventory(episodes: Iterable[Row], rejections: Iterable[Row]) -> dict[str, Tally]:
    """An input that could not be opened counts as a clip of no length."""
    inputs: dict[object, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for kind, rows in enumerate((episodes, rejections)):
        for row in rows:
            if not (row.get("masked") or row.get("rule") == SPAN_ONLY):
                inputs[row["source"], row["path_id"], row.get("content_id")][kind].append(row)
    tallies: dict[str, Tally] = defaultdict(Tally)
    files = defaultdict(set)
    for kept, rejected in inputs.values():
        first = (kept + rejected)[0]
        corpus, input_s = first.get("corpus") or "videos", first.get("input_s")
        lost: dict[str, float] = defaultdict(float)
        for row in rejected:
            lost[row["rule"]] += (input_s or 0) if row.get("start_s") is None else row["end_s"] - row["start_s"]
        tally, kept_s = tallies[corpus], _covered_s(kept)
        # Records of format version 1 give no length. Others differ by the frame that another rate rounds to.
        if input_s is None or abs(input_s - kept_s - sum(lost.values())) < ROUNDING_S:
            input_s = kept_s + sum(lost.values())
        files[corpus].add(first.get("file_id") or first["path_id"])
        tally.videos, tally.clips = len(files[corpus]), tally.clips + 1
        tally.input_s += input_s
        tally.kept_clips, tally.episodes = tally.kept_clips + bool(kept), tally.episodes + len(kept)
        tally.kept_s += kept_s
        tally.rejected_clips.update([] if kept else [max(lost, key=lost.__getitem__)])
        for rule, seconds in lost.items():
            tally.rejected_s[rule] += seconds
    return dict(tallies)


@dataclass(frozen=True)
class Projection:
    inputs: int
    usable_s: float
    margin_s: float | None  # two standard errors; None from a single input


def project(episodes: list[Row], tried: int, found: int) -> Projection:
    """From a random sample of `tried` inputs, which gave `episodes`, to all that were found."""
    by_input = defaultdict(list)
    for row in episodes:
        by_input[row["content_id"]].append(row)
    kept_s = [*map(_covered_s, by_input.values()), *[0.0] * (tried - len(by_input))]
    margin_s = 2 * found * statistics.stdev(kept_s) * ((1 - tried / found) / tried) ** 0.5 if tried > 1 else None
    return Projection(found, found * statistics.fmean(kept_s), margin_s)
