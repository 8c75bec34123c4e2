"""One way to ask a vision-language model, wherever it runs. Replies are kept, so nothing is paid for twice."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

import cv2
import numpy as np

from handloom.files import digest, write_json

Parsed = TypeVar("Parsed")
Schema = dict[str, Any] | None


class BadReply(Exception):
    """The model answered, but not with what was asked for. The run goes on."""


class Backend(Protocol):
    concurrency: int

    @property
    def name(self) -> str:
        """The model's."""

    def complete(self, prompt: str, pictures: Sequence[np.ndarray], schema: Schema = None) -> str:
        """`schema` is the JSON that the prompt asks for, for a backend that can enforce it."""

    def check(self) -> None:
        """Fails now, rather than after hours of tracking, if the model cannot be had."""

    def close(self) -> None: ...


class Vlm:
    def __init__(self, backend: Backend, cache: Path) -> None:
        self.backend, self.cache = backend, cache
        self.guard = threading.Lock()
        self.asking: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def ask(
        self,
        prompts: Sequence[str],
        parse: Callable[[str], Parsed],
        pictures: Callable[[], Sequence[np.ndarray]] = list,
        pictures_id: str = "",
        schema: Schema = None,
    ) -> Parsed:
        """Tries each prompt until `parse` raises no `BadReply`.

        `pictures_id` stands for the pictures, which are only made if they are sent.
        """
        made = None
        for text in prompts:
            key = digest(self.backend.name, text, pictures_id)
            path = self.cache / key[:2] / f"{key}.json"
            with self.guard:
                turn = self.asking.setdefault(key, threading.Lock())
            with turn:  # two spans may ask the same thing at the same time
                if not path.exists():
                    made = pictures() if made is None else made
                    write_json(path, self.backend.complete(text, made, schema))
            with suppress(BadReply):
                return parse(json.loads(path.read_bytes()))
        raise BadReply("no reply was usable")


def tiled(pictures: Sequence[np.ndarray], at_most: int) -> list[np.ndarray]:
    """The same pictures in at most so many, each a grid that reads like a page."""
    if len(pictures) <= at_most:
        return list(pictures)
    together = -(-len(pictures) // at_most)
    height, width, _ = pictures[0].shape
    columns = min(together, max(1, round((together * height / width) ** 0.5)))
    grids = []
    for start in range(0, len(pictures), together):
        cells = [*pictures[start : start + together]]
        cells += [np.zeros_like(cells[0])] * (-len(cells) % columns)
        grids.append(cv2.vconcat([cv2.hconcat(cells[row : row + columns]) for row in range(0, len(cells), columns)]))
    return grids
