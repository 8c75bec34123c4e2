"""Where v2.1 and v3.0 put rows, pictures and the list of episodes."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from handloom.files import write_lines
from handloom.lerobot.language import PERSISTENT
from handloom.lerobot.layout import CHUNK_SIZE, video_keys
from handloom.lerobot.tables import shaped, text_table, to_annex
from handloom.lerobot.write import Batch, Writer
from handloom.video.remux import Excerpt, Splicer

DATA_FILE_MB, VIDEO_FILE_MB = 100, 200
MAX_VIDEO_FILE_S = 600  # the loaders seek by float32 times, which miss their own tolerance in longer files
REPEATED_TEXT = [f"{PERSISTENT}.list.element.{name}" for name in ("role", "content", "style", "timestamp")]
MAX_FILE_EPISODES = 2000  # each is a row group, and a file's footer is held in memory


class WriterV21(Writer):
    version = "v2.1"

    def _store(self, index: int, table: pa.Table, videos: Mapping[str, Excerpt]) -> dict[str, Any]:
        place = {"episode_chunk": index // CHUNK_SIZE, "episode_index": index}
        pq.write_table(table, self._path(self.format.data_path, **place), use_dictionary=False)
        for key, excerpt in videos.items():
            path = self._path(self.format.video_path, video_key=key, **place)
            if excerpt.whole:
                self.copy(excerpt.path, path)
            else:
                splicer = Splicer(path, self.fps)
                splicer.append(excerpt)
                splicer.close()
        return {}

    def _index(self, batches: Iterator[Batch]) -> dict[str, int]:
        write_lines(self.root / "meta/tasks.jsonl", ({"task_index": i, "task": t} for i, t in enumerate(self.tasks)))
        listed = (episode | dict(extras) for episode, extras in zip(self.episodes, self.extras, strict=True))
        write_lines(self.root / "meta/episodes.jsonl", listed)

        def lines() -> Iterator[dict[str, Any]]:
            for episodes, stats in batches:
                lists = {key: {name: rows.tolist() for name, rows in part.items()} for key, part in stats.items()}
                for row, index in enumerate(episodes):
                    own = {key: {name: rows[row] for name, rows in part.items()} for key, part in lists.items()}
                    yield {"episode_index": index, "stats": own}

        write_lines(self.root / "meta/episodes_stats.jsonl", lines())
        count = len(self.episodes)
        return {"total_videos": count * len(video_keys(self.features)), "total_chunks": -(-count // CHUNK_SIZE)}


class WriterV30(Writer):
    version = "v3.0"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.file_numbers: dict[str | None, int] = dict.fromkeys([None, *video_keys(self.features)], -1)
        self.data: pq.ParquetWriter | None = None
        self.data_bytes = self.data_episodes = 0
        self.splicers: dict[str, Splicer] = {}

    def _place(self, camera: str | None) -> dict[str, int]:
        chunk, file = divmod(self.file_numbers[camera], CHUNK_SIZE)
        return {"chunk_index": chunk, "file_index": file}

    def _store(self, index: int, table: pa.Table, videos: Mapping[str, Excerpt]) -> dict[str, Any]:
        if self.data is None or self.data_bytes > DATA_FILE_MB * 1e6 or self.data_episodes == MAX_FILE_EPISODES:
            if self.data:
                self.data.close()
            self.file_numbers[None] += 1
            path = self._path(self.format.data_path, **self._place(None))
            self.data = pq.ParquetWriter(path, table.schema, use_dictionary=REPEATED_TEXT)
            self.data_bytes = self.data_episodes = 0
        self.data.write_table(table)
        self.data_bytes, self.data_episodes = self.data_bytes + self.row_bytes * len(table), self.data_episodes + 1
        places: dict[str, Any] = {f"data/{name}": number for name, number in self._place(None).items()}
        places |= {"dataset_from_index": self.rows, "dataset_to_index": self.rows + len(table)}
        for key, excerpt in videos.items():
            splicer = self._splicer(key, excerpt)
            # From frame counts: summed durations would drift past the loaders' tolerance.
            times = {
                "from_timestamp": splicer.frames / self.fps,
                "to_timestamp": (splicer.frames + len(table)) / self.fps,
            }
            splicer.append(excerpt)
            places |= {f"videos/{key}/{name}": value for name, value in (self._place(key) | times).items()}
        return places | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}

    def _splicer(self, key: str, excerpt: Excerpt) -> Splicer:
        if splicer := self.splicers.get(key):
            room = (
                splicer.bytes <= VIDEO_FILE_MB * 1e6 and splicer.frames + excerpt.count <= MAX_VIDEO_FILE_S * self.fps
            )
            if room and splicer.accepts(excerpt):
                return splicer
            splicer.close()
        self.file_numbers[key] += 1
        self.splicers[key] = Splicer(self._path(self.format.video_path, video_key=key, **self._place(key)), self.fps)
        return self.splicers[key]

    def _index(self, batches: Iterator[Batch]) -> dict[str, int]:
        for file in (self.data, *self.splicers.values()):
            assert file
            file.close()
        pq.write_table(text_table(self.tasks), self.root / "meta/tasks.parquet")
        index, annex = None, to_annex(self.extras)
        for episodes, stats in batches:
            table = pa.Table.from_pylist(self.episodes[episodes.start : episodes.stop])
            for field in annex.schema:
                table = table.append_column(field, annex[field.name][episodes.start : episodes.stop])
            for key, part in stats.items():
                for name, rows in part.items():
                    column = shaped(pa.array(rows.ravel()), rows.shape[1:], lists=True)
                    table = table.append_column(f"stats/{key}/{name}", column)
            index = index or pq.ParquetWriter(self._path("meta/episodes/chunk-000/file-000.parquet"), table.schema)
            index.write_table(table)
        assert index
        index.close()
        return {"data_files_size_in_mb": DATA_FILE_MB, "video_files_size_in_mb": VIDEO_FILE_MB}


WRITERS: dict[str, type[Writer]] = {"v2.1": WriterV21, "v3.0": WriterV30}
