"""What a video file holds, read from its packets and first picture."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from jaxtyping import Float, Int

from handloom.errors import COPY_AGAIN, BadInput
from handloom.video.watch import waiting, watched

MAX_SIDE_PX = 8192
MAX_DURATION_S = 24 * 3600
# A playlist under a video's name would make FFmpeg open other files, or the network.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,gif,yuv4mpegpipe,ivf,wav,mp3,aac,flac"
# Cameras write tags in any encoding. PyAV 19 tolerates that by itself, and has dropped the option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


@dataclass(frozen=True, kw_only=True, eq=False)
class Video:
    """Sizes are those of the upright picture with square pixels."""

    path: Path
    stream_index: int
    width: int
    height: int
    pts: Int[np.ndarray, " frame"]
    tick_s: Fraction
    duration_s: float
    turns: tuple[str, ...]  # the filters that stand the stored picture upright
    transfer: int  # FFmpeg's number for the curve from light to values
    tags: dict[str, str]

    def __len__(self) -> int:
        return len(self.pts)

    @property
    def timestamp_s(self) -> Float[np.ndarray, " frame"]:
        return (self.pts - self.pts[0]) * float(self.tick_s)

    @property
    def fps(self) -> float:
        """The rate it was filmed at: dropped frames and a coarse clock do not count."""
        steps_s = np.diff(self.timestamp_s, append=self.duration_s)
        usual_s = np.quantile(steps_s, 0.25, method="lower")
        return float(1 / steps_s[steps_s < 1.4 * usual_s].mean())

    def frames_at(self, time_s: Float[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
        """The frame on show at each time. One that is due within half a frame counts as on show."""
        return np.maximum(np.searchsorted(self.timestamp_s, time_s + 0.499 / self.fps, side="right") - 1, 0)


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    options = {"format_whitelist": CONTAINERS, "fflags": "+genpts"}
    try:
        # An absolute path, or FFmpeg would take "take:1.mp4" for a protocol.
        with waiting():
            container = av.open(str(path.absolute()), container_options=options, **_ANY_TAGS)
        with container:
            yield container
    except av.FFmpegError as error:
        raise BadInput(
            "unreadable", f"is truncated, damaged or not a video ({error.strerror}). {COPY_AGAIN}"
        ) from error


def probe(path: Path) -> Video:
    if path.is_dir():
        raise BadInput("no_video", "is a folder with no videos in it. Check the path.")
    if not path.is_file():
        raise BadInput("missing", "does not exist. Check the path.")
    if (stat := path.stat()).st_size == 0:
        raise BadInput("empty", f"is empty (0 bytes). {COPY_AGAIN}")
    return _probe(path, stat.st_size, stat.st_mtime_ns, stat.st_ino)


@lru_cache(32)  # one file may hold hundreds of episodes
def _probe(path: Path, *_version: int) -> Video:
    with open_container(path) as container:
        stream = main_stream(container)
        stamps, last_ticks, packets, first = [], 0, 0, None
        for packet in watched(container.demux(stream)):
            if first is None:
                with waiting():
                    first = next(iter(stream.decode(packet)), None)
            if packet.size and packet.is_corrupt and container.format.name != "mpegts":
                raise BadInput("truncated", f"is truncated within frame {packets}. {COPY_AGAIN}")
            packets += packet.size > 0
            # An edit list hides frames by marking their packets.
            if packet.pts is not None and not packet.is_discard:
                stamps.append(packet.pts)
                last_ticks = packet.duration or last_ticks
        if first is None or first.pts is None or not stamps or not stream.time_base:
            raise BadInput("unreadable", f"has no frame that decodes. {COPY_AGAIN}")
        pts = np.unique(stamps)
        pts = pts[pts >= first.pts]  # a stream cut without re-encoding can open with frames that lack a reference
        tick_s = as_fraction(stream.time_base)
        usual_ticks = np.median(np.diff(pts)) if len(pts) > 1 else last_ticks or 1 / (30 * tick_s)
        duration_s = float(pts[-1] - pts[0] + usual_ticks) * float(tick_s)
        _check_whole(container, stream, packets, duration_s, end_s=duration_s + float(pts[0] * tick_s))
        turns = _turns(first)
        width, height = _square_pixels(first.width, first.height, as_fraction(stream.sample_aspect_ratio or 1))
        if "transpose" in turns:
            width, height = height, width
        tags = {**container.metadata, **stream.metadata}
        return Video(
            path=path,
            stream_index=stream.index,
            width=width,
            height=height,
            pts=pts,
            tick_s=tick_s,
            duration_s=duration_s,
            turns=turns,
            transfer=stream.codec_context.color_trc,
            tags={key: text for key, text in tags.items() if "focal" in key.lower()},  # the rest can hold a location
        )


def as_fraction(ratio: Any) -> Fraction:
    """Newer PyAV has a class of its own for these."""
    return Fraction(ratio.numerator, ratio.denominator)


def main_stream(container: InputContainer) -> VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        kinds = " and ".join(sorted({stream.type for stream in container.streams} - {"video"})) or "nothing"
        raise BadInput("no_video", f"has no video track: it holds {kinds} only. Give a file with pictures.")
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise BadInput("no_decoder", "uses a video codec that PyAV has no decoder for. Re-encode it as H.264.")
    stream = max(decodable, key=lambda stream: stream.codec_context.width * stream.codec_context.height)
    width, height = stream.codec_context.width, stream.codec_context.height
    if max(width, height) > MAX_SIDE_PX:
        finding = f"is {width}x{height}, past the limit of {MAX_SIDE_PX} pixels a side. Scale it down."
        raise BadInput("too_large", finding)
    return stream


def _check_whole(container: InputContainer, stream: VideoStream, packets: int, duration_s: float, end_s: float) -> None:
    if duration_s > MAX_DURATION_S:
        raise BadInput("too_long", f"lasts {duration_s / 3600:.0f} hours, past the limit of 24. Split it.")
    if stream.duration and stream.time_base:
        stated_s = float(stream.duration * stream.time_base)
        if "avi" in container.format.name and stream.average_rate:  # its duration follows the damage; its count not
            stated_s = float(stream.frames / stream.average_rate)
        # An edit list shortens the duration, and a held last picture lengthens it: only both signs together count.
        cut_short = packets < stream.frames and duration_s < stated_s - 0.1
    elif clock := stream.metadata.get("DURATION"):  # Matroska's, which runs from time zero
        stated_s = sum(float(part) * unit for part, unit in zip(clock.split(":"), (3600, 60, 1), strict=False))
        cut_short = end_s < stated_s - 0.5
    else:  # another track may rightly outlast the pictures
        stated_s = (container.duration or 0) / av.time_base
        cut_short = len(container.streams) == 1 and end_s < stated_s - 0.5
    if cut_short:
        raise BadInput("truncated", f"is truncated: it ends at {duration_s:.1f} s of {stated_s:.1f} s. {COPY_AGAIN}")


def _turns(frame: av.VideoFrame) -> tuple[str, ...]:
    # The whole matrix, not just its angle: a mirror in it would swap left and right hands.
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return ()
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    x_sign, y_sign = (c, b) if transposed else (a, d)
    return ("transpose",) * transposed + ("hflip",) * (x_sign < 0) + ("vflip",) * (y_sign < 0)


def _square_pixels(width: int, height: int, pixel_aspect: Fraction) -> tuple[int, int]:
    """Stretches the squeezed axis, so that no detail is lost."""
    if pixel_aspect >= 1:
        return round(width * pixel_aspect), height
    return width, round(height / pixel_aspect)
