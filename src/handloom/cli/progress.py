"""Progress on stderr: bars in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_EVERY_S = 60


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float], None]]:
    if not sys.stderr.isatty():
        starts_s: dict[str, float] = {}
        next_line_s: dict[str, float] = {}

        def log(step: str, done: float, total: float) -> None:
            if (now_s := time.monotonic()) > next_line_s.get(step, -1):
                next_line_s[step], taken_s = now_s + LOG_EVERY_S, now_s - starts_s.setdefault(step, now_s)
                left = f", {timedelta(seconds=round(taken_s * (total / done - 1)))} left" if taken_s and done else ""
                print(f"{step}: {done / max(total, 1):.0%}{left}", file=sys.stderr)

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    steps: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bars:

        def update(step: str, done: float, total: float) -> None:
            if step not in steps:
                steps[step] = bars.add_task(step)
            bars.update(steps[step], completed=done, total=total)

        yield update
