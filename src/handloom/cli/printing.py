"""The results of `curate` and `track`."""

import shlex
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from handloom.cli.words import count, printable
from handloom.episode import Rejection
from handloom.language import measured
from handloom.progress import duration

if TYPE_CHECKING:
    from handloom.pipeline.curate import Summary
    from handloom.pipeline.estimate import Estimate
    from handloom.pipeline.inventory import Tally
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
        f"{duration(kept_s)} of {duration(summary.input_s)}, from {len(kept)} of {count(summary.inputs, 'input')}"
    )
    if summary.carried:
        print(f"            and {count(summary.carried, 'episode')} from earlier runs")
    for name in summary.replaced:
        why = "has changed, is excluded or is in another shard"
        print(f"  Replaced  the episodes of {printable(name)}, which {why}; see {summary.kept_old}")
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
    elif summary.recipe in ("general", "ego") and measured.AUTHOR in summary.authors and not summary.task_given:
        print("            Measured motion says little. For real captions, add --vlm")
    if twins := {row["source"] for row in summary.episodes if row["near_duplicate_of"]}:
        print(
            f"  Flagged   {count(len(twins), 'near duplicate')}: see near_duplicate_of in meta/handloom/sources.parquet"
        )
    if unused := summary.unused_exclusions:
        print(printable(f"  Unused    {count(len(unused), 'exclusion')} matched no input, such as {unused[0]}"))
    print_inventory(summary.inventory)
    if projection := summary.projection:
        margin = "" if projection.margin_s is None else f", give or take {duration(projection.margin_s)}"
        print(
            f"All {count(projection.inputs, 'input')} would give about {duration(projection.usable_s)} to use{margin}."
        )
    if projection or summary.recipe in ("general", "ego"):
        return
    release = "0.3.3" if summary.format == "v2.1" else "0.6 or newer" if summary.language_columns else "0.4 or newer"
    root = shlex.quote(str(summary.out))
    print(f"Next, with lerobot {release}:")
    dataset = f"--dataset.repo_id=local/{summary.recipe} --dataset.root={root}"
    print(f"  lerobot-train {dataset} --policy.type=act --policy.push_to_hub=false")


def print_inventory(inventory: "dict[str, Tally]") -> None:
    print(f"  {'Inventory':26}{'videos':>9}{'clips':>9}{'hours':>12}{'seconds':>13}")
    for corpus, tally in inventory.items():
        lines = [
            (corpus, f"{tally.videos:,}", tally.clips, tally.input_s),
            ("  kept", "", tally.kept_clips, tally.kept_s),
        ]
        lines += [(f"  {rule}", "", tally.rejected_clips[rule], seconds) for rule, seconds in tally.rejected_s.items()]
        for name, videos, clips, seconds in lines:
            print(f"    {name:24}{videos:>9}{clips:9,}{seconds / 3600:12,.4f}{seconds:13,.1f}")


def print_estimate(estimate: "Estimate", with_vlm: bool) -> None:
    print(f"{count(estimate.inputs, 'input')}, {estimate.hours:,.4f} hours, for the recipe {estimate.recipe}")
    for rule, number in estimate.unusable.most_common():
        print(f"  Left out  {rule}: {count(number, 'input')}")
    amount = f"{count(estimate.requests, 'request')} with {count(estimate.images, 'image')}"
    amount += f" ({count(estimate.frames, 'frame')})"
    print(f"  {'The VLM' if with_vlm else 'With --vlm it'} would get about {amount}, less what the filters drop.")
    print("Nothing was written.")


def _print_rules(title: str, rejections: list[Rejection]) -> None:
    by_rule = defaultdict(list)
    for rejection in rejections:
        by_rule[rejection.rule, rejection.start_s is None].append(_duration_s(rejection))
    for line, ((rule, whole), lengths) in enumerate(by_rule.items()):
        amount = count(len(lengths), "input") if whole else f"{duration(sum(lengths))} in {count(len(lengths), 'part')}"
        print(f"  {'' if line else title:10}{rule}: {amount}")


def _print_hands(summary: "Summary", inputs: list[dict[str, Any]]) -> None:
    lenses = Counter(row["focal_source"] for row in inputs)
    advice = ". Pass --fov where it is a guess: distances depend on it" * ("guess" in lenses)
    print(f"  Lenses    {', '.join(f'{number} from {source}' for source, number in lenses.most_common())}{advice}")
    if (summary.out / "previews").exists():
        print(f"  Previews  {summary.out / 'previews'}")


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
