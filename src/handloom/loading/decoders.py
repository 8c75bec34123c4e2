"""A few open videos for each thread. Only this part of the loader needs FFmpeg."""

import gc
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import Int

from handloom.video.decoder import Decoder
from handloom.video.images import Rgb
from handloom.video.watch import watched

MAX_OPEN = 32
# From PyAV 17 on, each converter would start a thread for each core.
TO_RGB: dict[str, Any] = {"format": "rgb24"} | ({"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {})


class _Open(threading.local):
    """The decoders of this thread, the least recently used first."""

    def __init__(self) -> None:
        self.decoders: OrderedDict[tuple[Path, str], tuple[Decoder, VideoReformatter]] = OrderedDict()


_open = _Open()


def _close(keep: int = 0) -> None:
    while len(_open.decoders) > keep:
        _open.decoders.popitem(last=False)[1][0].close()


def _before_fork() -> None:
    _close()  # parent and child would share each file's position
    gc.collect()  # a child that frees one of FFmpeg's filter graphs waits for ever for its threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


def decode(path: Path, version: str, routes: Int[np.ndarray, "row 3"], rows: Int[np.ndarray, " row"]) -> Iterator[Rgb]:
    """`version` tells a file from one that has since taken its place."""
    key = path, version
    if key not in _open.decoders:
        _close(MAX_OPEN - 1)
        _open.decoders[key] = Decoder(path), VideoReformatter()
    _open.decoders.move_to_end(key)
    decoder, converter = _open.decoders[key]
    for frame in watched(decoder.frames(routes, rows)):
        yield np.asarray(converter.reformat(frame, **TO_RGB).to_ndarray(), np.uint8)
