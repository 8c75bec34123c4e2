"""A video's packets: when each frame is shown, and where the file can be cut without decoding."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from handloom.errors import COPY_AGAIN, BadInput
from handloom.video.probe import as_fraction, main_stream, open_container
from handloom.video.watch import watched

NO_FRAME = int(np.iinfo(np.int64).min)


@dataclass(frozen=True, kw_only=True, eq=False)
class Packets:
    """Frames are numbered in the order shown."""

    stream_index: int
    pts: Int[np.ndarray, " frame"]
    tick_s: Fraction
    frame_of_packet: Int[np.ndarray, " frame"]  # in the order stored
    keyframe: Bool[np.ndarray, " frame"]  # by packet
    hides_frames: bool  # behind an edit list, which a copy of its packets would lose
    size: tuple[int, int]
    codec: str
    pixel_format: str
    coding: tuple[object, ...]  # what two videos must share to lie in one file
    is_mp4: bool
    has_sound: bool

    def __len__(self) -> int:
        return len(self.pts)

    @cached_property
    def time_s(self) -> Float[np.ndarray, " frame"]:
        return self.pts * float(self.tick_s)

    @cached_property
    def routes(self) -> Int[np.ndarray, "frame 3"]:
        """The pts of each frame, of the keyframe that it is decoded from, and of the frame before that keyframe."""
        keyframes = np.sort(self.frame_of_packet[self.keyframe])
        entries = np.append(0, keyframes)[np.searchsorted(keyframes, np.arange(len(self)), side="right")]
        return np.column_stack([self.pts, self.pts[entries], np.append(NO_FRAME, self.pts)[entries]])

    @cached_property
    def delay(self) -> int:
        """How many frames the decoder holds back to put them in order."""
        return int((np.arange(len(self)) - self.frame_of_packet).max())

    @cached_property
    def can_stop(self) -> Bool[np.ndarray, " edge"]:
        """At n: the first n packets hold the first n frames."""
        closed = np.maximum.accumulate(self.frame_of_packet) == np.arange(len(self))
        return np.concatenate([[True], closed]) & (not self.hides_frames)

    @cached_property
    def can_start(self) -> Bool[np.ndarray, " frame"]:
        return self.can_stop[:-1] & self.can_stop[1:] & self.keyframe


def packets(path: Path) -> Packets:
    stat = path.stat()
    return _read(path, stat.st_size, stat.st_mtime_ns, stat.st_ino)


@lru_cache(512)
def _read(path: Path, *_version: int) -> Packets:
    with open_container(path) as container:
        stream = main_stream(container)
        rows = [
            (packet.pts, packet.is_keyframe, packet.is_discard)
            for packet in watched(container.demux(stream))
            if packet.size and packet.pts is not None and not packet.is_corrupt
        ]
        stamps, keyframe, hidden = np.array(rows, np.int64).reshape(-1, 3).T
        stamps, keyframe, codec = stamps[hidden == 0], keyframe[hidden == 0], stream.codec_context
        if not len(stamps) or not stream.time_base or not codec.pix_fmt:
            raise BadInput("unreadable", f"has no frame that decodes. {COPY_AGAIN}")
        name, size = codec.codec.canonical_name, (codec.width, codec.height)
        return Packets(
            stream_index=stream.index,
            pts=np.sort(stamps),
            tick_s=as_fraction(stream.time_base),
            frame_of_packet=stamps.argsort(kind="stable").argsort(),
            keyframe=keyframe.astype(bool),
            hides_frames=bool(hidden.any()),
            size=size,
            codec=name,
            pixel_format=codec.pix_fmt,
            coding=(name, size, codec.pix_fmt, codec.extradata, codec.colorspace, codec.color_range),
            is_mp4="mp4" in container.format.name,
            has_sound=bool(container.streams.audio),
        )
