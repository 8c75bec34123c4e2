"""Constant-rate H.264 that seeks fast and plays in a browser."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.stream import VideoStream
from jaxtyping import UInt8

from handloom.files import atomic
from handloom.video.filters import TO_RGB, TO_YUV, Chain
from handloom.video.read import Picture

PIXEL_FORMAT = "yuv420p"
KEYFRAME_EVERY = 10
BT709 = LIMITED_RANGE = 1


class FromRgb:
    """Turns RGB arrays into pictures."""

    def __init__(self) -> None:
        self.to_yuv, self.to_rgb = Chain(TO_YUV), Chain(TO_RGB)

    def __call__(self, rgb: UInt8[np.ndarray, "height width 3"]) -> Picture:
        return Picture(self.to_yuv(av.VideoFrame.from_ndarray(rgb, "rgb24")), self.to_rgb)


def exact_rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(10_000)


def create_mp4(path: Path) -> OutputContainer:
    return av.open(str(path.absolute()), "w", "mp4", container_options={"movflags": "+faststart"})


def write(path: Path, pictures: Iterable[Picture], fps: float, *, crf: int = 23) -> None:
    # No B-frames: pictures are stored in the order shown, so the file starts at time zero without an edit list.
    options = {"crf": str(crf), "preset": "superfast", "g": str(KEYFRAME_EVERY), "bf": "0", "sc_threshold": "0"}
    with atomic(path) as scratch, create_mp4(scratch) as container:
        stream = container.add_stream("libx264", exact_rate(fps), options)
        assert isinstance(stream, VideoStream)
        codec = stream.codec_context
        codec.pix_fmt, codec.thread_count = PIXEL_FORMAT, 1
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = LIMITED_RANGE
        for index, picture in enumerate(pictures):
            frame = picture.frame
            if index == 0:
                codec.width, codec.height = frame.width, frame.height
            # The source's frame type would otherwise force its keyframes on us.
            frame.pts, frame.time_base, frame.pict_type = index, 1 / exact_rate(fps), PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
