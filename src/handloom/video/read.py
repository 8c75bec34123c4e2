"""Streaming decode to upright, square-pixel, 8-bit SDR pictures."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from jaxtyping import Int, UInt8

from handloom.errors import COPY_AGAIN, BadInput
from handloom.video.filters import TO_BT709, TO_RGB, TO_YUV, Chain, Filter
from handloom.video.probe import Video, open_container
from handloom.video.tonemap import HLG, PQ, table_file
from handloom.video.watch import waiting, watched

SEEK_BEYOND_S = 3.0  # nearer than this, decoding on is likely to be cheaper than going back to a keyframe
MAX_SKIPPED_S = 0.1
MATRICES = {1: "bt709", 4: "fcc", 5: "bt601", 6: "bt601", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}


@dataclass(frozen=True)
class Picture:
    """Kept as BT.709 YUV, which flow and the encoder take as it is. RGB is made on demand."""

    frame: av.VideoFrame
    to_rgb: Chain

    @cached_property
    def gray(self) -> UInt8[np.ndarray, "height width"]:
        plane = self.frame.planes[0]
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, plane.line_size)
        return np.ascontiguousarray(rows[:, : plane.width])

    @cached_property
    def rgb(self) -> UInt8[np.ndarray, "height width 3"]:
        return np.ascontiguousarray(self.to_rgb(self.frame).to_ndarray(), np.uint8)


def read(
    video: Video,
    frames: Int[np.ndarray, " row"] | None = None,
    size: tuple[int, int] | None = None,
    canvas: tuple[int, int] | None = None,
) -> Iterator[Picture]:
    """Yields `frames` (default: all), which may repeat, scaled to `size` and centred on a black `canvas`."""
    convert, picture, shown = to_picture(video, size or (video.width, video.height), canvas), None, None
    for frame in stored_frames(video, frames):
        if picture is None or frame is not shown:
            picture, shown = convert(frame), frame
        yield picture


def to_picture(
    video: Video, size: tuple[int, int], canvas: tuple[int, int] | None = None
) -> Callable[[av.VideoFrame], Picture]:
    to_rgb, convert = Chain(TO_RGB), None

    def converted(frame: av.VideoFrame) -> Picture:
        nonlocal convert
        convert = convert or Chain(_filters(video, frame, size, canvas))
        return Picture(convert(frame), to_rgb)

    return converted


def stored_frames(video: Video, frames: Int[np.ndarray, " row"] | None = None) -> Iterator[av.VideoFrame]:
    """As the decoder gives them: not turned, scaled or converted."""
    wanted, frame = video.pts if frames is None else video.pts[frames], None
    with open_container(video.path) as container:
        stream = container.streams[video.stream_index]
        assert isinstance(stream, VideoStream)
        stream.codec_context.thread_count = 1  # workers are the unit of parallelism
        decoded: Iterator[av.VideoFrame] = watched(_decode(container, stream))
        at = int(video.pts[0])
        for pts in wanted.tolist():
            if frame is None or pts != at:
                if pts < at or (pts - at) * video.tick_s > SEEK_BEYOND_S:
                    decoded = _seek(container, stream, video, pts)
                frame = next((frame for frame in decoded if frame.pts is not None and frame.pts >= pts), None)
                if frame is None or frame.pts is None or (frame.pts - pts) * video.tick_s > MAX_SKIPPED_S:
                    time_s = float((pts - int(video.pts[0])) * video.tick_s)
                    raise BadInput("truncated", f"stops decoding at {time_s:.2f} s. {COPY_AGAIN}")
                if frame.pts > pts:  # the decoder dropped a frame: the next stands in, and is due again
                    decoded = chain([frame], decoded)
                at = pts
            yield frame


def _decode(container: InputContainer, stream: VideoStream) -> Iterator[av.VideoFrame]:
    if container.format.name != "avi":
        yield from container.decode(stream)
        return
    # AVI numbers its frames in the order stored, and the decoder returns them in the order shown.
    stamps: list[int] = []
    for packet in container.demux(stream):
        if packet.pts is not None:
            heapq.heappush(stamps, packet.pts)
        for frame in stream.decode(packet):
            frame.pts = heapq.heappop(stamps) if stamps else None
            yield frame


def _seek(container: InputContainer, stream: VideoStream, video: Video, pts: int) -> Iterator[av.VideoFrame]:
    # Some containers land past the target, as do open groups of pictures: go back further until one does not.
    back_s = 0.0
    while True:
        target = pts - round(back_s / video.tick_s)
        with waiting():
            container.seek(target, stream=stream)
        decoded = watched(_decode(container, stream))
        first = next(decoded, None)
        if first is not None and first.pts is not None and first.pts <= pts:
            return chain([first], decoded)
        if target < video.pts[0] - 2 / video.tick_s:
            return iter(())
        back_s = 2 * back_s + 0.5


def _filters(video: Video, frame: av.VideoFrame, size: tuple[int, int], canvas: tuple[int, int] | None) -> list[Filter]:
    width, height = size[::-1] if "transpose" in video.turns else size
    # Players take untagged high-definition video for BT.709, and the rest for BT.601.
    untagged = "bt709" if frame.width >= 1280 or frame.height > 576 else "bt601"
    scale = {"w": str(width), "h": str(height), "flags": "area" if width <= frame.width else "bicubic"}
    scale["in_color_matrix"] = MATRICES.get(frame.colorspace, untagged)
    if video.transfer in (PQ, HLG):
        filters: list[Filter] = [
            ("scale", scale),
            ("format", {"pix_fmts": "gbrp10le"}),
            ("lut3d", {"file": str(table_file(video.transfer))}),
            ("setparams", {"color_trc": "bt709", "color_primaries": "bt709"}),
            *TO_YUV,
        ]
    else:
        filters = [("scale", scale | TO_BT709), TO_YUV[1]]
    return [*filters, *((turn, {}) for turn in video.turns), *padding(size, canvas)]


def padding(size: tuple[int, int], canvas: tuple[int, int] | None) -> list[Filter]:
    if canvas is None or canvas == size:
        return []
    left, top = corner_on_canvas(size, canvas)
    return [("pad", {"w": str(canvas[0]), "h": str(canvas[1]), "x": str(left), "y": str(top)})]


def corner_on_canvas(size: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    """Even, because chroma comes in blocks of two."""
    return (canvas[0] - size[0]) // 4 * 2, (canvas[1] - size[1]) // 4 * 2


def letterbox(size: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int, int, int]:
    """Left, top, width and height of a picture that is fitted to a canvas."""
    fitted = scaled(size, min(canvas[0] / size[0], canvas[1] / size[1]))
    return *corner_on_canvas(fitted, canvas), *fitted


def sized(size: tuple[int, int], wanted: int | tuple[int, int] | None) -> tuple[int, int]:
    """As `--size` asks: a short side, a width and height, or no change."""
    return scaled(size, wanted / min(size)) if isinstance(wanted, int) else wanted or size


def scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    """The nearest even size, as H.264 needs."""
    return max(2, 2 * round(size[0] * factor / 2)), max(2, 2 * round(size[1] * factor / 2))
