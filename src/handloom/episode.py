"""The data model: episodes, their spans, and the record of what was left out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from handloom.files import digest
from handloom.geometry.lens import Lens
from handloom.video.probe import Video
from handloom.video.read import Picture, corner_on_canvas, read, scaled
from handloom.video.write import FromRgb

Hand = Literal["left", "right", "both"]
HEAD = "head"
UNDISTORT_BEYOND = 0.02  # how far distortion moves a corner of the picture, as a share of the diagonal


@dataclass(frozen=True, kw_only=True)
class Span:
    """Rows `start` to `stop` of an episode, and what happens in them."""

    id: str
    start: int
    stop: int
    hand: Hand
    caption: str = ""
    rephrasings: tuple[str, ...] = ()
    author: str = ""  # "measured motion", or a model's name


@dataclass(frozen=True, kw_only=True)
class Rejection:
    """Times are the source's. Without them, the whole input is meant."""

    source: str
    rule: str
    finding: str
    start_s: float | None = None
    end_s: float | None = None
    hand: str | None = None
    measured: float | None = None
    limit: float | None = None


@dataclass(frozen=True, kw_only=True)
class Clip:
    """Some frames of a video, seen through a pinhole and letterboxed to `canvas`. Nothing is decoded until asked."""

    video: Video
    frames: Int[np.ndarray, " row"]
    lens: Lens  # of the video
    canvas: tuple[int, int]

    @property
    def size(self) -> tuple[int, int]:
        """Of the picture within the canvas."""
        upright = (self.video.width, self.video.height)
        return scaled(upright, min(self.canvas[0] / upright[0], self.canvas[1] / upright[1]))

    @property
    def letterbox(self) -> tuple[int, int, int, int]:
        return *corner_on_canvas(self.size, self.canvas), *self.size

    @property
    def undistorts(self) -> bool:
        reach = np.hypot(self.lens.width / self.lens.fx, self.lens.height / self.lens.fy) / 2
        return bool(abs(self.lens.distortion) * reach**2 / 2 > UNDISTORT_BEYOND)

    @property
    def pinhole(self) -> Lens:
        """The lens of the pictures that `read` yields."""
        lens = self.lens.resized(*self.size)
        lens = lens.pinhole() if self.undistorts else replace(lens, distortion=0.0)
        left, top, _, _ = self.letterbox
        return replace(lens, width=self.canvas[0], height=self.canvas[1], cx=lens.cx + left, cy=lens.cy + top)

    def read(self, rows: Int[np.ndarray, " row"] | None = None) -> Iterator[Picture]:
        frames = self.frames if rows is None else self.frames[rows]
        if not self.undistorts:
            return read(self.video, frames, self.size, self.canvas)
        from_rgb = FromRgb()
        pictures = read(self.video, frames, self.size)
        return (from_rgb(cv2.remap(picture.rgb, self._map, None, cv2.INTER_LINEAR)) for picture in pictures)

    @cached_property
    def _map(self) -> np.ndarray:
        rays = self.pinhole.rays(self.pinhole.pixel_grid())
        return (self.lens.resized(*self.size).project(rays) - 0.5).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One unbroken stretch of time at one frame rate. Columns are named as on disk."""

    source: str
    content_id: str  # of the source's bytes
    fps: int
    start_row: int  # counted from the source's start, at `fps`
    clips: Mapping[str, Clip]
    columns: Mapping[str, np.ndarray]
    spans: tuple[Span, ...] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.clips.values())).frames)

    @property
    def id(self) -> str:
        return digest(self.content_id, self.fps, self.start_row, len(self), [span.id for span in self.spans])

    @property
    def joints_world(self) -> Float[np.ndarray, "time 2 21 3"]:
        return self.columns["hands.joints"].reshape(-1, 2, 21, 3)

    def span(self, start: int, stop: int, hand: Hand) -> Span:
        span_id = digest(self.content_id, self.fps, self.start_row + start, self.start_row + stop, hand)
        return Span(id=span_id, start=start, stop=stop, hand=hand)

    def span_at(self, row: int, hand: str) -> Span | None:
        return next((span for span in self.spans if span.hand == hand and span.start <= row < span.stop), None)

    def slice(self, start: int, stop: int) -> Self:
        """Spans that reach outside are clipped, and keep their ids."""
        return replace(
            self,
            start_row=self.start_row + start,
            clips={name: replace(clip, frames=clip.frames[start:stop]) for name, clip in self.clips.items()},
            columns={name: column[start:stop] for name, column in self.columns.items()},
            spans=tuple(
                replace(span, start=max(span.start, start) - start, stop=min(span.stop, stop) - start)
                for span in self.spans
                if span.start < stop and span.stop > start
            ),
        )

    def reject(self, rule: str, finding: str, start: int = 0, stop: int | None = None, **details: Any) -> Rejection:
        start_s, end_s = ((self.start_row + row) / self.fps for row in (start, len(self) if stop is None else stop))
        return Rejection(source=self.source, rule=rule, finding=finding, start_s=start_s, end_s=end_s, **details)


Stage = Callable[[Episode], Iterator[Episode | Rejection]]


def runs(flags: Bool[np.ndarray, " time"], breaks: Bool[np.ndarray, " time"] | None = None) -> list[tuple[int, int]]:
    """The half-open ranges in which `flags` hold. A row in `breaks` starts a new one."""
    edges = flags[1:] != flags[:-1]
    if breaks is not None:
        edges |= breaks[1:]
    bounds = [0, *(1 + np.flatnonzero(edges)).tolist(), len(flags)]
    return [(start, stop) for start, stop in pairwise(bounds) if start < stop and flags[start]]
