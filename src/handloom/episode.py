"""The data model: episodes, their spans, and the record of what was left out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import av
import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from handloom.files import digest
from handloom.geometry.lens import Lens
from handloom.geometry.rates import resampled_rows
from handloom.video.probe import Video
from handloom.video.read import Picture, letterbox, read, scaled, stored_frames, to_picture
from handloom.video.stills import Stills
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
    author: str = ""  # "measured motion", "source", or a model's name
    # SWAM's levels. `caption` is the medium one. What nobody wrote stays empty.
    short: str | None = None
    detailed: str | None = None
    scene: str | None = None
    lighting: str | None = None
    segment_type: str | None = None  # "manipulation" or "no_action"
    visual_clear: bool | None = None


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
    masked: bool = False  # the rows and pictures stay, and only their poses are marked invalid


class Flaw(NamedTuple):
    """A stretch that a stage or the source has found bad, before anything is cut. Times are the source's."""

    start_s: float
    end_s: float
    rule: str
    finding: str
    measured: float | None = None
    limit: float | None = None


@dataclass(frozen=True, kw_only=True)
class Clip:
    """Some frames of a video, seen through a pinhole and letterboxed to `canvas`. Nothing is decoded until asked."""

    video: Video | Stills
    frames: Int[np.ndarray, " row"]
    lens: Lens  # of the video
    canvas: tuple[int, int]

    @classmethod
    def plain(cls, video: Video | Stills, frames: Int[np.ndarray, " row"]) -> Self:
        """At its own size, for footage whose lens is unknown. The nominal one bends nothing."""
        size = (video.width, video.height)
        return cls(video=video, frames=frames, lens=Lens.from_fov(*size, 90), canvas=scaled(size, 1))

    @property
    def file(self) -> Path:
        assert isinstance(self.video, Video)
        return self.video.path

    @property
    def size(self) -> tuple[int, int]:
        """Of the picture within the canvas."""
        return self.letterbox[2:]

    @property
    def letterbox(self) -> tuple[int, int, int, int]:
        return letterbox((self.video.width, self.video.height), self.canvas)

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
        if isinstance(self.video, Stills):
            return self.video.read(frames, self.size, self.canvas)
        if not self.undistorts:
            return read(self.video, frames, self.size, self.canvas)
        from_rgb = FromRgb()
        pictures = read(self.video, frames, self.size)
        return (from_rgb(cv2.remap(picture.rgb, self._map, None, cv2.INTER_LINEAR)) for picture in pictures)

    def stored(self) -> Iterator[av.VideoFrame | np.ndarray]:
        """With no work done on them, for measurements that need little."""
        return (
            self.video.stored(self.frames) if isinstance(self.video, Stills) else stored_frames(self.video, self.frames)
        )

    def converter(self, side_px: int) -> Callable[[Any], np.ndarray]:
        """From a stored picture to upright RGB, of at most that size."""
        upright = (self.video.width, self.video.height)
        size = scaled(upright, min(1.0, side_px / max(upright)))
        if isinstance(self.video, Stills):
            return lambda rgb: cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        convert = to_picture(self.video, size)
        return lambda frame: convert(frame).rgb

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
        return len(next(iter([*(clip.frames for clip in self.clips.values()), *self.columns.values()])))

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

    def at_rate(self, fps: int, own_fps: float | None = None) -> Self:
        """Each new row is the nearest old one, so that values stay with their picture. Only for a whole input."""
        step = (own_fps or self.fps) / fps
        rows = resampled_rows(len(self), step)
        columns = {name: column[rows] for name, column in self.columns.items()}
        for name in [name for name in columns if name.startswith("valid.")]:  # a bad row that is skipped still counts
            columns[name] = np.logical_and.reduceat(self.columns[name], rows)
        edges = [np.searchsorted(rows, [span.start, span.stop]).tolist() for span in self.spans]
        return replace(
            self,
            fps=fps,
            start_row=round(self.start_row / step),
            clips={name: replace(clip, frames=clip.frames[rows]) for name, clip in self.clips.items()},
            columns=columns,
            spans=tuple(
                replace(span, start=a, stop=b) for span, (a, b) in zip(self.spans, edges, strict=True) if a < b
            ),
        )

    def time_s(self, row: int) -> float:
        """In the source."""
        return float(self.origin.get("start_s", 0) + (self.start_row + row) / self.fps)

    def row_at(self, time_s: float) -> int:
        """The nearest edge between rows, within the episode."""
        return round(min(max((time_s - self.time_s(0)) * self.fps, 0), len(self)))

    def reject(self, rule: str, finding: str, start: int = 0, stop: int | None = None, **details: Any) -> Rejection:
        start_s, end_s = (self.time_s(row) for row in (start, len(self) if stop is None else stop))
        return Rejection(source=self.source, rule=rule, finding=finding, start_s=start_s, end_s=end_s, **details)


Stage = Callable[[Episode], Iterator[Episode | Rejection]]


def runs(flags: Bool[np.ndarray, " time"], breaks: Bool[np.ndarray, " time"] | None = None) -> list[tuple[int, int]]:
    """The half-open ranges in which `flags` hold. A row in `breaks` starts a new one."""
    edges = flags[1:] != flags[:-1]
    if breaks is not None:
        edges |= breaks[1:]
    bounds = [0, *(1 + np.flatnonzero(edges)).tolist(), len(flags)]
    return [(start, stop) for start, stop in pairwise(bounds) if start < stop and flags[start]]


def nearest_valid(valid: Bool[np.ndarray, " time"]) -> Int[np.ndarray, " time"]:
    """For each row. At least one must be valid."""
    rows = np.flatnonzero(valid)
    return rows[np.interp(np.arange(len(valid)), rows, np.arange(len(rows))).round().astype(int)]
