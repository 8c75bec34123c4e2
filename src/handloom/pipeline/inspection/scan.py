"""The pass itself."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from handloom.errors import BadInput
from handloom.lerobot import modality
from handloom.lerobot.block import Block
from handloom.lerobot.channels import side_of
from handloom.lerobot.layout import Features, camera_keys
from handloom.lerobot.meta import Entry
from handloom.lerobot.paths import INFO
from handloom.lerobot.read import Reader
from handloom.lerobot.schema import with_size
from handloom.lerobot.stats import MOMENTS, ImageStats, Stats, as_stats, pooled
from handloom.pipeline.inspection import structure
from handloom.pipeline.inspection.statistics import Statistics
from handloom.pipeline.inspection.trajectories import Trajectories
from handloom.progress import Progress, silent
from handloom.quality.limits import Limits

if TYPE_CHECKING:
    from handloom.pipeline.inspection.pictures import Viewing
    from handloom.video.remux import Excerpt

Depth = Literal["tables", "packets", "pictures"]


@dataclass(kw_only=True)
class Scan:
    """What was learnt, beside the findings in `reader.findings`."""

    reader: Reader
    features: Features  # with the cameras as their pictures are
    modality: dict[str, Any]
    trajectories: Trajectories
    stats: dict[str, Stats]
    lengths: dict[int, int] = field(default_factory=dict)  # of the episodes whose rows are whole
    excerpts: dict[int, dict[str, "Excerpt"]] = field(default_factory=lambda: defaultdict(dict))
    used_tasks: set[int] = field(default_factory=set)
    off_clock: bool = False


def scan(
    reader: Reader,
    limits: Limits,
    depth: Depth,
    entries: Sequence[Entry] | None = None,
    workers: int | None = None,
    progress: Progress = silent,
    watchers: Sequence[Callable[[Scan, Block], None]] = (),
) -> Scan:
    """Of `entries`, or else of the whole dataset. `watchers` see each block, so that it is read only once."""
    statistics, features = Statistics(reader, limits), dict(reader.features)
    for key in reader.cameras if depth != "tables" else ():
        features[key] = reader.videos.true_feature(key, features[key])
    present = features | {name: {"dtype": "dropped", "shape": [1 << 30]} for name in reader.without}
    result = Scan(
        reader=reader,
        features=features,
        modality=modality.fitted(reader.meta.modality, present, reader.findings),
        trajectories=Trajectories(reader, limits),
        stats=statistics.true,
    )
    annotations = modality.task_columns(result.modality, present)

    def blocks() -> Iterator[Block]:
        for block in reader.blocks(entries):
            if not result.lengths and depth != "tables":
                _measure_image_columns(result, block)
            result.lengths |= dict(zip((entry.index for entry in block.entries), block.lengths.tolist(), strict=True))
            result.off_clock |= bool(block.off_clock)
            for name in ("task_index", *annotations):
                result.used_tasks.update(np.unique(block.numbers(name)).tolist())
            structure.check_tasks(reader, block)
            statistics.add(block)
            result.trajectories.add(block)
            if depth != "tables":
                _locate_frames(result, block)
            for watch in watchers:
                watch(result, block)
            yield block
            progress("Checking", len(result.lengths), len(reader.entries if entries is None else entries))

    pictures = {}
    if depth == "pictures" and camera_keys(features):
        pictures = _view(result, blocks(), limits, workers, progress)
    else:
        for _ in blocks():
            pass
    result.trajectories.finish()
    if entries is None:
        structure.check_totals(reader, result.lengths)
        structure.check_splits(reader)
        structure.check_action(reader)
        statistics.finish(pictures, complete=len(result.lengths) == len(reader.listed))
        if reader.cameras and depth != "tables":
            reader.videos.check_sharing()
    return result


def _measure_image_columns(result: Scan, block: Block) -> None:
    for key in [key for key, feature in result.features.items() if feature["dtype"] == "image"]:
        from handloom.video.images import decode_image

        try:
            height, width = decode_image(block.table[key][0]["bytes"].as_py(), 0, keep_depth=True).shape[:2]
        except BadInput:
            continue  # reported with the other pictures
        stated, result.features[key] = result.features[key], with_size(result.features[key], (width, height))
        if stated["shape"] != result.features[key]["shape"]:
            finding = f"is declared {stated['shape']}, but the pictures are {width}x{height}"
            result.reader.findings.add("video_info", finding, file=INFO, column=key)
            result.features[key]["names"] = stated["names"] if len(stated["names"]) == 3 else None


def _locate_frames(result: Scan, block: Block) -> None:
    for key in result.reader.videos.places if result.reader.cameras else ():
        for entry, rows in zip(block.entries, block.lengths.tolist(), strict=True):
            if excerpt := result.reader.videos.excerpt(key, entry, rows, on_clock=entry.index not in block.off_clock):
                result.excerpts[entry.index][key] = excerpt


def _viewings(result: Scan, block: Block) -> Iterator["Viewing"]:
    from handloom.lerobot.schema import channels_first
    from handloom.pipeline.inspection.pictures import Viewing

    reader, cameras = result.reader, camera_keys(result.features)
    motions = {side: result.trajectories.motion(block, "state", side) for side in {None, *map(side_of, cameras)}}
    for position, entry in enumerate(block.entries):
        for key in cameras:
            feature, rows, excerpt = result.features[key], block.rows(position), result.excerpts[entry.index].get(key)
            if excerpt or feature["dtype"] == "image":
                # In a simulator, the camera on an idle arm shows one picture while the other arm works.
                sure = motions[side_of(key)] is not None
                motion = motions[side_of(key) if sure else None]
                yield Viewing(
                    footage=excerpt or block.table[key][rows],
                    rows=rows.stop - rows.start,
                    fps=reader.fps,
                    motion=None if motion is None else motion[rows],
                    sure=sure,
                    file=excerpt.path.relative_to(reader.root).as_posix() if excerpt else entry.file,
                    episode=entry.index,
                    camera=key,
                    size=tuple(feature["shape"][:0:-1] if channels_first(feature) else feature["shape"][1::-1]),
                )


def _view(
    result: Scan, blocks: Iterator[Block], limits: Limits, workers: int | None, progress: Progress
) -> dict[str, ImageStats]:
    from handloom.pipeline.executor import core_count, in_order

    def view(viewing: "Viewing") -> tuple[str, int, ImageStats | None]:
        return viewing.camera, viewing.rows, viewing(limits, result.reader.findings)

    measured: dict[str, list[tuple[ImageStats, int]]] = defaultdict(list)
    total = len(result.reader.entries) * len(camera_keys(result.features))
    viewings = (viewing for block in blocks for viewing in _viewings(result, block))
    for done, (key, rows, stats) in enumerate(in_order(view, viewings, workers or core_count()), 1):
        measured[key] += [] if stats is None else [(stats, rows)]
        progress("Decoding", done, total)
    overall = {
        key: pooled(as_stats(*map(np.array, zip(*parts, strict=True)))) for key, parts in measured.items() if parts
    }
    return {key: np.array([stats[name].ravel() for name in MOMENTS]) for key, stats in overall.items()}
