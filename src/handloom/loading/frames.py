"""One camera's frames at one size, as JPEGs in a few large files in the user's cache.

A file holds `ROWS` rows: a table of offsets, then the pictures. Its name is a hash of all that they came from.
"""

import json
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Int

from handloom.files import atomic, digest, user_cache, write_json
from handloom.loading.index import Index
from handloom.video.images import Rgb

VERSION, ROWS, QUALITY = 1, 20_000, 90
CONTENTS = "contents.json"  # written last
_OFFSET = np.dtype("<i8")
Size = tuple[int, int]


def folder_of(index: Index, camera: str, size: Size) -> Path:
    return user_cache() / "frames" / digest(index.root.resolve()) / f"{size[0]}x{size[1]}-{digest(camera)}"


def file_names(index: Index, camera: str) -> list[str]:
    """A file stays good while the videos of its own rows do, so a dataset that grows keeps most of them."""
    names, faulty = [], index.episodes[np.isin(index.episodes[:, 0], list(index.faults)), 1:].tolist()
    for start in range(0, index.rows, ROWS):
        origin: object = index.folder.name, start
        if camera in index.arrays:
            routes = index.arrays[camera][start : start + ROWS]
            used, places = np.unique(routes[:, 0], return_inverse=True)
            files = [index.stamp(index.videos[number]) for number in used.tolist()]
            skipped = [[first - start, count] for first, count in faulty if -count < first - start < ROWS]
            origin = files, places.tolist(), routes[:, 1].tolist(), skipped
        names.append(f"{digest(VERSION, QUALITY, origin)}.jpegs")
    return names


def write_file(path: Path, pictures: Iterable[Rgb | None], count: int) -> None:
    """None stands for a row that has no picture."""
    with atomic(path) as scratch, scratch.open("wb") as file:
        offsets = [file.seek((count + 1) * _OFFSET.itemsize)]
        for rgb in pictures:
            if rgb is not None:
                bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
                file.write(cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1])
            offsets.append(file.tell())
        file.seek(0)
        file.write(np.array(offsets, _OFFSET).data)


def publish(folder: Path, index: Index, names: list[str]) -> None:
    write_json(folder / CONTENTS, {"version": VERSION, "index": index.folder.name, "rows": ROWS, "files": names})
    for name in {path.name for path in folder.iterdir()} - {CONTENTS, *names}:
        (folder / name).unlink()


@dataclass(frozen=True)
class Frames:
    """No file stays open, so there is nothing to share across a fork, and nothing that grows."""

    folder: Path
    names: list[str]
    rows: int

    @classmethod
    def find(cls, index: Index, camera: str, size: Size) -> "Frames | None":
        folder = folder_of(index, camera, size)
        if not (folder / CONTENTS).exists():
            return None
        contents = json.loads((folder / CONTENTS).read_bytes())
        is_current = (contents["version"], contents["index"]) == (VERSION, index.folder.name)
        if is_current and {path.name for path in folder.iterdir()} >= set(contents["files"]):
            return cls(folder, contents["files"], contents["rows"])
        warnings.warn(f"{index.root}: its cache is out of date, and is not used. Run `handloom cache`.", stacklevel=2)
        return None

    def read(self, rows: Int[np.ndarray, " row"]) -> Iterator[Rgb]:
        """`rows` ascend."""
        for number, group in groupby(rows.tolist(), lambda row: row // self.rows):
            own = [row % self.rows for row in group]
            with (self.folder / self.names[number]).open("rb", buffering=0) as file:
                file.seek(own[0] * _OFFSET.itemsize)
                offsets = np.frombuffer(file.read((own[-1] - own[0] + 2) * _OFFSET.itemsize), _OFFSET).tolist()
                for row in own:
                    start, stop = offsets[row - own[0] : row - own[0] + 2]
                    file.seek(start)
                    yield cv2.imdecode(np.frombuffer(file.read(stop - start), np.uint8), cv2.IMREAD_COLOR_RGB)
