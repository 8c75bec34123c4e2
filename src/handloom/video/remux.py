"""Cuts and joins videos by copying their packets, so that every picture stays bit-identical."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from av.video.stream import VideoStream
from jaxtyping import Int

from handloom.video.decoder import Decoder
from handloom.video.packets import packets
from handloom.video.probe import open_container
from handloom.video.write import KEYFRAME_EVERY, PIXEL_FORMAT, create_mp4, exact_rate

FAITHFUL_CRF = 12


@dataclass(frozen=True)
class Excerpt:
    """`count` frames of a file, from frame `start`."""

    path: Path
    start: int
    count: int
    whole: bool = False  # the file can stand for the excerpt as it is

    @property
    def copyable(self) -> bool:
        index = packets(self.path)
        return bool(index.can_start[self.start] and index.can_stop[self.start + self.count])

    @property
    def routes(self) -> Int[np.ndarray, "row 3"]:
        return packets(self.path).routes[self.start : self.start + self.count]

    def slice(self, start: int, stop: int) -> "Excerpt":
        whole = self.whole and (start, stop) == (0, self.count)
        return replace(self, start=self.start + start, count=stop - start, whole=whole)

    def decode(self, rows: Int[np.ndarray, " row"] | None = None) -> Iterator[av.VideoFrame]:
        """As stored, which is how LeRobot's loaders see them. `rows` ascend. A damaged frame raises `BadInput`."""
        rows = np.arange(self.count) if rows is None else rows
        with Decoder(self.path) as decoder:
            yield from decoder.frames(self.routes[rows], rows)


def reencode(excerpt: Excerpt, path: Path, fps: float) -> Excerpt:
    """For a cut between keyframes. Depth is a measurement, so more than 8 bits are kept without loss."""
    index, rate = packets(excerpt.path), exact_rate(fps)
    deep = av.VideoFormat(index.pixel_format).components[0].bits > 8
    options = {"x265-params": "lossless=1:log-level=none:bframes=0"} if deep else {"crf": str(FAITHFUL_CRF), "bf": "0"}
    with create_mp4(path) as container:
        options |= {"preset": "veryfast", "g": str(KEYFRAME_EVERY)}
        stream = container.add_stream("libx265" if deep else "libx264", rate, options)
        assert isinstance(stream, VideoStream)
        codec = stream.codec_context
        codec.width, codec.height = index.size
        halves = not (codec.width % 2 or codec.height % 2)  # H.264 halves the colours of even sizes only
        codec.pix_fmt = index.pixel_format if deep else PIXEL_FORMAT if halves else "yuv444p"
        for row, frame in enumerate(excerpt.decode()):
            frame = frame.reformat(format=codec.pix_fmt)
            if row == 0:
                codec.colorspace, codec.color_range = frame.colorspace, frame.color_range
            frame.pts, frame.time_base, frame.pict_type = row, 1 / rate, PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Excerpt(path, 0, excerpt.count, whole=True)


class Splicer:
    """Writes copyable excerpts end to end, at a constant rate from time zero."""

    def __init__(self, path: Path, fps: float) -> None:
        self.container, self.tick_s = create_mp4(path), 1 / exact_rate(fps)
        self.frames, self.bytes, self.delay = 0, 0, 0
        self.coding: tuple[object, ...] | None = None
        self.source_path, self.open_source = Path(), ExitStack()

    def accepts(self, excerpt: Excerpt) -> bool:
        index = packets(excerpt.path)
        return index.coding == self.coding and index.delay <= self.delay

    def append(self, excerpt: Excerpt) -> None:
        index, stop = packets(excerpt.path), excerpt.start + excerpt.count
        fresh = excerpt.path != self.source_path
        if fresh:  # the next excerpt is likely to be in the same file, whose header is slow to read
            self.open_source.close()
            self.source_path, self.source = excerpt.path, self.open_source.enter_context(open_container(excerpt.path))
        stream = self.source.streams[index.stream_index]
        assert isinstance(stream, VideoStream)
        if self.coding is None:
            self.container.add_stream_from_template(stream, opaque=True)
            self.coding, self.delay = index.coding, index.delay
        first_pts, target = int(index.pts[excerpt.start]), self.container.streams.video[0]
        if excerpt.start or not fresh:
            self.source.seek(first_pts, stream=stream)
        wanted = (each for each in self.source.demux(stream) if each.size and (each.pts or 0) >= first_pts)
        shown = self.frames + index.frame_of_packet[excerpt.start : stop] - excerpt.start
        for pts in shown.tolist():
            packet = next(wanted)
            packet.stream, packet.time_base = target, self.tick_s
            packet.pts, packet.dts, packet.duration = pts, self.frames - self.delay, 1
            self.frames, self.bytes = self.frames + 1, self.bytes + packet.size
            self.container.mux_one(packet)

    def close(self) -> None:
        self.open_source.close()
        self.container.close()
