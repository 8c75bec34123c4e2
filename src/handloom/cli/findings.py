"""The results of `check`, `convert` and `push`."""

import json
import shlex
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from handloom.cli.words import count, printable
from handloom.lerobot.findings import RULES, Finding, grouped

if TYPE_CHECKING:
    from handloom.pipeline.check import Checked, Report
    from handloom.pipeline.convert import Converted
    from handloom.pipeline.push import Pushed


def _folded(findings: list[Finding]) -> list[Finding]:
    """The same words about several columns are said once."""
    alike: dict[object, list[Finding]] = {}
    for each in grouped(findings):
        alike.setdefault((each.rule, each.finding, each.file, each.remedy, *each.episodes), []).append(each)
    return [
        replace(same[0], column=", ".join(filter(None, (each.column for each in same)))) if same[1:] else same[0]
        for same in alike.values()
    ]


def print_report(report: "Report") -> None:
    if report.error:
        print(printable(f"{report.dataset}: UNREADABLE. {report.error}"))
        return
    size = f"LeRobot {report.format}, {count(report.episodes, 'episode')}, {count(report.frames, 'frame')}"
    print(printable(f"{report.dataset}: {size}"))
    order = list(RULES)
    findings = sorted(_folded(report.findings), key=lambda each: (each.note, order.index(each.rule)))
    for _, same in groupby(findings, lambda each: (each.note, each.rule, each.remedy, each.breaks)):
        for each in same:
            print(printable(f"  {'note  ' if each.note else 'DEFECT'} {each.rule}: {each}"))
        if not each.note:
            breaks = f"Breaks {' and '.join(each.breaks)}. " * bool(each.breaks)
            print(printable(f"         {breaks}Remedy: {each.remedy}"))
    defects = [each for each in findings if not each.note]
    if not defects:
        print(f"  Sound, with {count(len(findings), 'note')}." if findings else "  Sound.")
        return
    repaired = sum(bool(RULES[each.rule].repair) for each in defects)
    breaks = f"It breaks {' and '.join(report.breaks)}." if report.breaks else "The official loader opens it."
    command = f"handloom convert {shlex.quote(report.dataset)} -o NEW"
    print(
        printable(f"  {count(len(defects), 'defect')}. {breaks}{f' `{command}` repairs {repaired}.' * bool(repaired)}")
    )


def print_checked(checked: "Checked", as_json: bool) -> None:
    if as_json:
        print(json.dumps(checked.as_json(), indent=1))
        return
    for number, report in enumerate(checked.reports):
        print(end="\n" * bool(number))
        print_report(report)
    if checked.mergeable or checked.obstacles:
        print()
    for group in checked.mergeable:
        print(printable(f"Can be merged: {' '.join(map(shlex.quote, group))}"))
    for other, pairs in groupby(checked.obstacles, lambda pair: pair[1]):
        nearest = min(pairs, key=lambda pair: len(checked.obstacles[pair]))
        reasons = checked.obstacles[nearest]
        more = f" (and {len(reasons) - 1} more; --json has all)" * (len(reasons) > 1)
        print(printable(f"Cannot be merged with any before it: {other}. Against {nearest[0]}, {reasons[0]}{more}"))


def print_converted(converted: "Converted") -> None:
    size = f"{count(converted.episodes, 'episode')}, {count(converted.frames, 'frame')}"
    print(
        printable(
            f"{converted.out}: {'VITRA-1M' if converted.format == 'vitra' else f'LeRobot {converted.format}'}, {size}"
        )
    )
    for change in converted.changes:
        print(printable(f"  Changed  {change}"))
    for name, finding in converted.remaining:
        print(printable(f"  Remains  {name}: {finding}. Use {finding.flag or 'no --keep-binary'}"))
    if converted.format != "vitra":
        print(printable(f"Next, to decode every picture: handloom check {shlex.quote(str(converted.out))}"))


def print_pushed(pushed: "Pushed", asked_public: bool) -> None:
    access = "private" if pushed.private else "public"
    print(f"{pushed.url}: {count(pushed.files, 'file')}, {access}, tagged {pushed.tag}")
    if pushed.private and asked_public:
        print("  The repository was private already, and stays so. Its settings page makes it public.")
    if pushed.left_out:
        print(printable(f"  Not uploaded: {', '.join(pushed.left_out)}"))
