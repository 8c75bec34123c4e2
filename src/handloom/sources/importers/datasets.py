"""LeRobot datasets, and SWAM's own release, which is one with captions and flags beside it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from handloom.episode import Clip, Span
from handloom.errors import BadInput, HandloomError
from handloom.lerobot.block import Block
from handloom.lerobot.channels import find_channels
from handloom.lerobot.findings import RULES
from handloom.lerobot.layout import INDEX_FEATURES, STATE, camera_keys, element_names, is_depth, short_name
from handloom.lerobot.meta import Entry
from handloom.lerobot.paths import INFO
from handloom.lerobot.read import Reader
from handloom.lerobot.stats import measured_columns
from handloom.lerobot.validity import SWAM_FLAGS, flag_columns, valid_arms
from handloom.sources.inference import infer
from handloom.sources.logs import SOURCE, Log, Take, reading, refused, words_of
from handloom.sources.mapping import ROLES
from handloom.video.images import Rgb, decode_image
from handloom.video.probe import probe
from handloom.video.stills import Stills

CAPTIONS, EXCLUSIONS = "episode_all_qwen.parquet", "meta/episode_exclusions.jsonl"
SWAM_TEXTS = {"caption": "action_sent_en", "short": "action_short_en", "detailed": "action_detail_en"}
SWAM_TEXTS |= {"scene": "scene_en", "lighting": "lighting_en", "segment_type": "segment_type"}
SWAM_EPISODE_FLAGS = ("slam_validity_all", "width_detection", "width_calibration")


def claims(path: Path) -> bool:
    return (path / INFO).is_file()


def find(root: Path) -> Iterator[Take]:
    try:
        yield from _Dataset(root).takes()
    except HandloomError as error:
        yield refused(root, "robot", "unreadable", str(error).removeprefix(f"{root}/"))


def _pictures(stored: list[bytes], frames: np.ndarray) -> Iterator[Rgb]:
    return (decode_image(stored[frame], frame) for frame in frames.tolist())


class _Dataset:
    def __init__(self, root: Path) -> None:
        self.root, self.reader = root, Reader(root)
        features = self.reader.features
        self.flags, self.channels = flag_columns(features), find_channels(features, self.reader.meta.modality)
        self.numeric = [name for name in measured_columns(features) if name not in INDEX_FEATURES]
        self.names = {name: names for name in self.numeric if (names := element_names(features[name]))}
        located = self.reader.videos.places if self.reader.cameras else {}
        self.cameras = [
            key
            for key in camera_keys(features)
            if (key in located or features[key]["dtype"] == "image") and not is_depth(features[key])
        ]
        first = next(self.reader.blocks(self.reader.entries), None)
        self.sample = {channel.column: first.numbers(channel.column) for channel in self.channels} if first else {}
        self.mapping, self.doubts = infer(self.channels if first else [], self.sample)
        kinds = {channel.kind for channel in self.channels if channel.column == STATE}
        self.keeps_joints = "joint" in kinds and not any(values.position for *_, values in self.mapping.parts())
        self.captions = self._captions()
        self.hand_held = any(name.startswith(SWAM_FLAGS) for name in self.flags)

    def __reduce__(self) -> tuple[object, tuple[Path]]:
        return _opened, (self.root,)  # a worker reads the metadata once, and is sent no copy with each episode

    def _captions(self) -> dict[int, list[dict[str, Any]]]:
        captions: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for path in [path for part in ("meta", "meta/subtask") if (path := self.root / part / CAPTIONS).is_file()][:1]:
            with reading("table of captions"):
                for row in pq.ParquetFile(path).read().to_pylist():
                    captions[row["episode_index"]] += row.get("subtasks") or filter(None, [row.get("caption")])
        return captions

    def takes(self) -> Iterator[Take]:
        reader, recipe = self.reader, "umi" if self.hand_held else "robot" if self.channels else "general"
        listed = reader.meta.lines(EXCLUSIONS, "episode_index") if (self.root / EXCLUSIONS).is_file() else ()
        excluded = {line["episode_index"]: line.get("reason") or "no reason given" for line in listed}
        for entry in reader.listed:
            part = str(entry.index)
            if entry.index in excluded:
                yield refused(
                    self.root, recipe, "excluded", f"is excluded by its source ({excluded[entry.index]}).", part
                )
            elif not entry.file:
                yield refused(self.root, recipe, "missing_data", "has no rows. See `handloom check`.", part)
            else:
                names = [
                    entry.file,
                    *(reader.videos.places[key][entry.index][0] for key in self.cameras if key in reader.cameras),
                ]
                files = tuple(path for name in names if (path := self.root / name).is_file())
                yield Take(self.root, partial(self._load, entry), recipe, part, files)

    def _fault(self, entry: Entry) -> BadInput:
        faults = [each for each in self.reader.findings if RULES[each.rule].blocks or each.rule == "lost_data"]
        fault = next(each for each in reversed(faults) if entry.index in each.episodes)
        return BadInput(fault.rule, f"{fault.column or fault.file}: {fault.finding}. See `handloom check`.")

    def _clip(self, key: str, entry: Entry, block: Block) -> Clip:
        rows = np.arange(len(block.table))
        if key not in self.reader.cameras:
            stored = [picture["bytes"] for picture in block.table[key].to_pylist()]
            return Clip.plain(Stills.open(partial(_pictures, stored)), rows)
        if not (excerpt := self.reader.videos.excerpt(key, entry, len(rows), on_clock=not block.off_clock)):
            raise self._fault(entry)
        video = probe(excerpt.path)
        if excerpt.start + len(rows) > len(video):
            raise BadInput("missing_frames", f"{key}: only {len(video)} frames decode.")
        return Clip.plain(video, excerpt.start + rows)

    def _load(self, entry: Entry) -> Log:
        if not (block := self.reader.episode(entry)):
            raise self._fault(entry)
        rows, tasks = len(block.table), block.numbers("task_index")[:, 0]
        valid = {role: valid_arms(block.numbers, len(block.table), self.flags, role) for role in ROLES}
        if not self.hand_held and any(entry.extras.get(name) is False for name in SWAM_EPISODE_FLAGS):
            valid = {role: np.zeros((rows, 2), bool) for role in ROLES}
        edges = [0, *(1 + np.flatnonzero(np.diff(tasks))).tolist(), rows]
        texts = [(start, stop, self.reader.tasks.get(tasks[start], "")) for start, stop in pairwise(edges)]
        spans = [
            Span(id="", start=start, stop=stop, hand="both", caption=text, author=SOURCE)
            for start, stop, text in texts
            if any(letter.isalnum() for letter in text)
        ]
        captioned = [span for each in self.captions.get(entry.index, []) if (span := _swam_span(each, rows))]
        return Log(
            fps=self.reader.fps,
            clips={short_name(key): self._clip(key, entry, block) for key in self.cameras},
            columns={name: block.numbers(name) for name in self.numeric},
            names=self.names,
            mapping=self.mapping,
            doubts=self.doubts,
            modality=self.reader.meta.modality if self.keeps_joints else None,
            sample=self.sample,
            valid=valid,
            task=spans[0].caption if spans else words_of(self.root.name),
            spans=tuple(captioned or spans),
            robot=self.reader.info.get("robot_type"),
        )


@lru_cache(4)
def _opened(root: Path) -> _Dataset:
    return _Dataset(root)


def _swam_span(caption: dict[str, Any], rows: int) -> Span | None:
    start, stop = max(caption.get("start_frame") or 0, 0), min(caption.get("end_frame") or rows, rows)
    texts: dict[str, Any] = {
        name: " ".join((caption.get(key) or "").split()) or None for name, key in SWAM_TEXTS.items()
    }
    texts["caption"] = texts["caption"] or texts["detailed"] or texts["short"] or ""
    span = Span(
        id="", start=start, stop=stop, hand="both", author=SOURCE, visual_clear=caption.get("visual_clear"), **texts
    )
    return span if start < stop else None
