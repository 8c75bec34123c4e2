"""NumPy's files, read by one thread at a time.

NumPy parses their headers with `ast`, which in early releases of Python 3.11 and 3.12 fails if two threads are in it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

_parsing = threading.RLock()


def load_npy(path: Path) -> np.ndarray:
    with _parsing:
        return np.load(path)


@contextmanager
def open_npz(path: Path) -> Iterator[Any]:
    with _parsing, np.load(path) as file:
        yield file
