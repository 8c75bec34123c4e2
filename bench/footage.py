"""Long and large videos, made from a real clip by playing it forward and back."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType

from handloom.files import atomic, user_cache
from handloom.video.probe import probe
from handloom.video.read import read
from handloom.video.remux import Excerpt, Splicer

SOURCE = "egodex/insert_remove_2.mp4"
FOV_DEG = 105
LOOP_S = 10


def _loop(data: Path, name: str, codec: str, size: tuple[int, int], fps: int, options: dict[str, str]) -> Path:
    path = user_cache() / "bench" / name
    if not path.exists():
        count = LOOP_S * fps // 2
        # Every frame differs from the last, whatever the rate, so that none is skipped as a repeat.
        frames = [picture.frame for picture in read(probe(data / SOURCE), np.arange(150))]
        order = [*range(150), *range(150, 0, -1)] * (count // 150)
        with atomic(path) as partial, av.open(str(partial), "w") as container:
            stream = container.add_stream(codec, fps, {"preset": "ultrafast", "bf": "0", "g": str(fps)} | options)
            stream.codec_context.width, stream.codec_context.height = size
            for index, number in enumerate(order):
                frame = frames[min(number, 149)].reformat(*size)
                frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, fps), PictureType.NONE
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path


def full_hd(data: Path, minutes: int, folder: Path) -> Path:
    loop = _loop(data, "1080p.mp4", "libx264", (1920, 1080), 30, {"preset": "veryfast", "b": "12M"})
    splicer = Splicer(folder / f"{minutes}min.mp4", 30)
    for _ in range(minutes * 60 // LOOP_S):
        splicer.append(Excerpt(loop, 0, LOOP_S * 30))
    splicer.close()
    return folder / f"{minutes}min.mp4"


def hevc_4k(data: Path) -> Path:
    return _loop(data, "2160p60.mp4", "libx265", (3840, 2160), 60, {"b": "40M", "x265-params": "log-level=none"})
