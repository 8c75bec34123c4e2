"""Chooses who writes the captions."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from handloom.episode import Episode, Stage
from handloom.judges.loading import Place
from handloom.judges.local import Local
from handloom.judges.matcher import Matcher
from handloom.judges.server import Server
from handloom.judges.vlm import Backend, Vlm
from handloom.language import measured
from handloom.language.instructions import Instruct
from handloom.language.objects import NameObjects
from handloom.language.settings import Captioning


def describe_motion(episode: Episode) -> Iterator[Episode]:
    spans = [
        replace(span, caption=measured.sentence(measured.measure(episode, span)), author=measured.AUTHOR)
        for span in episode.spans
    ]
    yield replace(episode, spans=tuple(spans))


@dataclass(frozen=True)
class Judges:
    """The models of a run. None loads before it is asked, but for a VLM, which had better fail early."""

    cache: Path
    namer: Matcher | None
    reviewer: Matcher | None
    vlm: Vlm | None
    requests: Executor
    decoders: Place
    overlay: bool

    @cached_property
    def hand_captioners(self) -> list[Stage]:
        """Measured motion first: it is what stands where a model has nothing better to say."""
        if self.vlm:
            return [describe_motion, Instruct(self.vlm, self.requests, self.decoders, self.overlay)]
        return (
            [describe_motion, NameObjects(self.namer, self.cache, self.decoders)] if self.namer else [describe_motion]
        )


@contextmanager
def open_judges(settings: Captioning, cache: Path, decoders: Place, models: Place) -> Iterator[Judges]:
    namer, reviewer = (
        None if name.lower() == "none" else Matcher(name, models)
        for name in (settings.objects, settings.review or settings.objects)
    )
    backend = _backend(settings.vlm, settings, models) if settings.vlm else None
    with ExitStack() as stack:
        requests = ThreadPoolExecutor(backend.concurrency if backend else 1)
        stack.callback(requests.shutdown, wait=False, cancel_futures=True)
        if backend:
            stack.enter_context(closing(backend)).check()
        yield Judges(
            cache, namer, reviewer, Vlm(backend, cache) if backend else None, requests, decoders, settings.vlm_overlay
        )


def _backend(vlm: str, settings: Captioning, models: Place) -> Backend:
    if not vlm.lower().startswith(("http://", "https://")):
        return Local(vlm, models)
    return Server(
        vlm,
        model=settings.vlm_model,
        key=os.environ.get(settings.vlm_key_env, "").strip(),
        concurrency=settings.vlm_requests,
        max_images=settings.vlm_images,
        patience_s=settings.vlm_patience_s,
    )
