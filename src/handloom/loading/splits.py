"""Holds episodes out for validation by the video that they came from, so that no clip of it is trained on."""

import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from jaxtyping import Int

from handloom.files import digest
from handloom.lerobot.layout import RUN_FILE

_COLUMNS = ("episode_index", "source", "content_id", "file_id", "corpus", "near_duplicate_of", "manifest")
_LOGS = ("lerobot", "umi")  # one file holds many takes


def recipe_of(root: Path) -> str | None:
    """None for a dataset that `curate` did not write."""
    return json.loads((root / RUN_FILE).read_bytes())["recipe"] if (root / RUN_FILE).exists() else None


def _origins(root: Path, episodes: list[int]) -> Iterator[list[str]]:
    """For each episode: names of its video, any of which another episode may share. The first is its bytes'."""
    rows = {}
    if (path := (root / RUN_FILE).with_name("sources.parquet")).exists():
        with pq.ParquetFile(path) as file:
            table = file.read([name for name in _COLUMNS if name in file.schema_arrow.names])
        rows = {row["episode_index"]: row for row in table.to_pylist()}
    twins, place = {row["source"]: row["content_id"] for row in rows.values()}, digest(root.resolve())
    for number in episodes:
        if not (row := rows.get(number)):
            yield [f"episode {number} of {root.resolve().name}"]
            continue
        names = [row["content_id"], twins.get(row.get("near_duplicate_of"))]
        if row.get("corpus") == "vitra":
            names.append(place + re.sub(r"_ep_\d+\.npy$", "", row["source"]))
        elif row.get("corpus") not in _LOGS:  # some corpora come cut already, and say from what
            names += [row.get("file_id"), json.loads(row.get("manifest") or "{}").get("url")]
        yield [str(name) for name in names if name]


def held_out(sources: Sequence[tuple[Path, Int[np.ndarray, " episode"]]], share: float) -> list[np.ndarray]:
    """A flag for each episode. A hash decides, so a video keeps its side while a dataset grows.

    A source with several videos gets at least one on each side, and one with a single video trains on it.
    """
    if not share:
        return [np.zeros(len(episodes), bool) for _, episodes in sources]
    from scipy.cluster.hierarchy import DisjointSet

    origins, videos = [list(_origins(root, episodes.tolist())) for root, episodes in sources], DisjointSet()
    for names in (names for own in origins for names in own):
        for name in names:
            videos.add(name)
            videos.merge(names[0], name)
    lots: dict[str, float] = {}
    for first, *_ in (names for own in origins for names in own):
        lots[videos[first]] = min(lots.get(videos[first], 1), zlib.crc32(digest(first).encode()) / 2**32)
    drawn = [np.array([lots[videos[names[0]]] for names in own]) for own in origins]
    trained, held = [own.max() for own in drawn], [own.min() for own in drawn]
    return [((own < share) | np.isin(own, held)) & ~np.isin(own, trained) for own in drawn]
