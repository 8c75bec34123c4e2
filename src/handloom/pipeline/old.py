"""What is in `OUT` already, which may be nothing."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from handloom.errors import HandloomError
from handloom.lerobot.read import Reader
from handloom.lerobot.stats import ImageStats
from handloom.pipeline.inspection.statistics import episode_image_stats
from handloom.pipeline.records import Records, Row
from handloom.video.remux import Excerpt


class OldDataset:
    def __init__(self, root: Path) -> None:
        self.root, self.records = root, Records.read(root)
        self.spans = self.records.spans_by_episode()
        self.episodes: dict[str, list[Row]] = defaultdict(list)  # by content id
        for row in self.records.sources:
            self.episodes[row["content_id"]].append(row)

    def _damaged(self, finding: object) -> HandloomError:
        return HandloomError(f"{self.root}: is damaged ({finding}). Give all its inputs again, or choose another -o.")

    @cached_property
    def reader(self) -> Reader:
        reader = Reader(self.root)
        if defects := [finding for finding in reader.findings if not finding.note]:
            raise self._damaged(defects[0])
        if [entry.length for entry in reader.entries] != [row["length"] for row in self.records.sources]:
            raise HandloomError(f"{self.root}: another tool has changed its episodes. Choose another -o.")
        return reader

    @cached_property
    def _image_stats(self) -> dict[tuple[int, str], ImageStats]:
        return {(index, key): stats for index, key, stats in episode_image_stats(self.reader) if stats is not None}

    def episode(self, index: int) -> tuple[pa.Table, list[str], dict[str, Excerpt], dict[str, ImageStats]]:
        """Its rows, their tasks, its videos and their statistics."""
        reader, entry = self.reader, self.reader.entries[index]
        videos: dict[str, Excerpt] = {}
        block = reader.episode(entry)
        for key in reader.videos.places if block and reader.cameras else ():
            excerpt = reader.videos.excerpt(key, entry, entry.length or 0)
            videos |= {key: excerpt} if excerpt and excerpt.copyable and (index, key) in self._image_stats else {}
        if not block or len(videos) < len(reader.cameras):
            raise self._damaged(reader.findings[-1] if reader.findings else f"episode {index}")
        tasks = [reader.tasks[number] for number in block.numbers("task_index")[:, 0].tolist()]
        return block.table, tasks, videos, {key: self._image_stats[index, key] for key in videos}
