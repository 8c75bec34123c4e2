"""The figures of the first page."""

import shutil
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from handloom.lerobot.findings import grouped
from handloom.pipeline.inspection.scan import Scan
from handloom.pipeline.inventory import take_inventory
from handloom.pipeline.records import Records, Row
from handloom.pipeline.workspace import SNAPSHOTS_A_RULE, Workspace

LISTED = 20
TOLD = ("rule", "finding", "note", "breaks", "file", "column", "episodes", "remedy")  # of a finding


def _largest(seconds: dict[str, float]) -> list[dict[str, Any]]:
    ranked = sorted(seconds.items(), key=lambda pair: -pair[1])
    rest = [(f"{len(ranked) - LISTED:,} others", sum(s for _, s in ranked[LISTED:]))] * (len(ranked) > LISTED)
    return [{"name": name, "seconds": s} for name, s in ranked[:LISTED] + rest]


def figures(found: Scan, records: Records, task_s: dict[str, float]) -> dict[str, Any]:
    reader, frames = found.reader, sum(found.lengths.values())
    source_s: dict[str, float] = defaultdict(float)
    for row in records.sources:
        source_s[row["source"]] += row["length"] / reader.fps
    inventory = take_inventory(records.sources, records.rejections)
    findings = sorted(grouped(reader.findings), key=lambda each: (each.note, each.rule, each.column or ""))
    return {
        "format": reader.version,
        "fps": reader.fps,
        "episodes": len(found.lengths),
        "frames": frames,
        "seconds": frames / reader.fps,
        "by_source": _largest(source_s),
        "by_task": _largest(task_s),
        "inventory": {corpus: tally.as_json() for corpus, tally in inventory.items()},
        "findings": [{key: getattr(each, key) for key in TOLD} for each in findings],
    }


def examples(root: Path, records: Records, folder: Path) -> list[dict[str, Any]]:
    """Each rule's count and a few of its rejections, those first of which `curate` has left a picture."""
    workspace, counts = Workspace.of(root), Counter(row["rule"] for row in records.rejections)
    pictured = set(workspace.snapshots.glob("*.jpg"))
    chosen: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for row in records.rejections:
        with_picture, without = chosen[row["rule"]]
        if len(with_picture) < SNAPSHOTS_A_RULE and pictured and (path := workspace.snapshot(row)) in pictured:
            shutil.copyfile(path, folder / path.name)
            with_picture.append(row | {"picture": path.name})
        elif len(without) < SNAPSHOTS_A_RULE:
            without.append(row | {"picture": None})
    return [
        {"rule": rule, "count": count, "rows": [*chosen[rule][0], *chosen[rule][1]][:SNAPSHOTS_A_RULE]}
        for rule, count in counts.most_common()
    ]
