"""Writes one input's episodes."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from handloom.errors import BadInput, HandloomError
from handloom.lerobot.block import Block
from handloom.lerobot.findings import Findings
from handloom.lerobot.layout import camera_keys
from handloom.lerobot.meta import Entry
from handloom.lerobot.modality import task_columns
from handloom.lerobot.stats import ImageStats
from handloom.lerobot.write import EpisodeData, Writer
from handloom.pipeline.conversion.annexes import shifted
from handloom.pipeline.conversion.columns import converted, picked, recaptioned, renumbered
from handloom.pipeline.conversion.parts import Part, Piece
from handloom.pipeline.conversion.request import Request
from handloom.pipeline.executor import in_order
from handloom.pipeline.inspection.pictures import quick_stats
from handloom.pipeline.inspection.statistics import differ, episode_image_stats, implausible
from handloom.pipeline.inspection.structure import says_nothing
from handloom.quality.trajectory import active_rows
from handloom.video.packets import packets
from handloom.video.remux import Excerpt, reencode

IDLE_MARGIN_S = 0.2
SPARE_A_REENCODING_S = 1.0  # so much idle time is kept if that lets packets be copied


@dataclass(frozen=True)
class Cut:
    entry: Entry
    start: int
    stop: int
    data: EpisodeData


@dataclass
class Copier:
    part: Part
    writer: Writer
    request: Request
    scratch: Path
    subtask: Callable[[int], int] | None
    reencoded: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.reader = self.part.reader
        self.keys = {old: self.part.cameras.get(old, old) for old in camera_keys(self.part.scan.features)}

    def text(self, task: str | None) -> str:
        if task in self.part.tasks:
            return self.part.tasks[task]
        return self.request.task if self.request.task and says_nothing(task or "") else task or ""

    def _task_number(self, old: int) -> int:
        return self.writer.task_index(self.text(self.reader.tasks.get(old)))

    def run(self, workers: int) -> Iterator[Entry]:
        part, reader = self.part, self.reader
        reader.findings = reader.meta.findings = Findings()  # all is known from the first pass
        # In the old order, so that task_index stays as it is. The texts of episodes that were left out go with them.
        listed = {text for entry in part.entries for text in entry.tasks}
        for number, text in sorted(reader.tasks.items(), key=lambda pair: (pair[0] < 0, abs(pair[0]))):
            if not part.marked and (not part.left_out or number in part.scan.used_tasks or text in listed):
                self._task_number(number)
        self.stored = self._trusted_stats()
        cuts = (cut for block in reader.blocks(part.entries) for cut in self._cuts(block))
        for cut in in_order(self._with_pictures, cuts, workers) if self.keys else cuts:
            number = len(self.writer.episodes) + len(self.writer.pending)
            part.written.setdefault(cut.entry.index, []).append(Piece(cut.entry.index, number, cut.start, cut.stop))
            self.writer.add(cut.data)
            yield cut.entry

    def _trusted_stats(self) -> dict[tuple[int, str], ImageStats]:
        """Decoding costs more than all the rest, so a camera's stored statistics stay if a few prove right."""
        wanted = {entry.index for entry in self.part.entries}
        stored = {
            (index, key): stats
            for index, key, stats in episode_image_stats(self.reader)
            if index in wanted and stats is not None and not implausible(stats)
        }
        ends = {entry.index: entry for entry in (self.part.entries[0], self.part.entries[-1])}
        for index, key in [place for place in stored if place[0] in ends]:
            block = self.reader.episode(ends[index])
            assert block
            with self._decoding(index, key):
                measured = quick_stats(self.part.scan.excerpts[index].get(key) or block.table[key])
            if (index, key) in stored and differ(stored[index, key], measured):
                stored = {place: stats for place, stats in stored.items() if place[1] != key}
        return stored

    @contextmanager
    def _decoding(self, index: int, key: str) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            flags = f"--drop-episodes {self.part.offset + index} or --drop-camera {key}"
            raise HandloomError(f"{self.part.name}: episode {index}, {key}: {error} Or use {flags}.") from error

    def _cuts(self, block: Block) -> Iterator[Cut]:
        part, request, features = self.part, self.request, self.writer.features
        numbered: dict[str, Callable[[int], int]] = dict.fromkeys(
            task_columns(part.scan.modality, part.scan.features), self._annotation_number
        )
        numbered |= {"subtask_index": self.subtask} if self.subtask else {}
        seen, fit = block, part.fit
        if any(entry.index in part.marked for entry in block.entries):
            block = recaptioned(part, block)
        table = converted(part, block, features, numbered, request.align_rotations)
        tasks = renumbered(block.numbers("task_index")[:, 0], self._task_number)
        motion = part.scan.trajectories.motion(block, None) if request.trim_idle else None
        for position, entry in enumerate(block.entries):
            rows, videos = block.rows(position), part.scan.excerpts.get(entry.index, {})
            count, marked = rows.stop - rows.start, part.marked.get(entry.index)
            low, high = (0, count) if motion is None else self._active(motion[rows], list(videos.values()))
            for start, stop in marked.pieces(low, high, self.reader.fps) if marked else [(low, high)]:
                own, extras, kept = table[rows], entry.extras, start + fit.rows(stop - start)
                if (start, stop, fit.step) != (0, count, 1):
                    own = picked(own, kept, fit.fps, start / self.reader.fps, features)
                    extras = shifted(extras, start, stop, fit.step) or {}
                if fit.step != 1 or fit.sizes:
                    own = fit.motion(table[rows], kept, own, features)
                own_tasks, listed = tasks[rows][kept], [self.text(text) for text in entry.tasks]
                if marked:
                    listed = self._relisted(listed, seen.numbers("task_index")[rows], own_tasks)
                if request.tasks_from == "episodes" and listed and self.writer.tasks[own_tasks[0]] not in listed:
                    own_tasks = np.full(len(kept), self.writer.task_index(listed[0]))
                data = EpisodeData(
                    table=own,
                    task_indices=own_tasks,
                    videos={key: excerpt.slice(start, stop) for key, excerpt in videos.items()},
                    image_stats={},
                    listed_tasks=() if request.tasks_from == "rows" else listed,
                    extras=extras,
                )
                yield Cut(entry, start, stop, data)

    def _relisted(self, listed: list[str], before: np.ndarray, after: np.ndarray) -> list[str]:
        """What rows said may be cut out or corrected. `before` are the reader's numbers, and `after` the writer's."""
        old = {self.text(self.reader.tasks.get(number)) for number in np.unique(before)}
        new = [self.writer.tasks[number] for number in dict.fromkeys(after.tolist())]
        return new + [text for text in listed if text not in old]

    def _annotation_number(self, old: int) -> int:
        return self._task_number(old) if old >= 0 and old in self.reader.tasks else old

    def _active(self, motion: np.ndarray, videos: list[Excerpt]) -> tuple[int, int]:
        start, stop = active_rows(motion, round(IDLE_MARGIN_S * self.reader.fps))
        reach = round(SPARE_A_REENCODING_S * self.reader.fps)
        indexed = [(packets(excerpt.path), excerpt.start) for excerpt in videos]
        earlier, later = range(start, max(start - reach, 0) - 1, -1), range(stop, min(stop + reach, len(motion)) + 1)
        return (
            next((row for row in earlier if all(index.can_start[first + row] for index, first in indexed)), start),
            next((row for row in later if all(index.can_stop[first + row] for index, first in indexed)), stop),
        )

    def _with_pictures(self, cut: Cut) -> Cut:
        videos: dict[str, Excerpt] = {}
        stats = {}
        for old, new in self.keys.items():
            excerpt, stored = cut.data.videos.get(old), self.stored.get((cut.entry.index, old))
            with self._decoding(cut.entry.index, old):
                if excerpt and new in self.part.fit.sizes:
                    excerpt = self.part.fit.pictures(new, excerpt, self.scratch / f"{uuid.uuid4().hex}.mp4")
                    stored = None
                elif excerpt and not ((excerpt.whole and self.writer.version == "v2.1") or excerpt.copyable):
                    excerpt = reencode(excerpt, self.scratch / f"{uuid.uuid4().hex}.mp4", self.reader.fps)
                    self.reencoded[old].append(self.part.offset + cut.entry.index)
                stats[new] = quick_stats(excerpt or cut.data.table[new]) if stored is None else stored
            videos |= {new: excerpt} if excerpt else {}
        return replace(cut, data=replace(cut.data, videos=videos, image_stats=stats))
