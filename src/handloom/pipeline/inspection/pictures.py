"""Decodes an episode's pictures: do they decode, show anything, and change when the robot moves?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import av
import numpy as np
import pyarrow as pa

from handloom.episode import runs
from handloom.errors import BadInput
from handloom.lerobot.findings import Findings
from handloom.lerobot.stats import ImageStats, image_stats, sample_rows
from handloom.quality.cameras import black, small_gray, unchanged
from handloom.quality.limits import Limits
from handloom.quality.trajectory import extent
from handloom.video.images import decode_image
from handloom.video.packets import packets
from handloom.video.remux import Excerpt

Footage: TypeAlias = Excerpt | pa.ChunkedArray  # a camera's video, or its column of pictures
CLEAR_MOTION = 20  # units of stillness: about 4 cm, or 0.2 rad
MIN_FROZEN_FRAMES = 10
QUICK_PICTURES = 6


def _pictures(footage: Footage, rows: np.ndarray | None = None) -> Iterator[av.VideoFrame | np.ndarray]:
    if isinstance(footage, Excerpt):
        return footage.decode(rows)
    chosen = range(len(footage)) if rows is None else rows.tolist()
    return (decode_image(footage[row]["bytes"].as_py(), row, keep_depth=True) for row in chosen)


def _pixels(picture: av.VideoFrame | np.ndarray) -> np.ndarray:
    if isinstance(picture, av.VideoFrame):
        is_depth = len(picture.format.components) == 1 and picture.format.components[0].bits > 8
        picture = picture.to_ndarray(format="gray16le" if is_depth else "rgb24")
    step = 1 + len(picture) // 64
    return np.atleast_3d(picture[::step, ::step].copy())


def quick_stats(footage: Footage) -> ImageStats:
    """From a few pictures. Each gives way to a keyframe near it, which decodes by itself."""
    count = footage.count if isinstance(footage, Excerpt) else len(footage)
    rows = ((np.arange(QUICK_PICTURES) + 0.5) * count / QUICK_PICTURES).astype(int)
    if isinstance(footage, Excerpt):
        index = packets(footage.path)
        keyframes = np.append(index.frame_of_packet[index.keyframe] - footage.start, -count)
        nearest = keyframes[np.abs(keyframes - rows[:, None]).argmin(1)]
        rows = np.where(np.abs(nearest - rows) < count / (2 * QUICK_PICTURES) - 1, nearest, rows)
    rows = np.unique(rows)
    return image_stats(map(_pixels, _pictures(footage, rows)))


@dataclass(frozen=True, kw_only=True)
class Viewing:
    footage: Footage
    rows: int
    fps: float
    motion: np.ndarray | None  # of the arm that this camera would see
    sure: bool  # that it sees that arm
    file: str
    episode: int
    camera: str
    size: tuple[int, int] | None  # as declared, for pictures in a column

    def __call__(self, limits: Limits, findings: Findings) -> ImageStats | None:
        place = {"file": self.file, "episode": self.episode, "column": self.camera}
        sampled, sample, thumbnails = set(sample_rows(self.rows).tolist()), [], []
        try:
            for row, picture in enumerate(_pictures(self.footage)):
                if isinstance(picture, np.ndarray) and picture.shape[1::-1] != self.size:
                    findings.add("video_size", f"row {row} has a picture of {picture.shape[1]}x{len(picture)}", **place)
                    return None
                sample += [_pixels(picture)] if row in sampled else []
                if sample[0].dtype == np.uint8:  # depth is dark by right
                    thumbnails.append(small_gray(picture))
        except BadInput as error:
            findings.add("decoding", error.finding.rstrip("."), row=len(thumbnails), **place)
            return None
        if thumbnails:
            self._judge(np.array(thumbnails), limits, findings, place)
        return image_stats(sample)

    def _judge(self, thumbnails: np.ndarray, limits: Limits, findings: Findings, place: dict[str, object]) -> None:
        dark = black(thumbnails, limits.black_level)
        for start, stop in runs(dark):
            if stop - start >= min(limits.black_s * self.fps, self.rows):
                findings.add("black_camera", f"is black in {self._rows(start, stop)}", row=start, **place)
        least = max(MIN_FROZEN_FRAMES, int(min(limits.frozen_s * self.fps, self.rows)))
        for start, stop in unchanged(thumbnails, least):
            if dark[start]:
                continue
            if self.motion is None:
                if stop - start == self.rows:
                    findings.add("frozen_camera", "shows one picture throughout", row=start, note=True, **place)
            elif extent(self.motion[start:stop], np.zeros(1, int))[0] > CLEAR_MOTION:
                finding = f"shows one picture in {self._rows(start, stop)}, while the robot moves"
                findings.add("frozen_camera", finding, row=start, note=not self.sure, **place)

    def _rows(self, start: int, stop: int) -> str:
        return f"all {self.rows} frames" if stop - start == self.rows else f"frames {start} to {stop - 1}"
