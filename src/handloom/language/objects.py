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
MIN_CONFIDENCE, MIN_HELD = 0.6, 0.15
_GRIP = [4, 8, 12]
_LOOKS = [look for thing in THINGS for look in thing]
_THING_OF_LOOK = np.repeat(np.arange(len(THINGS) + 1), [*map(len, THINGS), len(NOTHING)])


@dataclass(frozen=True)
class NameObjects:
    matcher: Matcher
    cache: Path

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        chances = self.chances(episode, self.embeddings(episode))
        yield replace(
            episode, spans=tuple(self._name(episode, *pair) for pair in zip(episode.spans, chances, strict=True))
        )

    def embeddings(self, episode: Episode) -> np.ndarray:
        """Of what is at the fingers at each span's start, middle and end."""
        key = digest(self.matcher.model, episode.id, episode.clips[HEAD].canvas, CROP_M)
        path = self.cache / key[:2] / f"{key}.npy"
        if not path.exists():
            looks = [(row, SIDES.index(span.hand)) for span in episode.spans for row in _rows(span)]
            distinct = sorted(set(looks))
            vectors = np.concatenate([self.matcher.pictures([crop]) for crop in grip_crops(episode, distinct)])
            order = {look: index for index, look in enumerate(distinct)}
            with atomic(path) as scratch:
                np.save(scratch, vectors[[order[look] for look in looks]].reshape(len(episode.spans), 3, -1))
        return np.load(path)

    def chances(self, episode: Episode, embeddings: np.ndarray) -> np.ndarray:
        """Of each thing and, last, of nothing."""
        texts = [template.format(look) for look in _LOOKS for template in TEMPLATES]
        vectors = self.matcher.phrases([*texts, *(f"a photo of {look}." for look in NOTHING)])
        things = vectors[: len(texts)].reshape(len(_LOOKS), len(TEMPLATES), -1).mean(1)
        phrases = np.concatenate([things / np.linalg.norm(things, axis=1, keepdims=True), vectors[len(texts) :]])
        return softmax(SHARPNESS * embeddings @ phrases.T, -1) @ np.eye(len(THINGS) + 1)[_THING_OF_LOOK]

    def _name(self, episode: Episode, span: Span, chances: np.ndarray) -> Span:
        # Two of the three looks must agree: a reach has the thing at its end only, a retreat at its start.
        support = np.sort(chances[:, :-1], 0)[1:].mean(0)
        thing = int(support.argmax())
        held = (bool(chances[0, thing] > MIN_HELD), bool(chances[2, thing] > MIN_HELD))
        if support[thing] < MIN_CONFIDENCE or not any(held):
            return span
        caption = measured.sentence(measured.measure(episode, span), THINGS[thing][0], held)
        return replace(span, caption=caption, author=f"{measured.AUTHOR} and {self.matcher.name}")


def _rows(span: Span) -> tuple[int, int, int]:
    return span.start, (span.start + span.stop) // 2, span.stop - 1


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
