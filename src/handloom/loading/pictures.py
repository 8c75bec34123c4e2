"""One camera's pictures at the size that a model wants, from the cache where there is one."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
import pyarrow as pa
from jaxtyping import Int, Shaped

from handloom.errors import BadInput, HandloomError
from handloom.lerobot.layout import is_depth
from handloom.loading.frames import Frames, Size
from handloom.loading.index import Index
from handloom.video.images import Rgb, decode_image, resized


class Pictures:
    """Rows count through the whole dataset. Those of one call lie in one episode."""

    def __init__(self, index: Index, camera: str, size: Size | None, *, cached: bool = True) -> None:
        if is_depth(index.features[camera]):
            raise HandloomError(f"{index.root}: {camera} is depth, which does not load. Use `convert --drop-camera`.")
        self.index, self.camera, self.size = index, camera, size
        self.frames = Frames.find(index, camera, size) if size and cached else None

    def read(self, rows: Int[np.ndarray, " row"]) -> Iterator[Rgb]:
        """`rows` ascend."""
        return self.frames.read(rows) if self.frames else self._decoded(rows)

    def _decoded(self, rows: np.ndarray) -> Iterator[Rgb]:
        index, camera = self.index, self.camera
        episode, first, _ = index.episode_at(int(rows[0]))
        if camera in index.arrays:
            from handloom.loading.decoders import decode

            routes = index.arrays[camera][rows]
            pictures = decode(index.root / index.videos[routes[0, 0]], index.folder.name, routes[:, 1:], rows - first)
        else:
            pictures = (decode_image(index.others[camera][row]["bytes"].as_py(), row - first) for row in rows.tolist())
        try:
            for rgb in pictures:
                yield resized(rgb, self.size) if self.size and self.size != rgb.shape[1::-1] else rgb
        except BadInput as error:
            raise HandloomError(f"{index.root}: episode {episode}, {camera}: {error}") from error

    def stack(self, rows: Int[np.ndarray, " step"], *, uint8: bool) -> Shaped[np.ndarray, "step 3 y x"]:
        """In any order. Floats run from 0 to 1."""
        steps: dict[int, list[int]] = {}
        for step, row in enumerate(rows.tolist()):
            steps.setdefault(row, []).append(step)
        stacked = planes = None
        for row, rgb in zip(wanted := sorted(steps), self.read(np.array(wanted)), strict=True):
            if stacked is None or planes is None:
                stacked = _empty((len(rows), 3, *rgb.shape[:2]), np.uint8 if uint8 else np.float32)
                planes = np.empty(stacked.shape[1:], np.uint8)
            first, *others = steps[row]
            cv2.split(rgb, list(stacked[first] if uint8 else planes))
            if not uint8:
                np.divide(planes, np.float32(255), out=stacked[first])
            for step in others:
                stacked[step] = stacked[first]
        assert stacked is not None
        return stacked


def _empty(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """Arrow's allocator keeps its pages. Fresh ones from the system cost as much as decoding does."""
    return np.frombuffer(pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
