"""What each frame of a clip looks like, from one decode and on small pictures."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from handloom.arrays import open_npz
from handloom.episode import Clip
from handloom.files import atomic
from handloom.quality.cameras import THUMBNAIL, brightness, to_full_range
from handloom.video.images import Rgb, decode_image

VERSION = 2
SIDE_PX = 320  # every video is measured at this size, so that no limit depends on its own
CELLS = 6  # along each side
GLIMPSE_HZ, GLIMPSE_SIDE_PX = 2, 448
# The fine detail that rounding gives a smooth cell, by that of the finest. It is most where only slopes are left.
FINEST, ROUNDING_NOISE = (2.5, 3.6), (1.4, 0.8)
BORDER_LEVEL = 10


@dataclass(frozen=True, kw_only=True)
class Scores:
    thumbnails: UInt8[np.ndarray, "time y x"]
    motion: Float[np.ndarray, " time"]  # since the frame before, in widths of the picture
    fine: Float[np.ndarray, "time cell"]  # the mean of the Laplacian's size
    coarse: Float[np.ndarray, "time cell"]  # the same at a quarter of the scale
    # Two pictures a second are kept for the models to look at, so that they need no decode of their own.
    glimpse_rows: Int[np.ndarray, " glimpse"]
    glimpse_places: Int[np.ndarray, "glimpse 3"]  # which file, and the first and last byte in it
    files: tuple[Path, ...]

    def __len__(self) -> int:
        return len(self.motion)

    @classmethod
    def load(cls, paths: list[Path]) -> Self:
        """Of blocks that follow each other. Each block but the first starts with the last row of the one before."""
        parts: dict[str, list[np.ndarray]] = {field.name: [] for field in fields(cls) if field.name != "files"}
        for number, path in enumerate(paths):
            with open_npz(path) as stored:
                rows_before, repeated = sum(map(len, parts["motion"])), min(number, 1)
                for name in ("thumbnails", "motion", "fine", "coarse"):
                    parts[name].append(stored[name][repeated:])
                parts["glimpse_rows"].append(stored["glimpse_rows"] + rows_before - repeated)
                parts["glimpse_places"].append(stored["glimpse_places"] + [number, 0, 0])
        files = tuple(path.with_suffix(".jpegs") for path in paths)
        return cls(**{name: np.concatenate(own) for name, own in parts.items()}, files=files)

    def glimpse(self, number: int) -> Rgb:
        file, start, stop = self.glimpse_places[number].tolist()
        return decode_image(np.fromfile(self.files[file], np.uint8, stop - start, offset=start), number)

    def glimpses_in(self, start: int, stop: int, at_most: int) -> list[int]:
        """Evenly spread. A stretch between two glimpses has none."""
        first, last = np.searchsorted(self.glimpse_rows, [start, stop]).tolist()
        count = min(at_most, last - first)
        return (first + ((np.arange(count) + 0.5) * (last - first) / max(count, 1)).astype(int)).tolist()

    @cached_property
    def lit(self) -> Bool[np.ndarray, "y x"]:
        """All but the black borders, and a fisheye's corners."""
        lit = np.quantile(self.thumbnails[:: 1 + len(self) // 200], 0.9, 0) > BORDER_LEVEL
        return lit if lit.mean() > 0.1 else np.ones_like(lit)

    @cached_property
    def pixels(self) -> UInt8[np.ndarray, "time pixel"]:
        return self.thumbnails[:, self.lit]

    @cached_property
    def _cells(self) -> Bool[np.ndarray, " cell"]:
        """A border's own edge is sharp, so only cells well within the picture count."""
        share = cv2.resize(self.lit.astype(np.float32), (CELLS, CELLS), interpolation=cv2.INTER_AREA).ravel()
        return share >= 0.95 * share.max()

    @property
    def light(self) -> Float[np.ndarray, " time"]:
        """The mean of the picture's brighter half, from 0 to 255."""
        half = self.pixels.shape[1] // 2
        return np.partition(self.pixels, half, axis=1)[:, half:].mean(1)

    @property
    def detail(self) -> Float[np.ndarray, " time"]:
        """Three quarters of the picture have no more than this."""
        return np.quantile(self.coarse[:, self._cells].astype(np.float32), 0.75, 1)

    @property
    def sharpness(self) -> Float[np.ndarray, " time"]:
        """Fine against coarse detail, where there is any. It is about 0.4 in focus, whatever the scene and light."""
        fine, coarse = (each[:, self._cells].astype(np.float32) for each in (self.fine, self.coarse))
        busiest = np.argsort(coarse, 1)[:, coarse.shape[1] // 3 :]
        noise = np.interp(np.quantile(fine, 0.9, 1, keepdims=True), FINEST, ROUNDING_NOISE)
        ratios = np.take_along_axis(np.maximum(fine - noise, 0) / (coarse + 1), busiest, 1)
        return np.quantile(ratios, 0.6, 1)


def _shrunk(gray: np.ndarray) -> np.ndarray:
    # Halving averages every pixel, at a fraction of the cost of any other factor.
    while max(gray.shape) >= 2 * SIDE_PX:
        gray = cv2.resize(gray[: len(gray) // 2 * 2, : gray.shape[1] // 2 * 2], None, fx=0.5, fy=0.5)
    factor, step = min(1.0, SIDE_PX / max(gray.shape)), 4 * CELLS
    return cv2.resize(gray, [step * max(1, round(side * factor / step)) for side in gray.shape[::-1]])


def _energy(gray: np.ndarray) -> np.ndarray:
    sums = cv2.integral(cv2.convertScaleAbs(cv2.Laplacian(gray, cv2.CV_16S)))
    corners = sums[:: len(gray) // CELLS, :: gray.shape[1] // CELLS]
    return (corners[1:, 1:] - corners[1:, :-1] - corners[:-1, 1:] + corners[:-1, :-1]).ravel() * (CELLS**2 / gray.size)


def measure(clip: Clip, fps: int, path: Path, *, continues: bool = False) -> None:
    """Writes one block. If it `continues` another, its first frame is that one's last."""
    rows: dict[str, list[object]] = {name: [] for name in ("thumbnails", "motion", "fine", "coarse")}
    count = max(1, round(len(clip.frames) * GLIMPSE_HZ / fps))
    glimpse_rows = np.unique(
        ((np.arange(count) + 0.5) * fps / GLIMPSE_HZ).astype(int).clip(continues, len(clip.frames) - 1)
    )
    wanted, to_rgb, before, places = set(glimpse_rows.tolist()), clip.converter(GLIMPSE_SIDE_PX), None, []
    with atomic(path.with_suffix(".jpegs")) as scratch, scratch.open("wb") as jpegs:
        for row, picture in enumerate(clip.stored()):
            plane, is_full = brightness(picture)
            gray = _shrunk(plane) if is_full else to_full_range(_shrunk(plane))
            small = cv2.resize(gray, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
            slope = cv2.norm(small[:, 1:], small[:, :-1], cv2.NORM_L1) + cv2.norm(small[1:], small[:-1], cv2.NORM_L1)
            change = 0 if before is None or before.shape != small.shape else cv2.norm(small, before, cv2.NORM_L1)
            rows["motion"].append(change / (slope / 2 + small.size) / small.shape[1])
            rows["thumbnails"].append(cv2.resize(small, THUMBNAIL, interpolation=cv2.INTER_AREA))
            rows["fine"].append(_energy(gray))
            rows["coarse"].append(_energy(small))
            before = small
            if row in wanted:
                start = jpegs.tell()
                jpegs.write(
                    cv2.imencode(
                        ".jpg", cv2.cvtColor(to_rgb(picture), cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85]
                    )[1]
                )
                places.append((0, start, jpegs.tell()))
    kinds = {"thumbnails": np.uint8, "motion": np.float32, "fine": np.float16, "coarse": np.float16}
    arrays = {name: np.array(values, kinds[name]) for name, values in rows.items()}
    with atomic(path) as scratch:
        np.savez(scratch, **arrays, glimpse_rows=glimpse_rows, glimpse_places=np.array(places))  # type: ignore[arg-type]
