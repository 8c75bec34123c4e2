"""Where a browser finds each episode's pictures: in the dataset, or else in a copy that it can play."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from handloom.errors import BadInput
from handloom.lerobot.block import Block
from handloom.lerobot.layout import camera_keys, is_depth, short_name
from handloom.lerobot.meta import Entry
from handloom.lerobot.read import Reader
from handloom.video.images import Rgb, decode_image
from handloom.video.packets import packets
from handloom.video.read import scaled
from handloom.video.remux import Excerpt
from handloom.video.write import FromRgb, write

PLAYED = {"h264", "av1", "vp9"}
MAX_COPIED = 50_000  # pictures


def colour_cameras(reader: Reader) -> list[str]:
    """The head's comes first, and the wrists' last."""
    keys = [key for key in camera_keys(reader.features) if not is_depth(reader.features[key])]
    keys = [key for key in keys if key not in reader.cameras or key in reader.videos.places]
    return sorted(keys, key=lambda key: (short_name(key) != "head", "wrist" in key or "hand" in key))


def pictures(reader: Reader, key: str, entry: Entry, rows: int, block: Block | None = None) -> Iterator[Rgb]:
    """The first `rows`. `block` holds them, where they are no video."""
    if key not in reader.cameras:
        if block := block or reader.episode(entry):
            first = int(block.bounds[block.entries.index(entry)])
            yield from (decode_image(block.table[key][first + row]["bytes"].as_py(), row) for row in range(rows))
        return
    name, start_s, _ = reader.videos.places[key][entry.index]
    if name not in reader.videos.files:
        raise BadInput("missing", "is missing.")
    time_s = packets(reader.root / name).time_s
    start = int(np.searchsorted(time_s, start_s - 0.5 / reader.fps))
    frames = Excerpt(reader.root / name, start, min(rows, len(time_s) - start)).decode()
    yield from (frame.to_ndarray(format="rgb24").astype(np.uint8, copy=False) for frame in frames)


class Cameras:
    def __init__(self, reader: Reader, folder: Path) -> None:
        self.reader, self.folder, self.keys, self.copied = reader, folder, colour_cameras(reader), 0
        self.names, self.played = list(map(short_name, self.keys)), set[str]()
        typical = reader.videos.typical if reader.cameras else {}
        self.plays = {
            key
            for key, own in typical.items()
            if own.codec in PLAYED and own.pixel_format in ("yuv420p", "yuvj420p") and own.is_mp4
        }

    def of(self, block: Block, position: int) -> list[dict[str, Any]]:
        return [self._place(key, block, position) for key in self.keys]

    def _place(self, key: str, block: Block, position: int) -> dict[str, Any]:
        entry, rows = block.entries[position], int(block.lengths[position])
        if key in self.plays:
            name, start_s, _ = self.reader.videos.places[key][entry.index]
            if name not in self.reader.videos.files:
                return {"why": "Its video is missing."}
            self.played.add(name)
            return {"file": name, "start_s": start_s}
        if self.copied > MAX_COPIED:
            return {"why": "Only the first episodes were copied for a browser. Pick others with convert --episodes."}
        self.copied, name = self.copied + rows, f"video-{entry.index}-{self.keys.index(key)}.mp4"
        even = (cv2.resize(rgb, scaled(rgb.shape[1::-1], 1)) for rgb in pictures(self.reader, key, entry, rows, block))
        try:
            write(self.folder / name, map(FromRgb(), even), self.reader.fps)
        except (BadInput, OSError) as error:
            return {"why": f"Its video {error}"}
        return {"copy": name, "start_s": 0}
