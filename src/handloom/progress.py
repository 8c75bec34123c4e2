"""How a run tells its caller how far it is."""

import threading
from collections.abc import Callable

# A step's name, and how much of it is done out of how much.
Progress = Callable[[str, float, float], None]


def silent(step: str, done: float, total: float) -> None:
    pass


def duration(seconds: float) -> str:
    if seconds < 300:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


class Meter:
    """One step, which threads advance item by item."""

    def __init__(self, progress: Progress, step: str, items: int) -> None:
        self.progress, self.step, self.items = progress, step, items
        self.shares: dict[object, float] = {}
        self.done = 0.0
        self.lock = threading.Lock()
        progress(step, 0, items)

    def reach(self, item: object, share: float = 1.0) -> None:
        with self.lock:
            self.done += share - self.shares.get(item, 0)
            self.shares[item] = share
            self.progress(self.step, self.done, self.items)
