"""Pictures that lie in arrays or as separate images, read like a video."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import av
import numpy as np
from jaxtyping import Int

from handloom.errors import BadInput
from handloom.video.filters import TO_BT709, TO_RGB, TO_YUV, Chain
from handloom.video.images import Rgb
from handloom.video.probe import MAX_SIDE_PX
from handloom.video.read import Picture, padding
from handloom.video.watch import watched


@dataclass(frozen=True)
class Stills:
    """`load` yields the pictures of ascending frame numbers. It goes to a worker, so it must pickle."""

    load: Callable[[Int[np.ndarray, " row"]], Iterator[Rgb]]
    width: int
    height: int

    @classmethod
    def open(cls, load: Callable[[Int[np.ndarray, " row"]], Iterator[Rgb]], first: int = 0) -> "Stills":
        picture = next(watched(load(np.array([first]))))
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3 or max(picture.shape) > MAX_SIDE_PX:
            finding = f"has pictures of {picture.dtype} {picture.shape}, but they must be 8-bit RGB of at most"
            raise BadInput("unreadable", f"{finding} {MAX_SIDE_PX} pixels a side.")
        return cls(load, picture.shape[1], picture.shape[0])

    def read(
        self, frames: Int[np.ndarray, " row"], size: tuple[int, int], canvas: tuple[int, int] | None = None
    ) -> Iterator[Picture]:
        scale = {"w": str(size[0]), "h": str(size[1]), "flags": "area" if size[0] <= self.width else "bicubic"}
        convert, to_rgb = Chain([("scale", scale | TO_BT709), TO_YUV[1], *padding(size, canvas)]), Chain(TO_RGB)
        return (Picture(convert(av.VideoFrame.from_ndarray(rgb, "rgb24")), to_rgb) for rgb in self.stored(frames))

    def stored(self, frames: Int[np.ndarray, " row"]) -> Iterator[Rgb]:
        """`frames` ascend, and may repeat."""
        numbers, repeats = np.unique(frames, return_counts=True)
        for rgb, count in zip(watched(self.load(numbers)), repeats.tolist(), strict=True):
            yield from [np.ascontiguousarray(rgb)] * count
