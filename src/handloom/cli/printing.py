"""Progress on stderr, results on stdout."""

import shlex
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress as Bars
from rich.progress import TaskID

from handloom.episode import Rejection
from handloom.pipeline.progress import Progress

if TYPE_CHECKING:
    from handloom.pipeline.curate import Summary
    from handloom.pipeline.track import TrackSummary

LOG_EVERY_S = 60


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    steps: dict[str, TaskID] = {}
    next_line_s: dict[str, float] = {}
    with Bars(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4) as bars:

        def update(step: str, done: float, total: float) -> None:
            if step not in steps:
                steps[step] = bars.add_task(step, total=total)
            if not console.is_terminal and time.monotonic() > next_line_s.get(step, -1):
                next_line_s[step] = time.monotonic() + LOG_EVERY_S
                print(f"{step}: {done / max(total, 1):.0%}", file=sys.stderr)
            bars.update(steps[step], completed=done)

        yield update


def print_empty_inputs(rejections: list[Rejection], kept: set[str]) -> None:
    """One line for each input that gave nothing."""
    by_source = defaultdict(list)
    for rejection in rejections:
        if rejection.start_s is None or rejection.source not in kept:
            by_source[rejection.source].append(rejection)
    for source, own in by_source.items():
        main = max(own, key=_duration_s)
        print(f"{_printable(source)}: {main.finding if main.start_s is None else f'gave no episode: {main.finding}'}")


def print_summary(summary: "Summary") -> None:
    kept = {row["source"]: row for row in summary.episodes}
    kept_s = sum(row["length"] for row in summary.episodes) / summary.fps
    print_empty_inputs(summary.rejections, set(kept))
    width, height = summary.size
    print(f"{summary.out}: LeRobot {summary.format}, {width}x{height} at {summary.fps} fps")
    print(
        f"  Kept      {_count(len(summary.episodes), 'episode')} with {_count(summary.authors.total(), 'action')}, "
        f"{_time(kept_s)} of {_time(summary.input_s)}, from {len(kept)} of {_count(summary.inputs, 'input')}"
    )
    if summary.carried:
        print(f"            and {_count(summary.carried, 'episode')} from earlier runs")
    for name in summary.replaced:
        print(f"  Replaced  the episodes of {_printable(name)}, which has changed; see {summary.kept_old}")
    by_rule = defaultdict(list)
    for rejection in summary.rejections:
        by_rule[rejection.rule, rejection.start_s is None].append(_duration_s(rejection))
    for line, ((rule, whole), lengths) in enumerate(by_rule.items()):
        amount = _count(len(lengths), "input") if whole else f"{_time(sum(lengths))} in {_count(len(lengths), 'part')}"
        print(f"  {'' if line else 'Left out':10}{rule}: {amount}")
    print(f"  Captions  {', '.join(f'{count} by {author}' for author, count in summary.authors.most_common())}")
    lenses = Counter(row["focal_source"] for row in kept.values())
    advice = ". Pass --fov where it is a guess: distances depend on it" * ("guess" in lenses)
    print(f"  Lenses    {', '.join(f'{count} from {source}' for source, count in lenses.most_common())}{advice}")
    if (summary.out / "previews").exists():
        print(f"  Previews  {summary.out / 'previews'}")
    else:
        print("Look before you train: add --preview to the same command.")
    release, root = "0.3.3" if summary.format == "v2.1" else "0.4 or newer", shlex.quote(str(summary.out))
    print(f"Next, with lerobot {release}:")
    dataset = f"--dataset.repo_id=local/hands --dataset.root={root}"
    print(f"  lerobot-train {dataset} --policy.type=act --policy.push_to_hub=false")


def print_tracked(summary: "TrackSummary") -> None:
    print_empty_inputs(summary.rejections, set())
    for video in summary.tracked:
        left, right = video.seen
        hands = (
            f"left {left:.0%}, right {right:.0%}, {_count(video.actions, 'action')}" if left or right else "no hands"
        )
        lens = f"{video.fov_deg:.0f} degrees ({video.focal_source})"
        found = f"{_count(video.frames, 'frame')}, {hands}, {lens}"
        print(_printable(f"{video.source}: {found} -> {video.path}"))


def _duration_s(rejection: Rejection) -> float:
    return (rejection.end_s or 0) - (rejection.start_s or 0)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _time(seconds: float) -> str:
    return (
        f"{seconds:.1f} s"
        if seconds < 300
        else f"{seconds / 60:.1f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def _printable(name: str) -> str:
    """A file's name cannot break the line or steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in name)
