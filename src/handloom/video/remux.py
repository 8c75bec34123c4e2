"""Cuts and joins videos by copying their packets, so that every picture stays bit-identical."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av

from handloom.video.probe import open_container


@dataclass(frozen=True)
class Excerpt:
    """`count` frames of a constant-rate file, from frame `start`, which is a keyframe."""

    path: Path
    start: int
    count: int
    whole: bool = False  # nothing else is in the file


class Splicer:
    """Writes excerpts of equally encoded videos end to end."""

    def __init__(self, path: Path, fps: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.container = av.open(str(path.absolute()), "w", "mp4", container_options={"movflags": "+faststart"})
        self.fps, self.frames, self.bytes = fps, 0, 0

    def append(self, excerpt: Excerpt) -> None:
        with open_container(excerpt.path) as source:
            stream = source.streams.video[0]
            assert stream.time_base
            if not self.container.streams.video:
                self.container.add_stream_from_template(stream, opaque=True)
            per_frame = 1 / (self.fps * stream.time_base)
            source.seek(round(excerpt.start * per_frame), stream=stream)
            for packet in source.demux(stream):
                frame = -1 if packet.pts is None else round(packet.pts / per_frame) - excerpt.start
                if frame >= excerpt.count:
                    break
                if frame >= 0:
                    packet.stream, packet.time_base = self.container.streams.video[0], Fraction(1, self.fps)
                    packet.pts = packet.dts = self.frames + frame
                    packet.duration = 1
                    self.bytes += packet.size
                    self.container.mux(packet)
        self.frames += excerpt.count

    def close(self) -> None:
        self.container.close()
