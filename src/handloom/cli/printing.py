"""The results of `curate` and `track`."""

import shlex
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from handloom.cli.words import count, printable
from handloom.episode import Rejection

if TYPE_CHECKING:
    from handloom.pipeline.curate import Summary
    from handloom.pipeline.track import TrackSummary

MAX_ALIKE = 5


def print_empty_inputs(rejections: list[Rejection], kept: set[str]) -> None:
    """One line for each input that gave nothing."""
    by_source = defaultdict(list)
    for rejection in rejections:
        if rejection.start_s is None or rejection.source not in kept:
            by_source[rejection.source].append(rejection)
    by_finding = defaultdict(list)
    for source, own in by_source.items():
        main = max(own, key=_duration_s)
        by_finding[main.finding if main.start_s is None else f"gave no episode: {main.finding}"].append(source)
    for finding, sources in by_finding.items():
        names = sources if len(sources) <= MAX_ALIKE else [f"{sources[0]} and {len(sources) - 1:,} more"]
        for name in names:
            print(printable(f"{name}: {finding}"))


def print_summary(summary: "Summary") -> None:
    kept = {row["source"]: row for row in summary.episodes}
    kept_s = sum(row["length"] for row in summary.episodes) / summary.fps
    print_empty_inputs(summary.rejections, set(kept))
    size = f"{summary.size[0]}x{summary.size[1]}" if summary.size else "no cameras"
    noun = "action" if summary.recipe == "hands" else "span"
    print(f"{summary.out}: LeRobot {summary.format}, {size} at {summary.fps} fps")
    print(
        f"  Kept      {count(len(summary.episodes), 'episode')} with {count(summary.authors.total(), noun)}, "
        f"{_time(kept_s)} of {_time(summary.input_s)}, from {len(kept)} of {count(summary.inputs, 'input')}"
    )
    if summary.carried:
        print(f"            and {count(summary.carried, 'episode')} from earlier runs")
    for name in summary.replaced:
        print(f"  Replaced  the episodes of {printable(name)}, which has changed; see {summary.kept_old}")
    _print_rules("Left out", [each for each in summary.rejections if not each.masked])
    _print_rules("Masked", [each for each in summary.rejections if each.masked])
    if summary.authors:
        print(f"  Captions  {', '.join(f'{spans} by {author}' for author, spans in summary.authors.most_common())}")
    elif not summary.task_given:
        print(
            printable(f"  Task      {summary.episodes[0]['task']!r}, from the input's name. Set a real one with --task")
        )
    if summary.recipe == "hands":
        _print_hands(summary, list(kept.values()))
    release, root = "0.3.3" if summary.format == "v2.1" else "0.4 or newer", shlex.quote(str(summary.out))
    print(f"Next, with lerobot {release}:")
    dataset = f"--dataset.repo_id=local/{summary.recipe} --dataset.root={root}"
    print(f"  lerobot-train {dataset} --policy.type=act --policy.push_to_hub=false")


def _print_rules(title: str, rejections: list[Rejection]) -> None:
    by_rule = defaultdict(list)
    for rejection in rejections:
        by_rule[rejection.rule, rejection.start_s is None].append(_duration_s(rejection))
    for line, ((rule, whole), lengths) in enumerate(by_rule.items()):
        amount = count(len(lengths), "input") if whole else f"{_time(sum(lengths))} in {count(len(lengths), 'part')}"
        print(f"  {'' if line else title:10}{rule}: {amount}")


def _print_hands(summary: "Summary", inputs: list[dict[str, Any]]) -> None:
    lenses = Counter(row["focal_source"] for row in inputs)
    advice = ". Pass --fov where it is a guess: distances depend on it" * ("guess" in lenses)
    print(f"  Lenses    {', '.join(f'{number} from {source}' for source, number in lenses.most_common())}{advice}")
    if (summary.out / "previews").exists():
        print(f"  Previews  {summary.out / 'previews'}")
    else:
        print("Look before you train: add --preview to the same command.")


def print_tracked(summary: "TrackSummary") -> None:
    print_empty_inputs(summary.rejections, set())
    for video in summary.tracked:
        left, right = video.seen
        hands = f"left {left:.0%}, right {right:.0%}, {count(video.actions, 'action')}" if left or right else "no hands"
        lens = f"{video.fov_deg:.0f} degrees ({video.focal_source})"
        found = f"{count(video.frames, 'frame')}, {hands}, {lens}"
        print(printable(f"{video.source}: {found} -> {video.path}"))


def _duration_s(rejection: Rejection) -> float:
    return (rejection.end_s or 0) - (rejection.start_s or 0)


def _time(seconds: float) -> str:
    return (
        f"{seconds:.1f} s"
        if seconds < 300
        else f"{seconds / 60:.1f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )
