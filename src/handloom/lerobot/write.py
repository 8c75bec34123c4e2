"""Writes a LeRobot dataset into an empty folder, one episode at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from handloom.files import link, write_json
from handloom.lerobot.layout import CHUNK_SIZE, FORMATS, INDEX_FEATURES, MASKS, Features, camera_keys, video_keys
from handloom.lerobot.stats import ColumnStats, ImageStats, Stats, as_stats, measured_columns, pooled
from handloom.lerobot.tables import huggingface_metadata, to_column, to_numpy
from handloom.video.remux import Excerpt

BATCH_ROWS, BATCH_BYTES, BATCH_EPISODES = 50_000, 16 << 20, 1000
Batch = tuple[range, dict[str, Stats]]  # episodes, and a row of statistics for each


@dataclass(frozen=True, kw_only=True)
class EpisodeData:
    """An episode as it lies on disk, without the numbers that place it in a dataset."""

    table: pa.Table  # its timestamps, if it has any, are kept
    task_indices: np.ndarray  # by row, from `Writer.task_index`
    videos: Mapping[str, Excerpt]  # each copyable or whole
    image_stats: Mapping[str, ImageStats]
    listed_tasks: Sequence[str] = ()  # where they are not just those of its rows
    extras: Mapping[str, Any] = field(default_factory=dict)  # more to say in the list of episodes


class Writer(ABC):
    version: str

    def __init__(self, root: Path, fps: float, features: Features, copy: Callable[[Path, Path], object] = link) -> None:
        self.root, self.fps, self.copy = root, fps, copy
        self.features = features | {name: each for name, each in INDEX_FEATURES.items() if name not in features}
        self.format, self.metadata = FORMATS[self.version], huggingface_metadata(self.features)
        self.tasks: list[str] = []
        self._task_indices: dict[str, int] = {}
        self.episodes: list[dict[str, Any]] = []
        self.extras: list[Mapping[str, Any]] = []
        self.rows = 0
        self.image_stats: dict[str, list[ImageStats]] = {key: [] for key in camera_keys(features)}
        self.pending: list[EpisodeData] = []
        self.pending_rows = self.row_bytes = 0
        self.batches: list[range] = []
        self.sources: dict[str, range] = {}  # the batches of each
        (root / "meta").mkdir(parents=True, exist_ok=True)
        self.stats = {
            name: ColumnStats(tuple(self.features[name]["shape"]), root) for name in measured_columns(self.features)
        }

    def task_index(self, text: str) -> int:
        if text not in self._task_indices:
            self._task_indices[text] = len(self.tasks)
            self.tasks.append(text)
        return self._task_indices[text]

    def add(self, episode: EpisodeData) -> None:
        if not self.pending:
            self.row_bytes = episode.table.nbytes // len(episode.task_indices)
        self.pending.append(episode)
        self.pending_rows += len(episode.task_indices)
        full = self.pending_rows >= BATCH_ROWS or self.pending_rows * self.row_bytes >= BATCH_BYTES
        if full or len(self.pending) >= BATCH_EPISODES:
            self.flush()

    def end_source(self, name: str) -> None:
        """The episodes since the last call get statistics of their own as well."""
        self.flush()
        first = max((batches.stop for batches in self.sources.values()), default=0)
        if first < len(self.batches):
            self.sources[name] = range(first, len(self.batches))

    def flush(self) -> None:
        if not self.pending:
            return
        episodes, first, self.pending, self.pending_rows = self.pending, len(self.episodes), [], 0
        lengths = np.array([len(episode.task_indices) for episode in episodes])
        table, start = self._numbered(episodes, lengths), 0
        for name, stats in self.stats.items():
            mask = MASKS.get(name) if self.features.get(MASKS.get(name, ""), {}).get("dtype") == "bool" else None
            stats.add(to_numpy(table[name]), to_numpy(table[mask]).astype(bool) if mask else None)
        for index, (episode, length) in enumerate(zip(episodes, lengths.tolist(), strict=True), first):
            places = self._store(index, table.slice(start, length), episode.videos)
            tasks = episode.listed_tasks or [self.tasks[each] for each in dict.fromkeys(episode.task_indices.tolist())]
            self.episodes.append({"episode_index": index, "tasks": [*dict.fromkeys(tasks)], "length": length, **places})
            self.extras.append(episode.extras)
            for key, parts in self.image_stats.items():
                parts.append(episode.image_stats[key])
            start, self.rows = start + length, self.rows + length
        self.batches.append(range(first, len(self.episodes)))

    def _numbered(self, episodes: list[EpisodeData], lengths: np.ndarray) -> pa.Table:
        rows = np.arange(lengths.sum())
        frames = rows - (lengths.cumsum() - lengths).repeat(lengths)
        numbers = {
            "timestamp": frames / self.fps,
            "frame_index": frames,
            "episode_index": (len(self.episodes) + np.arange(len(episodes))).repeat(lengths),
            "index": self.rows + rows,
            "task_index": np.concatenate([episode.task_indices for episode in episodes]),
        }
        given = pa.concat_tables(episode.table for episode in episodes).combine_chunks()
        if "timestamp" in given.column_names:
            del numbers["timestamp"]
        columns = {
            name: to_column(numbers[name], feature) if name in numbers else given[name]
            for name, feature in self.features.items()
            if feature["dtype"] != "video"
        }
        return pa.table(columns, metadata=self.metadata)

    def finish(self, modality: Mapping[str, Any], info: Mapping[str, Any]) -> None:
        """`info` holds `robot_type`, and may hold `splits` and keys of its own."""
        self.flush()
        write_json(self.root / "meta/modality.json", modality)
        overall = self._overall(range(len(self.batches)))
        write_json(self.root / "meta/stats.json", overall)
        if len(self.sources) > 1:
            by_source = {name: self._overall(batches) for name, batches in self.sources.items()}
            write_json(self.root / "meta/stats_by_source.json", by_source)
        own = {
            "codebase_version": self.version,
            "robot_type": info.get("robot_type"),
            "total_episodes": len(self.episodes),
            "total_frames": self.rows,
            "total_tasks": len(self.tasks),
            **self._index(self._episode_stats(overall)),
            "chunks_size": CHUNK_SIZE,
            "fps": self.fps,
            "splits": info.get("splits") or {"train": f"0:{len(self.episodes)}"},
            "data_path": self.format.data_path,
            "video_path": self.format.video_path if video_keys(self.features) else None,
            "features": self.features,
        }
        write_json(self.root / "meta/info.json", own | {key: value for key, value in info.items() if key not in own})

    def _lengths(self, episodes: range) -> np.ndarray:
        return np.array([episode["length"] for episode in self.episodes[episodes.start : episodes.stop]])

    def _pictures(self, episodes: range) -> dict[str, Stats]:
        lengths, part = self._lengths(episodes), slice(episodes.start, episodes.stop)
        return {key: as_stats(np.array(parts[part]), lengths) for key, parts in self.image_stats.items()}

    def _overall(self, batches: range) -> dict[str, Stats]:
        pictures = self._pictures(range(self.batches[batches.start].start, self.batches[batches[-1]].stop))
        numbers = {name: stats.overall(batches) for name, stats in self.stats.items()}
        return numbers | {key: pooled(parts) for key, parts in pictures.items()}

    def _episode_stats(self, overall: dict[str, Stats]) -> Iterator[Batch]:
        # LeRobot demands a picture's shape of the statistics of anything with "image" in its name.
        columns = {name: stats for name, stats in self.stats.items() if "image" not in name}
        for batch, episodes in enumerate(self.batches):
            lengths = self._lengths(episodes)
            stats = {name: column.by_episode(batch, lengths, overall[name]) for name, column in columns.items()}
            yield episodes, stats | self._pictures(episodes)

    def _path(self, template: str, **fields: int | str) -> Path:
        path = self.root / template.format(**fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @abstractmethod
    def _store(self, index: int, table: pa.Table, videos: Mapping[str, Excerpt]) -> dict[str, Any]:
        """Writes an episode's rows and pictures, and returns what the index must say about their place."""

    @abstractmethod
    def _index(self, batches: Iterator[Batch]) -> dict[str, int]:
        """Writes the lists of episodes and tasks, and returns this format's own entries of info.json."""
