"""Builds the new dataset from this run's episodes and those that the old one holds from other inputs."""

import shutil
from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from handloom.episode import HEAD, Episode, Rejection
from handloom.errors import HandloomError
from handloom.files import link
from handloom.language.tasks import row_tasks
from handloom.lerobot import layout
from handloom.lerobot.read import Reader
from handloom.lerobot.tables import to_column
from handloom.lerobot.write import WRITERS, EpisodeData
from handloom.pipeline.records import Records, Row
from handloom.pipeline.store import stored_stats
from handloom.video.remux import Excerpt

CAMERA = layout.VIDEO_PREFIX + HEAD
PREVIEW = "previews/episode_{:06d}.mp4"
_OURS = {"data", "videos", "previews", "meta/handloom", "meta/episodes", "meta/tasks.parquet"} | {
    f"meta/{name}"
    for name in ("info.json", "stats.json", "modality.json", "tasks.jsonl", "episodes.jsonl", "episodes_stats.jsonl")
}


class OldDataset:
    """What is in `OUT` already, which may be nothing."""

    def __init__(self, root: Path) -> None:
        self.root, self.records = root, Records.read(root)
        self.spans = defaultdict(list)
        for span in self.records.spans:
            self.spans[span["episode_index"]].append(span)
        self.episodes: dict[str, list[Row]] = defaultdict(list)  # by content id
        for row in self.records.sources:
            self.episodes[row["content_id"]].append(row)

    @cached_property
    def reader(self) -> Reader:
        try:
            reader = Reader(self.root)
            lengths = [episode["length"] for episode in reader.episodes]
            columns = reader.info["features"].keys() - layout.INDEX_FEATURES.keys()
        except (OSError, ValueError, KeyError) as error:
            raise HandloomError(
                f"{self.root}: is damaged ({error}). Give all its inputs again, or choose another -o."
            ) from error
        if lengths != [row["length"] for row in self.records.sources] or columns != {CAMERA, *layout.HAND_FEATURES}:
            raise HandloomError(f"{self.root}: another tool has changed its episodes or columns. Choose another -o.")
        return reader


class Assembly:
    def __init__(self, root: Path, version: str, fps: int, canvas: tuple[int, int]) -> None:
        self.root, self.records = root, Records()
        self.features = {CAMERA: layout.video_feature(canvas, fps), **layout.HAND_FEATURES}
        self.writer = WRITERS[version](root, fps, self.features, "human_hands")

    def add(self, episode: Episode, identity: Row, task: str | None, preview: Path | None) -> None:
        clip = episode.clips[HEAD]
        data = EpisodeData(
            table=pa.table(
                {name: to_column(episode.columns[name], kind) for name, kind in layout.HAND_FEATURES.items()}
            ),
            tasks=pa.array([task] * len(episode) if task else row_tasks(episode)).dictionary_encode(),
            videos={CAMERA: Excerpt(clip.video.path, 0, len(episode), whole=True)},
            image_stats={CAMERA: stored_stats(clip)},
        )
        start_s, end_s = ((episode.start_row + row) / episode.fps for row in (0, len(episode)))
        source = {"episode_id": episode.id, "start_s": start_s, "end_s": end_s, "length": len(episode)}
        spans = [
            asdict(span) | {"span_id": span.id, "start_frame": span.start, "end_frame": span.stop}
            for span in episode.spans
        ]
        self._add(data, {**source, **identity, **episode.origin}, spans, preview)

    def carry(self, old: OldDataset, content_id: str) -> None:
        for source in old.episodes[content_id]:
            index = source["episode_index"]
            preview = old.root / PREVIEW.format(index)
            self._add(old.reader.episode(index), source, old.spans[index], preview if preview.exists() else None)

    def carry_rejections(self, old: OldDataset, carried: set[str], given: set[str]) -> None:
        """Those of the `carried` content ids, and of inputs whose content id and path id are not `given` again."""
        self.records.rejections += [
            row
            for row in old.records.rejections
            if row["content_id"] in carried or not {row["content_id"], row["path_id"]} & given
        ]

    def _add(self, data: EpisodeData, source: Row, spans: list[Row], preview: Path | None) -> None:
        place = {"episode_index": len(self.records.sources)}
        self.writer.add(data)
        self.records.sources.append(source | place)
        self.records.spans += [span | place for span in spans]
        if preview:
            (self.root / "previews").mkdir(exist_ok=True)
            link(preview, self.root / PREVIEW.format(place["episode_index"]))

    def reject(self, rejections: Collection[Rejection], identity: Row) -> None:
        self.records.rejections += [identity | asdict(rejection) for rejection in rejections]

    def finish(self, old_root: Path, settings: Row) -> None:
        self.writer.finish(modality=layout.modality(self.features))
        self.records.write(self.root, settings)
        if old_root.exists():  # a card, notes or a .git folder that the user put there

            def ours(folder: str, names: list[str]) -> list[str]:
                return [name for name in names if (Path(folder) / name).relative_to(old_root).as_posix() in _OURS]

            shutil.copytree(old_root, self.root, symlinks=True, ignore=ours, dirs_exist_ok=True, copy_function=link)
