"""What the default filters keep of real clips."""

from collections import defaultdict
from pathlib import Path

import handloom
from bench.commands import scratch

RUNS = [
    ("general", "general"),
    ("ego", "ego"),
    ("ego", "egodex/*.mp4"),
    ("general", "egodex/*.mp4"),
    ("robot", "lerobot/so101*"),
    ("robot", "lerobot/gr1*"),
    ("ego", "lerobot/[dfg]*/videos"),
]


def run(data: Path) -> None:
    for recipe, pattern in RUNS:
        with scratch() as folder:
            summary = handloom.curate(sorted(data.glob(pattern)), folder / "out", recipe=recipe)
        kept_s = sum(tally.kept_s for tally in summary.inventory.values())
        print(f"{recipe} on {pattern}: {kept_s:.1f} of {summary.input_s:.1f} s kept")
        lost_s: dict[tuple[str, str], float] = defaultdict(float)
        for each in summary.rejections:
            lost_s[each.source, each.rule] += (each.end_s or 0) - (each.start_s or 0)
        for (source, rule), seconds in lost_s.items():
            print(f"  {source[-50:]:52}{rule:12}{seconds:5.1f} s")
