"""Chooses who writes the captions."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from handloom.episode import Episode, Stage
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


@contextmanager
def captioners(settings: Captioning, cache: Path) -> Iterator[list[Stage]]:
    """Measured motion first: it is what stands where a model has nothing better to say."""
    if settings.vlm:
        backend = _backend(settings.vlm, settings)
        requests = ThreadPoolExecutor(backend.concurrency)
        try:
            with closing(backend):
                backend.check()
                yield [describe_motion, Instruct(Vlm(backend, cache), requests)]
        finally:
            requests.shutdown(wait=False, cancel_futures=True)
    elif settings.objects.lower() != "none":
        yield [describe_motion, NameObjects(Matcher(settings.objects), cache)]
    else:
        yield [describe_motion]


def _backend(vlm: str, settings: Captioning) -> Backend:
    if not vlm.lower().startswith(("http://", "https://")):
        return Local(vlm)
    return Server(
        vlm,
        model=settings.vlm_model,
        key=os.environ.get(settings.vlm_key_env, "").strip(),
        concurrency=settings.vlm_requests,
        max_images=settings.vlm_images,
        patience_s=settings.vlm_patience_s,
    )
