"""What can be wrong with a dataset, whom it breaks, and what `convert` does about it."""

import shlex
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

V2, V3, TRAINER, GROOT = "lerobot 0.3.3", "lerobot 0.6.1", "lerobot-train", "GR00T"
BOTH = (V2, V3)
EPISODES, CAMERA, COLUMN = "--drop-episodes {episodes}", "--drop-camera {column}", "--drop-column {column}"
EITHER = f"{EPISODES}, or {CAMERA}"
MAX_LISTED = 1000  # findings of one rule and column; the last stands for all further episodes too


@dataclass(frozen=True)
class Rule:
    breaks: tuple[str, ...] = ()  # of V2 and V3, only the one that reads the dataset's format counts
    repair: str = ""  # what `convert` does unasked
    flag: str = ""  # else, how to make it leave that part out or mend it
    blocks: bool = False  # without the flag no dataset can be written
    note: bool = False


RULES = {
    "meta_syntax": Rule((*BOTH, GROOT), "rewrites the file"),
    "info_field": Rule(BOTH, "fills it in"),
    "fps": Rule((V2,), "declares the true rate"),
    "totals": Rule(repair="counts again"),
    "splits": Rule(repair="fits the splits to the episodes"),
    "path_template": Rule(BOTH, "writes the standard paths"),
    "unsafe_path": Rule(flag=CAMERA, blocks=True),
    "episode_list": Rule(BOTH, "lists the episodes that the data holds"),
    "episode_numbers": Rule(BOTH, "numbers the episodes from 0"),
    "episode_places": Rule((V3,), "records where each episode really lies"),
    "episode_length": Rule(BOTH, "records the true length"),
    "missing_data": Rule(BOTH, flag=EPISODES, blocks=True),
    "misplaced_file": Rule(BOTH, "takes it from there"),
    "lost_data": Rule(BOTH, "keeps all whole episodes"),
    "stray_data": Rule(BOTH, "leaves it out"),
    "modality": Rule((GROOT,), "removes the entry"),
    "list_type": Rule((V2,), "writes Sequence"),
    "image_type": Rule((V2,), "marks the column as pictures"),
    "missing_index": Rule(BOTH, "adds it"),
    "absent_column": Rule((V3, TRAINER), "removes the declaration"),
    "undeclared_column": Rule((V3,), "declares it"),
    "dtype": Rule(repair="declares the stored type"),
    "shape": Rule((V3,), "declares and writes the true shape"),
    "unloadable_column": Rule(BOTH, "stores it as text, without loss"),
    "mixed_types": Rule((V2,), "casts it to the type of the other files"),
    "uneven_column": Rule(BOTH, flag=COLUMN, blocks=True),
    "wrong_dimension": Rule(BOTH, flag=EPISODES, blocks=True),
    "split_action": Rule(note=True),
    "camera_names": Rule((TRAINER,), "names its axes"),
    "indices": Rule(BOTH, "numbers the rows again"),
    "row_order": Rule(BOTH, "sorts the rows by frame_index"),
    "repeated_rows": Rule(flag=EPISODES, blocks=True),
    "first_timestamp": Rule(BOTH, "counts time from zero, and keeps the old in source_timestamp"),
    "timestamps": Rule(BOTH, "sets time from the row number, and keeps the old in source_timestamp"),
    "long_episode": Rule((V2,), flag="--format v3.0"),
    "task_table": Rule(BOTH, "writes the table again"),
    "task_index": Rule(BOTH, "takes the episode's only task"),
    "unknown_task": Rule(BOTH, flag="--task TEXT", blocks=True),
    "empty_task": Rule(flag="--task TEXT"),
    "episode_tasks": Rule(flag="--tasks-from rows, or --tasks-from episodes"),
    "missing_camera": Rule(BOTH, flag=CAMERA, blocks=True),
    "undeclared_video": Rule(repair="leaves it out", note=True),
    "missing_video": Rule(BOTH, flag=EITHER, blocks=True),
    "missing_frames": Rule(BOTH, flag=EITHER, blocks=True),
    "unmatched_frames": Rule(flag=EITHER, blocks=True),
    "extra_frames": Rule(repair="drops the tail"),
    "unused_frames": Rule(repair="leaves them out", note=True),
    "shared_frames": Rule(flag=EPISODES),
    "video_timing": Rule(BOTH, "stamps each frame with its row's time"),
    "video_info": Rule(repair="declares what the videos hold"),
    "video_size": Rule((TRAINER,), flag=EITHER, blocks=True),
    "decoding": Rule(BOTH, flag=EITHER),
    "black_camera": Rule(flag=EITHER),
    "frozen_camera": Rule(flag=EITHER),
    "missing_stats": Rule((TRAINER,), "computes them"),
    "stale_stats": Rule(repair="computes them again"),
    "narrow_quantiles": Rule(repair="computes exact quantiles"),
    "image_stats": Rule(repair="measures the pictures"),
    "constant": Rule(note=True),
    "non_finite": Rule(flag=EPISODES),
    "sentinel": Rule(flag=EPISODES),
    "invalid_quaternion": Rule(flag=EPISODES),
    "sign_flip": Rule(flag="--align-rotations"),
    "angle_wrap": Rule(flag="--align-rotations"),
    "joint_range": Rule(flag=EPISODES),
    "joint_jump": Rule(flag=EPISODES),
    "position_jump": Rule(flag=EPISODES),
    "rotation_jump": Rule(flag=EPISODES),
    "jerk": Rule(flag=EPISODES),
    "no_motion": Rule(flag=EPISODES),
}


@dataclass(kw_only=True, slots=True)
class Finding:
    rule: str
    finding: str
    note: bool  # a harmless oddity
    breaks: tuple[str, ...]
    file: str | None = None
    episodes: list[int] = field(default_factory=list)
    column: str | None = None
    row: int | None = None  # the first, within the episode
    count: int | None = None  # of rows
    measured: float | None = None
    limit: float | None = None

    @property
    def flag(self) -> str:
        return RULES[self.rule].flag.format(episodes=ranges(self.episodes), column=shlex.quote(self.column or ""))

    @property
    def remedy(self) -> str:
        repair, flag = RULES[self.rule].repair, self.flag
        return f"convert {repair}" if repair else f"convert {flag}" if flag else "none is needed"

    def __str__(self) -> str:
        episodes = f"episode{'s' * (len(self.episodes) > 1)} {ranges(self.episodes)}" if self.episodes else None
        place = ", ".join(part for part in (self.file, episodes, self.column) if part)
        return f"{place}: {self.finding}"


class Findings(list[Finding]):
    def __init__(self) -> None:
        super().__init__()
        self.loader = V2
        self.counts: Counter[tuple[str, str | None]] = Counter()
        self.last: dict[tuple[str, str | None], Finding] = {}
        self.lock = threading.Lock()

    def add(self, rule: str, finding: str, **details: Any) -> None:
        """`details` are fields of `Finding`, or one `episode`. `note` and `breaks` default to the rule's."""
        episodes = [details.pop("episode")] if "episode" in details else []
        details = {"note": RULES[rule].note, "episodes": episodes, **details}
        breaks = () if details["note"] else details.get("breaks", RULES[rule].breaks)
        details["breaks"] = tuple(name for name in breaks if name == self.loader or name not in BOTH)
        new, key = Finding(rule=rule, finding=finding, **details), (rule, details.get("column"))
        with self.lock:
            self.counts[key] += 1
            if self.counts[key] > MAX_LISTED:
                _absorb(self.last[key], new)
            else:
                self.append(new)
                self.last[key] = new


def _absorb(into: Finding, other: Finding) -> None:
    into.episodes += other.episodes
    into.count = into.count and into.count + (other.count or 0)


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    """One for each rule and column, over all episodes. Its words are those of the first."""
    groups: dict[object, list[Finding]] = {}
    for number, each in enumerate(findings):
        groups.setdefault((each.rule, each.column, each.note) if each.episodes else number, []).append(each)
    result = []
    for first, *others in groups.values():
        whole = replace(first, episodes=[*first.episodes])
        for other in others:
            _absorb(whole, other)
        whole.episodes = sorted(set(whole.episodes))
        if others:
            whole.file, whole.finding = None, f"{first.finding} (episode {first.episodes[0]}, {first.file})"
        whole.finding += f"; {whole.count} rows in all" * ((whole.count or 0) > 1)
        result.append(whole)
    return result


def ranges(numbers: Iterable[int]) -> str:
    """As `--episodes` takes them: 0-4,7."""
    spans = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
