"""Reads back the episodes of a dataset that handloom wrote."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handloom.lerobot.layout import CHUNK_SIZE, FORMATS, video_keys
from handloom.lerobot.write import EpisodeData
from handloom.video.remux import Excerpt


class Reader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.info = json.loads((root / "meta/info.json").read_bytes())
        self.version, self.fps = self.info["codebase_version"], self.info["fps"]
        self.cameras = video_keys(self.info["features"])

    def _lines(self, name: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.root / "meta" / name).read_bytes().splitlines()]

    @cached_property
    def tasks(self) -> pa.Array:
        if self.version == "v3.0":
            return pq.read_table(self.root / "meta/tasks.parquet")["task"].combine_chunks()
        return pa.array([line["task"] for line in self._lines("tasks.jsonl")])

    @cached_property
    def episodes(self) -> list[dict[str, Any]]:
        """As v3.0 lists them, with only the cameras' statistics."""
        wanted = tuple(f"stats/{key}/" for key in self.cameras)
        if self.version == "v3.0":
            table = pq.read_table(self.root / "meta/episodes/chunk-000/file-000.parquet")
            return table.select(
                [n for n in table.column_names if n.startswith(wanted) or "stats/" not in n]
            ).to_pylist()
        return [
            episode
            | {f"stats/{key}/{name}": value for key in self.cameras for name, value in line["stats"][key].items()}
            for episode, line in zip(self._lines("episodes.jsonl"), self._lines("episodes_stats.jsonl"), strict=True)
        ]

    def episode(self, index: int) -> EpisodeData:
        entry, paths = self.episodes[index], FORMATS[self.version]

        def path(template: str, prefix: str, **fields: str) -> Path:
            place = {name: entry.get(f"{prefix}/{name}") for name in ("chunk_index", "file_index")}
            return self.root / template.format(
                episode_chunk=index // CHUNK_SIZE, episode_index=index, **place, **fields
            )

        table = pq.read_table(path(paths.data_path, "data"), filters=[("episode_index", "=", index)])
        return EpisodeData(
            table=table,
            tasks=self.tasks.take(table["task_index"].combine_chunks()).dictionary_encode(),
            videos={
                key: Excerpt(
                    path(paths.video_path, f"videos/{key}", video_key=key),
                    round(entry.get(f"videos/{key}/from_timestamp", 0) * self.fps),
                    entry["length"],
                    whole=self.version != "v3.0",
                )
                for key in self.cameras
            },
            image_stats={
                key: {name: np.array(entry[f"stats/{key}/{name}"]) for name in ("min", "max", "mean", "std", "count")}
                for key in self.cameras
            },
        )
