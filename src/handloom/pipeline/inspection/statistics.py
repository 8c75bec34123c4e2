"""Stored statistics against true ones."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handloom.lerobot.block import Block
from handloom.lerobot.channels import role_of
from handloom.lerobot.findings import GROOT, TRAINER, V2, ranges
from handloom.lerobot.layout import INDEX_FEATURES, MASKS, camera_keys
from handloom.lerobot.read import Reader
from handloom.lerobot.stats import (
    MOMENTS,
    ImageStats,
    Stats,
    as_image_stats,
    masked,
    measured_columns,
    moments,
    pooled,
    stacked,
)
from handloom.lerobot.tables import to_numpy
from handloom.quality.limits import Limits

OVERALL, BY_EPISODE = "meta/stats.json", "meta/episodes_stats.jsonl"
USUAL_OUTSIDE, NOTED_OUTSIDE = 0.02, 0.05
HISTOGRAM_BINS = 2500  # half as many as LeRobot has, for two of its bins
PICTURE_TOLERANCE = 0.08  # both sides sample a few frames
OVERFLOWED_STD = 0.02


def stored_array(stats: Any, name: str, size: int) -> np.ndarray | None:
    try:
        values = np.array(stats[name], float).ravel()
    except (KeyError, TypeError, ValueError):
        return None
    return values if len(values) == size else None


def implausible(stats: ImageStats | None) -> str | None:
    """What is wrong with a camera's statistics, as far as they show it by themselves."""
    if stats is None:
        return "do not have the shape [3, 1, 1]"
    low, high, mean, std = stats
    if len(mean) == 1:  # depth, in a unit of its own
        return None
    if (mean == 0.5).all() or (np.ptp(mean) == np.ptp(std) == 0 and std[0] == 1):
        return "are placeholders"
    if high.max() > 1.001:
        return "are not scaled from 0 to 1"
    if std.max() < OVERFLOWED_STD and (high - low).min() > 0.5:
        return f"have a std of {std.max():.3f}, which is under {OVERFLOWED_STD}, for pictures of full range"
    return None


def episode_image_stats(reader: Reader) -> Iterator[tuple[int, str, ImageStats | None]]:
    """As stored, by episode and camera."""
    cameras = camera_keys(reader.features)
    if cameras and reader.meta.family == "v2" and (reader.root / BY_EPISODE).is_file():
        for line in reader.meta.lines(BY_EPISODE, "episode_index"):
            stats = line["stats"] if isinstance(line.get("stats"), dict) else {}
            yield from ((line["episode_index"], key, as_image_stats(stats.get(key, {}))) for key in cameras)
    for name in reader.meta.episode_files() if reader.meta.family == "v3" else ():
        for key in cameras:
            try:
                table = pq.ParquetFile(reader.root / name).read(
                    ["episode_index", *(f"stats/{key}/{m}" for m in MOMENTS)]
                )
                stats = np.stack([to_numpy(table[f"stats/{key}/{moment}"]) for moment in MOMENTS], 1).astype(float)
            except (OSError, KeyError, ValueError, pa.ArrowException):
                continue
            usable = np.isfinite(stats).all((1, 2)) & (stats.shape[2] in (1, 3))
            for index, own, good in zip(table["episode_index"].to_pylist(), stats, usable, strict=True):
                yield index, key, own if good else None


class Statistics:
    def __init__(self, reader: Reader, limits: Limits) -> None:
        self.reader, self.limits, self.stored = reader, limits, reader.meta.document(OVERALL)
        self.columns = [name for name in measured_columns(reader.features) if name not in INDEX_FEATURES]
        self.true: dict[str, Stats] = {}
        self.outside: dict[str, np.ndarray] = {}  # counts: strictly, and clearly

    def _mask(self, name: str) -> str | None:
        return MASKS[name] if self.reader.features.get(MASKS.get(name, ""), {}).get("dtype") == "bool" else None

    def add(self, block: Block) -> None:
        for name in self.columns:
            mask = self._mask(name)
            values = masked(block.numbers(name), block.numbers(mask) > 0 if mask else None)
            parts = [moments(values, np.zeros(1, int))]
            parts += [{key: value[None] for key, value in self.true[name].items()}] if name in self.true else []
            self.true[name] = pooled(stacked(parts, np.concatenate))
            low, high = (stored_array(self.stored.get(name), key, values.shape[1]) for key in ("q01", "q99"))
            if low is not None and high is not None:
                beyond = np.maximum(low - values, values - high) - 1e-6 * np.maximum(1, np.abs(high))
                # A histogram's quantile misses a value that many rows share, such as an open gripper's, by a bin.
                past = [np.count_nonzero(beyond > slack) for slack in (0, (high - low) / HISTOGRAM_BINS)]
                self.outside[name] = self.outside.get(name, 0) + np.array(past)

    def finish(self, pictures: Mapping[str, ImageStats], *, complete: bool) -> None:
        """`pictures` are measured, for the cameras that were decoded. Without all rows, nothing can be compared."""
        reader, version = self.reader, self.reader.version
        # lerobot 0.3.3 ignores stats.json in v2.1. GR00T reads nothing else.
        used = version != "v2.1" or bool(reader.meta.modality)
        breaks = {"v2.0": (V2, TRAINER), "v2.1": (GROOT,), "v3.0": (TRAINER,)}[version]
        if self.stored:
            self._compare(OVERALL, self.stored, pictures, complete, note=not used, breaks=breaks)
        elif used:
            reader.findings.add("missing_stats", "is missing", file=OVERALL, breaks=breaks)
        if version == "v2.1" and not (reader.root / BY_EPISODE).is_file():
            reader.findings.add("missing_stats", "is missing", file=BY_EPISODE, breaks=(V2, TRAINER))
        elif version == "v2.1":
            self._compare(BY_EPISODE, self._summed(), pictures, complete, note=False, breaks=(TRAINER,))
        for name in [name for name in self.true if role_of(name)]:
            self._spread(name, complete)

    def _spread(self, name: str, complete: bool) -> None:
        true, add = self.true[name], self.reader.findings.add
        if len(constant := np.flatnonzero(true["min"] == true["max"])):
            finding = f"{len(constant)} of its {len(true['min'])} values are constant: {ranges(constant.tolist())}"
            add("constant", finding, file="data", column=name)
        if complete and name in self.outside and true["count"].any():
            (share, clearly), rows = self.outside[name] / true["count"].sum(), true["count"].max()
            if clearly > NOTED_OUTSIDE + 2 / rows:
                finding = f"{share:.0%} of its values lie outside the stored q01..q99, where {USUAL_OUTSIDE:.0%} should"
                # Every LeRobot release averages the episodes' quantiles, so a mild case is in nearly all datasets.
                amounts = {"measured": float(share), "limit": self.limits.outside_quantiles}
                mild = clearly <= self.limits.outside_quantiles + 2 / rows
                add("narrow_quantiles", finding, file=OVERALL, column=name, note=bool(mild), **amounts)

    def _summed(self) -> dict[str, Any]:
        """Over the episodes, as the loader does it."""
        listed, seen = {entry.index for entry in self.reader.listed}, set()
        sums: dict[str, list[Stats]] = {}
        lines = self.reader.meta.lines(BY_EPISODE, "episode_index")
        while batch := [line for _, line in zip(range(1000), lines, strict=False)]:
            seen |= {line["episode_index"] for line in batch}
            for name in (*self.columns, *camera_keys(self.reader.features)):
                try:
                    own = [line["stats"][name] for line in batch if name in line["stats"]]
                    parts = {key: np.array([each[key] for each in own], float) for key in (*MOMENTS, "count")}
                    if own and parts["count"].shape[1:] != (1,):
                        raise ValueError
                    sums.setdefault(name, []).extend([pooled(parts | {"count": parts["count"][:, 0]})] if own else [])
                except (KeyError, TypeError, ValueError):
                    finding = "has statistics that are incomplete or of different shapes"
                    self.reader.findings.add("missing_stats", finding, file=BY_EPISODE, column=name, breaks=(V2,))
        if absent := sorted(listed - seen):
            self.reader.findings.add("missing_stats", "has no line", file=BY_EPISODE, episodes=absent, breaks=(V2,))
        shapes = {name: {part["mean"].shape for part in parts} for name, parts in sums.items()}
        return {name: pooled(stacked(parts)) for name, parts in sums.items() if len(shapes[name]) == 1}

    def _compare(
        self, file: str, stored: Mapping[str, Any], pictures: Mapping[str, ImageStats], complete: bool, **how: Any
    ) -> None:
        add = self.reader.findings.add
        for name in [*camera_keys(self.reader.features), *(name for name in self.true if role_of(name))]:
            needed = "image" not in name if name in self.true else how["breaks"] != (GROOT,)
            if needed and name not in stored:
                breaks = tuple(each for each in how["breaks"] if each != V2)
                add("missing_stats", "has no statistics", file=file, column=name, note=how["note"], breaks=breaks)
        for key in [key for key in camera_keys(self.reader.features) if key in stored]:
            stats, mean = as_image_stats(stored[key]), stored_array(stored[key], "mean", 3)
            problem = implausible(stats)
            if stats is None and mean is not None and (mean == 0.5).all():
                problem = f"are placeholders, and {problem}"
            if stats is not None and not problem and complete and differ(stats, pictures.get(key)):
                problem = f"have mean {stats[2].mean():.2f} and std {stats[3].mean():.2f}, but the pictures have "
                problem += f"{pictures[key][2].mean():.2f} and {pictures[key][3].mean():.2f}"
            if problem:
                breaks = (V2,) if stats is None and not how["note"] and file == BY_EPISODE else ()
                add("image_stats", f"its statistics {problem}", file=file, column=key, note=how["note"], breaks=breaks)
        for name in [name for name in self.true if name in stored and complete]:
            # Episodes are weighed by all their rows, so with a mask only the extremes of their sum are exact.
            keys = MOMENTS[:2] if file == BY_EPISODE and self._mask(name) else MOMENTS
            if problem := _stale(stored[name], self.true[name], keys):
                add("stale_stats", problem, file=file, column=name, note=how["note"] or not role_of(name))


def differ(stored: ImageStats, measured: ImageStats | None) -> bool:
    if measured is None or measured.shape != (4, 3) or stored.shape != (4, 3):
        return False
    return bool(np.abs(stored[2:] - measured[2:]).max() > PICTURE_TOLERANCE)


def _stale(stored: Any, true: Stats, keys: tuple[str, ...]) -> str | None:
    for key in keys:
        values = stored_array(stored, key, len(true[key]))
        if values is None:
            return f"its {key} is missing, or has another shape than the column"
        # Other tools sum squares in float32, which leaves a large mean's spread uncertain.
        slack = 0.03 * true["std"] + (1e-2 if key == "std" else 1e-4) * np.abs(true["mean"]) + 1e-5
        if (wrong := ~(np.abs(values - true[key]) <= slack) & (true["count"] > 0)).any():
            index = int(wrong.argmax())
            return f"the {key} of value {index} is stored as {values[index]:.5g}, but is {true[key][index]:.5g}"
    return None
