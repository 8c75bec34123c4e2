"""`cache`: frames at training size, for random access."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from handloom.config import picture_size
from handloom.errors import BadInput, HandloomError
from handloom.files import Place
from handloom.lerobot.layout import camera_keys, is_depth
from handloom.lerobot.schema import size_of
from handloom.loading import frames
from handloom.loading.canvas import CanvasWindow
from handloom.loading.frames import Size
from handloom.loading.hands import has_hands, read_sizes
from handloom.loading.index import Index
from handloom.loading.mixfile import Listing, Mix
from handloom.loading.pictures import Pictures
from handloom.pipeline.executor import local_workers
from handloom.progress import Progress, silent
from handloom.video.images import Rgb
from handloom.video.read import sized


@dataclass(frozen=True, kw_only=True)
class Cached:
    source: str
    camera: str
    size: Size
    frames: int
    bytes: int
    folder: Path


def cache(
    data: Place,
    *,
    model: str | None = None,
    size: int | str | Size | None = None,
    canvas: Size | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> list[Cached]:
    """At `size`, or else at the sizes that `model` reads. Default: `vla` if all sources have hands, else `wam`.

    `canvas` is `wam`'s, where that is not the paper's.
    """
    if model not in (None, "vla", "wam") or (model and size):
        raise HandloomError("Give --model vla, --model wam or --size, but not two of them.")
    fixed, sources = picture_size(size), Mix.open(data).sources
    sources = [each for each in sources if each.weight]
    is_vla = model == "vla" or (not (model or canvas) and all(map(has_hands, sources)))
    sizes = read_sizes if is_vla else CanvasWindow(size=canvas or CanvasWindow.size).sizes
    wanted = {}
    for listing in sources:
        index = Index.of(listing.root)
        for camera, own in (_sizes(listing, fixed) if fixed else sizes(listing)).items():
            wanted[frames.folder_of(index, camera, own)] = listing.name, Pictures(index, camera, own, cached=False)
    if not wanted:
        raise HandloomError(f"{data}: has no camera, so there is nothing to cache.")
    with ExitStack() as stack:
        for home in sorted({folder.parent for folder in wanted}):
            stack.enter_context(FileLock(home.with_suffix(".lock")))
        cores = stack.enter_context(local_workers(workers)).cores
        names = {folder: frames.file_names(each.index, each.camera) for folder, (_, each) in wanted.items()}
        jobs = [
            (wanted[folder][0], cores.submit(_build, wanted[folder][1], number * frames.ROWS, folder / name))
            for folder, own in names.items()
            for number, name in enumerate(own)
            if not (folder / name).exists()
        ]
        for done, (source, job) in enumerate(jobs):
            progress("Caching", done, len(jobs))
            try:
                job.result()
            except BadInput as error:
                raise HandloomError(f"{source}: a video {error}") from error
        for folder, (_, pictures) in wanted.items():
            frames.publish(folder, pictures.index, names[folder])
    return [
        Cached(
            source=source,
            camera=pictures.camera,
            size=pictures.size or (0, 0),
            frames=pictures.index.rows,
            bytes=sum(path.stat().st_size for path in folder.iterdir()),
            folder=folder,
        )
        for folder, (source, pictures) in wanted.items()
    ]


def _sizes(listing: Listing, size: int | Size) -> dict[str, Size]:
    cameras = {key: listing.features[key] for key in camera_keys(listing.features)}
    return {key: sized(size_of(each), size) for key, each in cameras.items() if not is_depth(each)}


def _build(pictures: Pictures, start: int, path: Path) -> None:
    cv2.setNumThreads(1)
    index, stop = pictures.index, min(start + frames.ROWS, pictures.index.rows)

    def read() -> Iterator[Rgb | None]:
        row = start
        while row < stop:
            episode, first, length = index.episode_at(row)
            rows = np.arange(row, row := min(first + length, stop))
            yield from [None] * len(rows) if episode in index.faults else pictures.read(rows)

    frames.write_file(path, read(), stop - start)
