"""Opens and inspects the inputs, and refuses what cannot be converted without a guess."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from handloom.errors import HandloomError
from handloom.lerobot.findings import RULES, Finding, Findings, grouped
from handloom.lerobot.layout import INDEX_FEATURES, Features, camera_keys, is_numeric
from handloom.lerobot.meta import Entry, Meta
from handloom.lerobot.normalise import require_targets
from handloom.lerobot.read import Reader
from handloom.lerobot.schema import loadable
from handloom.lerobot.selection import key_of, numbers
from handloom.pipeline.conversion.fitting import Fit, common_sizes, fit_of
from handloom.pipeline.conversion.marks import Marked, find_marked
from handloom.pipeline.conversion.mixtures import Share
from handloom.pipeline.conversion.request import Request, camera_renames, listed, task_renames
from handloom.pipeline.inspection.merging import SOURCE_TIME, Signature, obstacles
from handloom.pipeline.inspection.scan import Scan, scan
from handloom.progress import Progress
from handloom.quality.limits import Limits


class Piece(NamedTuple):
    """The rows `start` to `stop` of the episode `old`, which have become the episode `new`."""

    old: int
    new: int
    start: int
    stop: int


@dataclass(kw_only=True)
class Part:
    """One input. On the command line, its episodes count on from those of the inputs before it."""

    name: str
    scan: Scan
    offset: int
    entries: list[Entry]  # those to write
    left_out: list[int]  # on request
    findings: list[Finding]  # one for each rule and column, with episodes as the command line counts them
    cameras: dict[str, str]  # new keys by old
    tasks: dict[str, str]
    fit: Fit
    marked: dict[int, Marked]  # by a reviewer
    written: dict[int, list[Piece]] = field(default_factory=dict)  # by old number

    @property
    def pieces(self) -> list[Piece]:
        return [piece for own in self.written.values() for piece in own]

    @property
    def reader(self) -> Reader:
        return self.scan.reader

    @property
    def signature(self) -> Signature:
        return Signature.of(self.name, self.scan, self.cameras)


class Unrepairable(HandloomError):
    def __init__(self, parts: list[Part]) -> None:
        self.findings = [each for part in parts for each in part.findings if RULES[each.rule].blocks]
        lines = [
            f"\n  {part.name}: {each}. Use {each.flag}"
            for part in parts
            for each in part.findings
            if RULES[each.rule].blocks
        ]
        super().__init__(f"This cannot be repaired without a guess, so nothing was written:{''.join(lines)}")


def _readers(roots: list[Path], shares: list[Share], request: Request) -> list[Reader]:
    declared = {key: each for root in roots for key, each in Meta(root, Findings()).declared.items()}
    without = {key_of(name, camera_keys(declared), "--drop-camera") for name in listed(request.drop_camera)}
    columns = listed(request.drop_column)
    if needed := INDEX_FEATURES.keys() & set(columns):
        raise HandloomError(f"--drop-column: every dataset needs {needed.pop()}. convert repairs it by itself.")
    return [
        Reader(root, without={*without, *columns, *share.without}) for root, share in zip(roots, shares, strict=True)
    ]


def open_parts(
    names: list[str], roots: list[Path], shares: list[Share], request: Request, limits: Limits, progress: Progress
) -> list[Part]:
    readers = _readers(roots, shares, request)
    offsets = np.cumsum([0, *(reader.listed[-1].index + 1 if reader.listed else 0 for reader in readers)]).tolist()
    known = {offset + e.index for offset, reader in zip(offsets, readers, strict=False) for e in reader.listed}
    chosen = known if request.episodes is None else numbers(request.episodes, known, "--episodes")
    chosen = chosen - numbers(request.drop_episodes, known, "--drop-episodes")
    cameras = camera_renames(request.rename_camera, {key: 0 for r in readers for key in camera_keys(r.features)})
    tasks = task_renames(
        request.rename_task,
        {text: 0 for reader in readers for text in reader.task_numbers}
        | {text: 0 for reader in readers for entry in reader.listed for text in entry.tasks},
    )
    parts, marks = [], find_marked(request.review_files, readers)
    for name, reader, offset, share, marked in zip(names, readers, offsets, shares, marks, strict=False):
        marked = {index: own for index, own in marked.items() if offset + index in chosen}
        chosen -= {offset + index for index, own in marked.items() if own.is_bad}
        if share.episodes is not None:
            chosen -= {offset + entry.index for entry in reader.listed if entry.index not in share.episodes}
        left_out = [entry.index for entry in reader.listed if offset + entry.index not in chosen]
        entries = [entry for entry in reader.entries if offset + entry.index in chosen]
        found = scan(reader, limits, "packets", entries if left_out else None, progress=progress)
        findings = [
            replace(each, episodes=[offset + index for index in each.episodes if offset + index in chosen])
            for each in reader.findings
            if not each.episodes or any(offset + index in chosen for index in each.episodes)
            if not (each.rule == "unknown_task" and request.task)
        ]
        own = {old: new for old, new in (share.cameras | cameras).items() if old in reader.features}
        if len(keys := [own.get(key, key) for key in reader.features]) > len(set(keys)):
            raise HandloomError(f"--rename-camera: {name} would have two of {max(keys, key=keys.count)}. Drop one.")
        gone = {index for index, each in marked.items() if not each.pieces(0, found.lengths.get(index, 1), reader.fps)}
        part = Part(
            name=name,
            scan=found,
            offset=offset,
            entries=[entry for entry in entries if entry.index in found.lengths and entry.index not in gone],
            left_out=sorted({*left_out, *gone}),
            findings=grouped(findings),
            cameras=own,
            tasks=tasks,
            fit=Fit(reader.fps),
            marked=marked,
        )
        parts.append(part)
    for column in listed(request.drop_column):
        seen = {name for reader in readers for name in reader.columns}
        if column not in seen:
            raise HandloomError(f"--drop-column: there is no {column!r}. There are: {', '.join(sorted(seen))}.")
    if any(RULES[each.rule].blocks for part in parts for each in part.findings):
        raise Unrepairable(parts)
    if not any(part.entries for part in parts):
        lost = "".join(f" {each}." for part in parts for each in part.findings if each.rule == "lost_data")
        raise HandloomError(f"No episode is left, so nothing was written.{lost}")
    return parts


def fit_parts(parts: list[Part], fps: float | None, size: int | tuple[int, int] | None, *, to_usual_size: bool) -> None:
    parts = [part for part in parts if part.entries]
    durations = [(part.signature, sum(part.scan.lengths.values()) / part.reader.fps) for part in parts]
    sizes = common_sizes(durations, size) if size or to_usual_size else {}
    for part in parts:
        part.fit = fit_of(part.signature, fps or part.reader.fps, sizes)
        if part.fit.step != 1:
            block = next(part.reader.blocks(part.entries))
            require_targets(part.scan.features, block.numbers, part.name, part.reader.fps)


def common_features(parts: list[Part], request: Request, version: str) -> Features:
    """The first input's, in a type that holds the values of all."""
    first, *others = signatures = [part.fit.signature(part.signature) for part in parts if part.entries]
    for other in others:
        if reasons := obstacles(first, other, same_units=request.same_units):
            lines = "".join(f"\n  {reason}" for reason in reasons)
            raise HandloomError(f"{first.name} and {other.name} cannot be merged, so nothing was written:{lines}")
    features = {}
    for key, feature in first.features.items():
        own = [each.features[key] for each in signatures if key in each.features]
        if is_numeric(feature):
            feature = feature | {"dtype": np.result_type(*(each["dtype"] for each in own)).name}
            feature |= {"names": next((each["names"] for each in own if each.get("names")), None)} if others else {}
        features[key] = (
            feature if request.keep_binary and feature["dtype"] == "binary" else loadable(key, feature, version)
        )
    if any(part.scan.off_clock for part in parts) or any(SOURCE_TIME in each.features for each in signatures):
        features[SOURCE_TIME] = {"dtype": "float64", "shape": [1], "names": None}
    return features
