"""Names the thing at a hand, with an embedded model, where it is confident."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from scipy.special import softmax

from handloom.drawing.overlays import Projector
from handloom.episode import HEAD, Episode, Span
from handloom.files import atomic, digest
from handloom.geometry.hand import SIDES
from handloom.judges.matcher import Matcher
from handloom.language import measured
from handloom.language.vocabulary import NOTHING, THINGS

TEMPLATES = ("a photo of a hand holding a {}.", "a photo of a {}.")
CROP_M, CROP_PX = 0.22, 224
SHARPNESS = 100.0  # SigLIP's own scale from cosines to log odds is about this
MIN_SUPPORT, MIN_SEEN = 0.23, 0.2
NEIGHBOUR_SAY, NEIGHBOUR_S = 0.7, 2.0
_GRIP = [4, 8, 12]
_LOOKS = [look for thing in THINGS for look in thing]
_THING_OF_LOOK = np.repeat(np.arange(len(THINGS) + 1), [*map(len, THINGS), len(NOTHING)])


@dataclass(frozen=True)
class NameObjects:
    matcher: Matcher
    cache: Path

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        chances = self.chances(self.embeddings(episode))
        yield replace(episode, spans=tuple(self._name(episode, index, chances) for index in range(len(chances))))

    def embeddings(self, episode: Episode) -> np.ndarray:
        """Of what is at the fingers at each span's start, middle and end."""
        key = digest(self.matcher.model, episode.id, episode.clips[HEAD].canvas, CROP_M)
        path = self.cache / key[:2] / f"{key}.npy"
        if not path.exists():
            looks = [(row, SIDES.index(span.hand)) for span in episode.spans for row in _rows(episode, span)]
            distinct = sorted(set(looks))
            vectors = self.matcher.pictures(grip_crops(episode, distinct))
            order = {look: index for index, look in enumerate(distinct)}
            with atomic(path) as scratch:
                np.save(scratch, vectors[[order[look] for look in looks]].reshape(len(episode.spans), 3, -1))
        return np.load(path)

    def chances(self, embeddings: np.ndarray) -> np.ndarray:
        """Of each thing and, last, of nothing."""
        texts = [template.format(look) for look in _LOOKS for template in TEMPLATES]
        vectors = self.matcher.phrases([*texts, *(f"a photo of {look}." for look in NOTHING)])
        things = vectors[: len(texts)].reshape(len(_LOOKS), len(TEMPLATES), -1).mean(1)
        phrases = np.concatenate([things / np.linalg.norm(things, axis=1, keepdims=True), vectors[len(texts) :]])
        return softmax(SHARPNESS * embeddings @ phrases.T, -1) @ np.eye(len(THINGS) + 1)[_THING_OF_LOOK]

    def _name(self, episode: Episode, index: int, chances: np.ndarray) -> Span:
        span = episode.spans[index]
        gaps_s = (
            np.array([max(0, other.start - span.stop, span.start - other.stop) for other in episode.spans])
            / episode.fps
        )
        same_hand = np.array([other.hand == span.hand for other in episode.spans])
        # A thing stays in hand for a while, and often in both, so the spans around have a say.
        weights = NEIGHBOUR_SAY * np.exp(-gaps_s / NEIGHBOUR_S) * np.where(same_hand, 1, 0.5)
        weights[index] = 1
        near = weights > 0.01
        # The best two of three looks: a reach has the thing at its end only, a retreat at its start.
        support = np.average(np.sort(chances[near, :, :-1], 1)[:, 1:].mean(1), 0, weights[near])
        thing = int(support.argmax())
        if support[thing] < MIN_SUPPORT:
            return span
        seen = chances[..., thing] > MIN_SEEN * support[thing]
        touching = [i for i in np.flatnonzero(same_hand & (gaps_s < 0.5)) if i != index and seen[i, 1]]
        held = (
            bool(seen[index, 0]) or any(episode.spans[i].start < span.start for i in touching),
            bool(seen[index, 2]) or any(episode.spans[i].start > span.start for i in touching),
        )
        if not any(held):
            return span
        caption = measured.sentence(measured.measure(episode, span), THINGS[thing][0], held)
        return replace(span, caption=caption, author=f"{measured.AUTHOR} and {self.matcher.name}")


def _rows(episode: Episode, span: Span) -> tuple[int, int, int]:
    """Spans that touch share a look."""
    return span.start, (span.start + span.stop) // 2, span.stop - (episode.span_at(span.stop, span.hand) is None)


def grip_crops(episode: Episode, looks: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """For each row and side, in order of rows."""
    projector = Projector(episode)
    pictures = episode.clips[HEAD].read(np.array([row for row, _ in looks]))
    for (row, side), picture in zip(looks, pictures, strict=True):
        distance_m = np.linalg.norm(episode.columns["observation.state"][row].reshape(2, -1)[side, :3])
        height, width, _ = picture.rgb.shape
        side_px = int(np.clip(CROP_M / distance_m * projector.lens.fx, 16, min(width, height)))
        corner = projector.joints(row, side)[_GRIP].mean(0) - side_px / 2
        left, top = np.clip(corner, 0, (width - side_px, height - side_px)).astype(int)
        crop = picture.rgb[top : top + side_px, left : left + side_px]
        yield cv2.resize(crop, (CROP_PX,) * 2, interpolation=cv2.INTER_AREA if side_px > CROP_PX else cv2.INTER_CUBIC)
