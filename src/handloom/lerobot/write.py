"""Writes a LeRobot dataset into an empty folder, one episode at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handloom.files import link, write_json, write_lines
from handloom.lerobot.layout import CHUNK_SIZE, FORMATS, INDEX_FEATURES, MASKS, Features, video_keys
from handloom.lerobot.stats import ColumnStats, Stats, pooled
from handloom.lerobot.tables import huggingface_metadata, tasks_table, to_column, to_numpy
from handloom.video.remux import Excerpt, Splicer

DATA_FILE_MB, VIDEO_FILE_MB = 100, 200
MAX_VIDEO_FILE_S = 600  # the loaders seek by float32 times, which miss their own tolerance in longer files
STATS_BATCH_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class EpisodeData:
    """An episode as it lies on disk, without the numbers that place it in a dataset."""

    table: pa.Table
    tasks: pa.DictionaryArray  # by row
    videos: Mapping[str, Excerpt]
    image_stats: Mapping[str, Stats]


class Writer(ABC):
    version: str

    def __init__(self, root: Path, fps: int, features: Features, robot_type: str | None) -> None:
        self.root, self.fps, self.robot_type = root, fps, robot_type
        self.features, self.format = features | INDEX_FEATURES, FORMATS[self.version]
        self.metadata = huggingface_metadata(self.features)
        self.tasks: dict[str, int] = {}
        self.episodes: list[dict[str, Any]] = []
        self.rows = 0
        self.schema: pa.Schema | None = None
        self.image_stats: dict[str, list[Stats]] = {key: [] for key in video_keys(features)}
        (root / "meta").mkdir(parents=True)
        self.stats = {
            name: ColumnStats(tuple(feature["shape"]), root)
            for name, feature in self.features.items()
            if name not in self.image_stats
        }

    def add(self, episode: EpisodeData) -> None:
        frames, index = np.arange(len(episode.tasks)), len(self.episodes)
        texts = episode.tasks.dictionary.to_pylist()
        task_indices = np.array([self.tasks.setdefault(text, len(self.tasks)) for text in texts])
        numbers = {
            "timestamp": frames / self.fps,
            "frame_index": frames,
            "episode_index": np.full(len(frames), index),
            "index": self.rows + frames,
            "task_index": task_indices[episode.tasks.indices.to_numpy()],
        }
        columns = {
            name: to_column(numbers[name], feature) if name in numbers else episode.table[name]
            for name, feature in self.features.items()
            if feature["dtype"] != "video"
        }
        for name, stats in self.stats.items():
            stats.add(to_numpy(columns[name]), to_numpy(columns[MASKS[name]]) if MASKS.get(name) in columns else None)
        for key, parts in self.image_stats.items():
            parts.append(episode.image_stats[key])
        self.schema = self.schema or pa.table(columns, metadata=self.metadata).schema
        places = self._store(index, pa.table(columns, self.schema), episode.videos)
        self.episodes.append({"episode_index": index, "tasks": texts, "length": len(frames), **places})
        self.rows += len(frames)

    def finish(self, modality: Mapping[str, Any] | None = None) -> None:
        if modality:
            write_json(self.root / "meta/modality.json", modality)
        overall = {name: stats.overall() for name, stats in self.stats.items()}
        overall |= {key: pooled(_stacked(parts)) for key, parts in self.image_stats.items()}
        write_json(self.root / "meta/stats.json", overall)
        info = {
            "codebase_version": self.version,
            "robot_type": self.robot_type,
            "total_episodes": len(self.episodes),
            "total_frames": self.rows,
            "total_tasks": len(self.tasks),
            **self._index(self._episode_stats(overall)),
            "chunks_size": CHUNK_SIZE,
            "fps": self.fps,
            "splits": {"train": f"0:{len(self.episodes)}"},
            "data_path": self.format.data_path,
            "video_path": self.format.video_path if self.image_stats else None,
            "features": self.features,
        }
        write_json(self.root / "meta/info.json", info)

    def _episode_stats(self, overall: dict[str, Stats]) -> Iterator[tuple[list[dict[str, Any]], dict[str, Stats]]]:
        """Episodes in batches, with a row of statistics for each."""
        bounds = np.cumsum([0, *(episode["length"] for episode in self.episodes)])
        starts = np.unique(bounds[:-1] // STATS_BATCH_ROWS, return_index=True)[1].tolist()
        for start, stop in zip(starts, [*starts[1:], len(self.episodes)], strict=True):
            stats = {
                name: column.by_episode(bounds[start : stop + 1], overall[name]) for name, column in self.stats.items()
            }
            yield (
                self.episodes[start:stop],
                stats | {key: _stacked(parts[start:stop]) for key, parts in self.image_stats.items()},
            )

    def _path(self, template: str, **fields: int | str) -> Path:
        path = self.root / template.format(**fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @abstractmethod
    def _store(self, index: int, table: pa.Table, videos: Mapping[str, Excerpt]) -> dict[str, Any]:
        """Writes an episode's rows and pictures, and returns what the index must say about their place."""

    @abstractmethod
    def _index(self, batches: Iterator[tuple[list[dict[str, Any]], dict[str, Stats]]]) -> dict[str, int]:
        """Writes the lists of episodes and tasks, and returns this format's own entries of info.json."""


class WriterV21(Writer):
    version = "v2.1"

    def _store(self, index: int, table: pa.Table, videos: Mapping[str, Excerpt]) -> dict[str, Any]:
        place = {"episode_chunk": index // CHUNK_SIZE, "episode_index": index}
        pq.write_table(table, self._path(self.format.data_path, **place), use_dictionary=False)
        for key, excerpt in videos.items():
            path = self._path(self.format.video_path, video_key=key, **place)
            if excerpt.whole:
                link(excerpt.path, path)
            else:
                splicer = Splicer(path, self.fps)
                splicer.append(excerpt)
                splicer.close()
        return {}

    def _index(self, batches: Iterator[tuple[list[dict[str, Any]], dict[str, Stats]]]) -> dict[str, int]:
        write_lines(self.root / "meta/tasks.jsonl", ({"task_index": i, "task": text} for text, i in self.tasks.items()))
        write_lines(self.root / "meta/episodes.jsonl", self.episodes)
        lines = (
            {
                "episode_index": episode["episode_index"],
                "stats": {key: {name: rows[row] for name, rows in part.items()} for key, part in stats.items()},
            }
            for episodes, stats in batches
            for row, episode in enumerate(episodes)
        )
        write_lines(self.root / "meta/episodes_stats.jsonl", lines)
        count = len(self.episodes)
        return {"total_videos": count * len(self.image_stats), "total_chunks": -(-count // CHUNK_SIZE)}


class WriterV30(Writer):
    version = "v3.0"

    def __init__(self, root: Path, fps: int, features: Features, robot_type: str | None) -> None:
        super().__init__(root, fps, features, robot_type)
        self.file_numbers = dict.fromkeys(["data", *self.image_stats], -1)
        self.data: pq.ParquetWriter | None = None
        self.data_bytes = 0
        self.splicers: dict[str, Splicer] = {}

    def _place(self, key: str) -> dict[str, int]:
        chunk, file = divmod(self.file_numbers[key], CHUNK_SIZE)
        return {"chunk_index": chunk, "file_index": file}

    def _store(self, index: int, table: pa.Table, videos: Mapping[str, Excerpt]) -> dict[str, Any]:
        if self.data is None or self.data_bytes > DATA_FILE_MB * 1e6:
            if self.data:
                self.data.close()
            self.file_numbers["data"] += 1
            path = self._path(self.format.data_path, **self._place("data"))
            self.data, self.data_bytes = pq.ParquetWriter(path, table.schema, use_dictionary=False), 0
        self.data.write_table(table)
        self.data_bytes += table.nbytes
        places: dict[str, Any] = {f"data/{name}": number for name, number in self._place("data").items()}
        places |= {"dataset_from_index": self.rows, "dataset_to_index": self.rows + len(table)}
        for key, excerpt in videos.items():
            splicer = self.splicers.get(key)
            if (
                not splicer
                or splicer.bytes > VIDEO_FILE_MB * 1e6
                or splicer.frames + len(table) > MAX_VIDEO_FILE_S * self.fps
            ):
                if splicer:
                    splicer.close()
                self.file_numbers[key] += 1
                path = self._path(self.format.video_path, video_key=key, **self._place(key))
                splicer = self.splicers[key] = Splicer(path, self.fps)
            # From frame counts: summed durations would drift past the loaders' tolerance.
            times = {
                "from_timestamp": splicer.frames / self.fps,
                "to_timestamp": (splicer.frames + len(table)) / self.fps,
            }
            splicer.append(excerpt)
            places |= {f"videos/{key}/{name}": value for name, value in (self._place(key) | times).items()}
        return places | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}

    def _index(self, batches: Iterator[tuple[list[dict[str, Any]], dict[str, Stats]]]) -> dict[str, int]:
        for file in (self.data, *self.splicers.values()):
            assert file
            file.close()
        pq.write_table(tasks_table(list(self.tasks)), self.root / "meta/tasks.parquet")
        index = None
        for episodes, stats in batches:
            table = pa.Table.from_pylist(episodes)
            for key, part in stats.items():
                for name, rows in part.items():
                    table = table.append_column(f"stats/{key}/{name}", pa.array(rows.tolist()))
            index = index or pq.ParquetWriter(self._path("meta/episodes/chunk-000/file-000.parquet"), table.schema)
            index.write_table(table)
        assert index
        index.close()
        return {"data_files_size_in_mb": DATA_FILE_MB, "video_files_size_in_mb": VIDEO_FILE_MB}


WRITERS: dict[str, type[Writer]] = {"v2.1": WriterV21, "v3.0": WriterV30}


def _stacked(parts: list[Stats]) -> Stats:
    return {name: np.array([part[name] for part in parts]) for name in parts[0]}
