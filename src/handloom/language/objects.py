"""Names the thing at a hand, with an embedded model, where it is confident."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import softmax

from handloom.arrays import load_npy
from handloom.drawing.overlays import Projector
from handloom.episode import HEAD, Clip, Episode, Span
from handloom.files import atomic, digest
from handloom.geometry.arms import SIDES
from handloom.geometry.poses import transform
from handloom.judges.loading import Place
from handloom.judges.matcher import Matcher
from handloom.language import measured
from handloom.language.vocabulary import NOTHING, THINGS

TEMPLATES = ("a photo of a hand holding a {}.", "a photo of a {}.")
CROP_M, CROP_PX = 0.22, 224
CROPS_A_JOB = 64
SHARPNESS = 100.0  # SigLIP's own scale from cosines to log odds is about this
MIN_SUPPORT, MIN_SEEN = 0.27, 0.4
NEIGHBOUR_SAY, NEIGHBOUR_S = 0.7, 2.0
MIN_APART_M = 0.1  # a span's two ends must be this far apart for a crop of one not to show the other
_GRIP = [4, 8, 12]
_LOOKS = [look for thing in THINGS for look in thing]
_THING_OF_LOOK = np.repeat(np.arange(len(THINGS) + 1), [*map(len, THINGS), len(NOTHING)])


class Glance(NamedTuple):
    """A crop of one row's picture, at the place in the world where a hand's fingers are in `grip_row`."""

    row: int
    side: int
    grip_row: int


@dataclass(frozen=True)
class NameObjects:
    matcher: Matcher
    cache: Path
    decoders: Place

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        spans = list(episode.spans)
        during = [Glance(row, SIDES.index(span.hand), row) for span in spans for row in _rows(episode, span)]
        chances = self._chances(episode, during).reshape(len(spans), 3, -1)
        support = np.array([_support(episode, index, chances) for index in range(len(spans))])
        named = {int(index): int(support[index].argmax()) for index in np.flatnonzero(support.max(1) >= MIN_SUPPORT)}
        away = {index: _glances_away(episode, spans[index]) for index in named}
        elsewhere = iter(self._chances(episode, [glance for pair in away.values() for glance in pair]))
        for index, thing in named.items():
            # How clearly it lay at the goal before the hand came, and at the start after the hand had gone.
            lying = np.array([next(elsewhere)[thing] for _ in away[index]] or [0, 0]) / support[index, thing]
            held = _held(np.maximum(lying, chances[index, ::2, -1]))
            caption = measured.sentence(measured.measure(episode, spans[index]), THINGS[thing][0], held)
            spans[index] = replace(spans[index], caption=caption, author=f"{measured.AUTHOR} and {self.matcher.name}")
        yield replace(episode, spans=tuple(spans))

    def _chances(self, episode: Episode, glances: list[Glance]) -> np.ndarray:
        """For each glance: of each thing and, last, of nothing."""
        if not glances:
            return np.empty(0)
        distinct = sorted(set(glances))
        key = digest(self.matcher.model, episode.id, episode.clips[HEAD].canvas, distinct)
        path = self.cache / key[:2] / f"{key}.npy"
        if not path.exists():
            with atomic(path) as scratch:
                np.save(scratch, self.matcher.pictures(_crops(episode, distinct, self.decoders)))
        embeddings = load_npy(path)[[bisect_left(distinct, glance) for glance in glances]]
        return softmax(SHARPNESS * embeddings @ self._phrases.T, -1) @ np.eye(len(THINGS) + 1)[_THING_OF_LOOK]

    @cached_property
    def _phrases(self) -> np.ndarray:
        """A unit vector for each look of each thing, then for each look of nothing."""
        texts = [template.format(look) for look in _LOOKS for template in TEMPLATES]
        vectors = self.matcher.phrases([*texts, *(f"a photo of {look}." for look in NOTHING)])
        things = vectors[: len(texts)].reshape(len(_LOOKS), len(TEMPLATES), -1).mean(1)
        return np.concatenate([things / np.linalg.norm(things, axis=1, keepdims=True), vectors[len(texts) :]])


def _support(episode: Episode, index: int, chances: np.ndarray) -> np.ndarray:
    """For each thing. One stays in hand for a while, and often in both, so the spans around have a say."""
    span = episode.spans[index]
    gaps = np.array([max(0, other.start - span.stop, span.start - other.stop) for other in episode.spans])
    same_hand = np.array([other.hand == span.hand for other in episode.spans])
    weights = NEIGHBOUR_SAY * np.exp(-gaps / episode.fps / NEIGHBOUR_S) * np.where(same_hand, 1, 0.5)
    weights[index] = 1
    near = weights > 0.01
    # The best two of three glances: a reach has the thing at its end only, a retreat at its start.
    return np.average(np.sort(chances[near, :, :-1], 1)[:, 1:].mean(1), 0, weights[near])


def _held(not_in_hand: np.ndarray) -> tuple[bool, bool]:
    """At the start and at the end, given the evidence against each."""
    fetched, left = not_in_hand.tolist()
    return (True, True) if max(fetched, left) < MIN_SEEN else (left > fetched, left <= fetched)


def _rows(episode: Episode, span: Span) -> tuple[int, int, int]:
    """Spans that touch share a glance."""
    return span.start, (span.start + span.stop) // 2, span.stop - (episode.span_at(span.stop, span.hand) is None)


def _glances_away(episode: Episode, span: Span) -> list[Glance]:
    """At the goal before the hand gets there, and at the start after it has left."""
    side, first, last = SIDES.index(span.hand), span.start, span.stop - 1
    knuckle_m = episode.joints_world[:, side, 9]
    apart_m = np.linalg.norm(knuckle_m[last] - knuckle_m[first])
    return [Glance(first, side, last), Glance(last, side, first)] if apart_m > MIN_APART_M else []


def _crops(episode: Episode, glances: list[Glance], decoders: Place) -> Iterator[np.ndarray]:
    projector, clip, squares = Projector(episode), episode.clips[HEAD], []
    for row, side, grip_row in glances:
        grip_m = transform(projector.camera_from_world[row], episode.joints_world[grip_row, side, _GRIP].mean(0)[None])
        crop_m = CROP_M if row == grip_row else CROP_M / 2  # it needs no room for a hand
        side_px = int(np.clip(crop_m / np.linalg.norm(grip_m) * projector.lens.fx, 16, min(clip.canvas)))
        corner = projector.lens.project(grip_m)[0] - side_px / 2
        squares.append([row, *np.clip(corner, 0, np.subtract(clip.canvas, side_px)), side_px])
    for start in range(0, len(squares), CROPS_A_JOB):
        yield from decoders.run(_cut, clip, np.array(squares[start : start + CROPS_A_JOB]).astype(int))


def _cut(clip: Clip, squares: np.ndarray) -> list[np.ndarray]:
    return [
        cv2.resize(
            picture.rgb[top : top + side_px, left : left + side_px],
            (CROP_PX, CROP_PX),
            interpolation=cv2.INTER_AREA if side_px > CROP_PX else cv2.INTER_CUBIC,
        )
        for (_, left, top, side_px), picture in zip(squares.tolist(), clip.read(squares[:, 0]), strict=True)
    ]
