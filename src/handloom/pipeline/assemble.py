"""Builds the new dataset from this run's episodes and those that the old one holds from other inputs."""

import shutil
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from handloom.episode import Episode, Rejection
from handloom.files import link
from handloom.language.tasks import row_tasks
from handloom.lerobot import modality
from handloom.lerobot.findings import Findings
from handloom.lerobot.formats import WRITERS
from handloom.lerobot.language import LANGUAGE_FEATURES, subtask_columns
from handloom.lerobot.layout import FORMAT_FILES, VIDEO_PREFIX, video_feature
from handloom.lerobot.tables import to_column
from handloom.lerobot.write import EpisodeData
from handloom.pipeline.inventory import take_inventory
from handloom.pipeline.old import OldDataset
from handloom.pipeline.plan import Plan
from handloom.pipeline.records import Records, Row
from handloom.pipeline.store import stored_stats
from handloom.quality.likeness import Lookalikes
from handloom.video.remux import Excerpt

PREVIEW = "previews/episode_{:06d}.mp4"
_OURS = {"data", "videos", "previews", "meta/handloom", "meta/episodes", *FORMAT_FILES}


class Assembly:
    def __init__(self, root: Path, plan: Plan, with_language: bool) -> None:
        self.root, self.plan, self.records = root, plan, Records()
        cameras = {VIDEO_PREFIX + name: video_feature(size, plan.fps) for name, size in plan.sizes.items()}
        self.language = LANGUAGE_FEATURES if with_language and plan.format == "v3.0" else {}
        self.lookalikes = Lookalikes()
        self.twins: dict[str, str | None] = {}  # by content id
        self.writer = WRITERS[plan.format](root, plan.fps, cameras | plan.features | self.language)

    def _task_indices(self, texts: list[str]) -> np.ndarray:
        return np.array([self.writer.task_index(text) for text in texts])

    def add(self, episode: Episode, identity: Row, task: str | None, preview: Path | None) -> None:
        clips = {VIDEO_PREFIX + name: clip for name, clip in episode.clips.items()}
        data = EpisodeData(
            table=pa.table({name: to_column(episode.columns[name], kind) for name, kind in self.plan.features.items()}),
            task_indices=self._task_indices([task] * len(episode) if task else row_tasks(episode)),
            videos={key: Excerpt(clip.file, 0, len(episode), whole=True) for key, clip in clips.items()},
            image_stats={key: stored_stats(clip) for key, clip in clips.items()},
        )
        start_s, end_s = (episode.time_s(row) for row in (0, len(episode)))
        source = {"episode_id": episode.id, "start_s": start_s, "end_s": end_s, "length": len(episode)}
        spans = [
            asdict(span) | {"span_id": span.id, "start_frame": span.start, "end_frame": span.stop}
            for span in episode.spans
        ]
        self._add(data, {**episode.origin, **source, **identity}, spans, preview)

    def carry(self, old: OldDataset, content_id: str) -> None:
        for source in old.episodes[content_id]:
            index = source["episode_index"]
            preview, (table, tasks, videos, stats) = old.root / PREVIEW.format(index), old.episode(index)
            table = table.select(list(self.plan.features))
            data = EpisodeData(table=table, task_indices=self._task_indices(tasks), videos=videos, image_stats=stats)
            self._add(data, source, old.spans[index], preview if preview.exists() else None)

    def carry_rejections(self, old: OldDataset, carried: set[str], given: set[str]) -> None:
        """Those of the `carried` content ids, and of inputs whose content id and path id are not `given` again."""
        self.records.rejections += [
            row
            for row in old.records.rejections
            if row["content_id"] in carried or not {row["content_id"], row["path_id"]} & given
        ]

    def _add(self, data: EpisodeData, source: Row, spans: list[Row], preview: Path | None) -> None:
        place = {"episode_index": len(self.records.sources)}
        if self.language:
            starts = [(span["start_frame"] / self.plan.fps, span["caption"]) for span in spans]
            columns = {name: data.table[name] for name in data.table.column_names}
            data = replace(data, table=pa.table(columns | subtask_columns(starts, len(data.task_indices))))
        self.writer.add(data)
        if source.get("signature") and source["content_id"] not in self.twins:
            self.twins[source["content_id"]] = self.lookalikes.add(source["source"], source["signature"])
        source = source | {"near_duplicate_of": self.twins.get(source["content_id"])}
        self.records.sources.append(source | place)
        self.records.spans += [span | place for span in spans]
        if preview:
            (self.root / "previews").mkdir(exist_ok=True)
            link(preview, self.root / PREVIEW.format(place["episode_index"]))

    def reject(self, rejections: Collection[Rejection], identity: Row) -> None:
        self.records.rejections += [identity | asdict(rejection) for rejection in rejections]

    def finish(self, old_root: Path, settings: Row) -> None:
        features = self.writer.features
        stated = {key: each for key, each in (self.plan.modality or {}).items() if key in ("state", "action")}
        self.writer.finish(
            modality.describe(features) | modality.fitted(stated, features, Findings()), {"robot_type": self.plan.robot}
        )
        inventory = take_inventory(self.records.sources, self.records.rejections)
        self.records.write(self.root, settings, {corpus: tally.as_json() for corpus, tally in inventory.items()})
        if old_root.exists():  # a card, notes or a .git folder that the user put there

            def ours(folder: str, names: list[str]) -> list[str]:
                return [name for name in names if (Path(folder) / name).relative_to(old_root).as_posix() in _OURS]

            shutil.copytree(old_root, self.root, symlinks=True, ignore=ours, dirs_exist_ok=True, copy_function=link)
