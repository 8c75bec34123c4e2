"""A video of an episode with its labels drawn on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from handloom.drawing.overlays import SIDE_COLOURS, Projector, Rgb, draw_label, draw_path, draw_skeleton
from handloom.episode import HEAD, Episode
from handloom.geometry.arms import SIDES
from handloom.video.write import FromRgb, write


def write_preview(episode: Episode, path: Path) -> None:
    write(path, map(FromRgb(), preview_frames(episode)), episode.fps)


def preview_frames(episode: Episode) -> Iterator[Rgb]:
    projector, timeline = Projector(episode), _timeline(episode)
    for row, picture in enumerate(episode.clips[HEAD].read()):
        rgb = picture.rgb.copy()
        for side, name in enumerate(SIDES):
            span, valid = episode.span_at(row, name), episode.columns["valid.state"][row, side]
            if valid:
                draw_skeleton(rgb, projector.joints(row, side), side)
            if span:
                draw_path(rgb, projector.palm_path(row, span.stop, side))
            text = span.caption if span else "-" if valid else "not seen"
            draw_label(rgb, f"{name.capitalize()}: {text}", side, SIDE_COLOURS[side])
        rgb[-len(timeline) :] = timeline
        rgb[-len(timeline) :, row * rgb.shape[1] // len(episode)] = 255
        yield rgb


def _timeline(episode: Episode) -> np.ndarray:
    """A lane for each hand: coloured in its actions, grey at rest, black where it is not seen."""
    width, height = episode.clips[HEAD].canvas
    rows = np.arange(width) * len(episode) // width
    lanes = np.where(episode.columns["valid.state"][rows].T[..., None], np.full(3, 80, np.uint8), 0)
    for span in episode.spans:
        side = SIDES.index(span.hand)
        lanes[side, np.flatnonzero((rows >= span.start) & (rows < span.stop))[2:]] = SIDE_COLOURS[side]
    return lanes.repeat(max(1, height // 70), 0)
