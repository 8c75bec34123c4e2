"""How long a decoder has kept this process waiting, so that a worker can give up on one that hangs."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Step = TypeVar("Step")
_since_s: dict[object, float] = {}


@contextmanager
def waiting() -> Iterator[None]:
    _since_s[call := object()] = time.monotonic()
    try:
        yield
    finally:
        del _since_s[call]


def watched(steps: Iterable[Step]) -> Iterator[Step]:
    """What the reader does between two steps does not count."""
    remaining = iter(steps)
    while True:
        with waiting():
            try:
                step = next(remaining)
            except StopIteration:
                return
        yield step


def longest_wait_s() -> float:
    now_s = time.monotonic()
    return now_s - min(_since_s.copy().values(), default=now_s)
