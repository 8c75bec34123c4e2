"""VITRA's measure of visual diversity: how near a dataset's first frames come to each of many reference pictures."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from handloom.errors import BadInput, HandloomError
from handloom.files import atomic, digest, user_cache
from handloom.judges.loading import load, public_name, unit_vectors
from handloom.lerobot.meta import Entry
from handloom.lerobot.paths import files_in
from handloom.lerobot.read import Reader
from handloom.pipeline.executor import core_count, in_order
from handloom.progress import Progress
from handloom.reporting.cameras import colour_cameras, pictures
from handloom.sources.photos import read_picture
from handloom.video.images import Rgb

FEATURES = "facebook/dinov2-small"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
BATCH, POINTS = 16, 30


class Reference:
    def __init__(self, folder: Path, model: str, progress: Progress) -> None:
        self.model, self.progress = model, progress
        self.paths = [folder / name for name in files_in(folder) if name.lower().endswith(SUFFIXES)]
        if not self.paths:
            raise HandloomError(f"{folder}: holds no JPEG or PNG. Give --reference a folder of pictures.")
        versions = [(path.resolve(), path.stat().st_mtime_ns) for path in (*self.paths, *Path(model).glob("*.*"))]
        if not (cached := user_cache() / "references" / f"{digest(model, versions)}.npy").exists():
            read = in_order(lambda path: read_picture(path)[0], self.paths, core_count())
            with atomic(cached) as scratch:
                np.save(scratch, np.concatenate(list(self._embedded(read, "Reference", len(self.paths)))))
        self.vectors = np.load(cached)

    @cached_property
    def _net(self) -> tuple[Any, Any]:
        remedy = "Connect once so that it can download, or give --features a DINOv2 model's folder."
        return load(self.model, "Dinov2Model", "AutoImageProcessor", remedy)

    def _embedded(self, rgbs: Iterable[Rgb], step: str, total: int) -> Iterator[Float[np.ndarray, "picture feature"]]:
        remaining = iter(rgbs)
        for number, batch in enumerate(iter(lambda: list(islice(remaining, BATCH)), [])):
            yield unit_vectors(*self._net, images=batch, input_data_format="channels_last")
            self.progress(step, number * BATCH + len(batch), total)

    def measure(self, reader: Reader) -> dict[str, Any] | None:
        """The curve adds episodes in a seeded random order. None without a picture."""
        if not (keys := colour_cameras(reader)):
            return None

        def first(entry: Entry) -> Rgb | None:
            try:
                return next(pictures(reader, keys[0], entry, 1), None)
            except (BadInput, OSError):
                return None

        entries = [reader.entries[n] for n in np.random.default_rng(0).permutation(len(reader.entries))]
        rgbs = (rgb for rgb in in_order(first, entries, core_count()) if rgb is not None)
        best, means = np.full((1, len(self.vectors)), -1.0, np.float32), list[float]()
        for vectors in self._embedded(rgbs, "Comparing", len(entries)):
            best = np.maximum.accumulate(np.maximum(vectors @ self.vectors.T, best[-1]))
            means += best.mean(1).tolist()
        if not means:
            return None
        sizes = np.unique(np.geomspace(1, len(means), POINTS).round().astype(int)).tolist()
        facts = {"model": public_name(self.model), "references": len(self.vectors), "episodes": len(means)}
        return facts | {"similarity": means[-1], "curve": [[size, means[size - 1]] for size in sizes]}
