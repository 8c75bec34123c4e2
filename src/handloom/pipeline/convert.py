"""`convert`: repairs, merges and selects, into a new dataset."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from handloom.config import picture_size
from handloom.errors import HandloomError
from handloom.files import Place
from handloom.lerobot import modality
from handloom.lerobot.findings import RULES, Finding, Findings, ranges
from handloom.lerobot.formats import WRITERS
from handloom.lerobot.paths import folder_name, locate
from handloom.lerobot.rows import too_coarse
from handloom.lerobot.tables import text_table
from handloom.lerobot.write import Writer
from handloom.loading.mixfile import Mix, is_mixture
from handloom.pipeline.check import places_of
from handloom.pipeline.conversion.annexes import SUBTASKS, Annexes
from handloom.pipeline.conversion.episodes import Copier
from handloom.pipeline.conversion.mixtures import Share, shares_of
from handloom.pipeline.conversion.parts import Part, common_features, fit_parts, open_parts
from handloom.pipeline.conversion.request import Request, format_name
from handloom.pipeline.executor import core_count
from handloom.pipeline.inspection.merging import order_of
from handloom.pipeline.workspace import new_folder
from handloom.progress import Progress, silent
from handloom.quality.limits import Limits
from handloom.quality.trajectory import NOTATION_RULES


@dataclass(frozen=True, kw_only=True)
class Converted:
    out: Path
    format: str
    episodes: int
    frames: int
    changes: list[str]
    remaining: list[tuple[str, Finding]]  # defects that only a flag removes, each with its input


def convert(
    datasets: Place | Iterable[Place],
    out: Place,
    *,
    limits: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress = silent,
    **flags: Any,
) -> Converted:
    """Writes the new dataset `out`. `flags` are the fields of `Request`, as on the command line."""
    request, chosen, names = Request(**flags), Limits.given(limits), places_of(datasets)
    wanted = format_name(request.format) if request.format else None
    if request.tasks_from not in (None, "rows", "episodes"):
        raise HandloomError(f"--tasks-from is {request.tasks_from!r}, but it should be rows or episodes.")
    if request.fps is not None and not 0 < request.fps <= 1000:
        raise HandloomError(f"--fps is {request.fps}, but it should be above 0 and at most 1000.")
    size, mix = picture_size(request.size), None
    if len(names) == 1 and is_mixture(names[0]):
        mix = Mix.open(names[0])
        sources = [each for each in mix.sources if each.weight]
        names, roots, shares = [each.name for each in sources], [each.root for each in sources], shares_of(sources)
    else:
        roots, shares = [locate(name) for name in names], [Share()] * len(names)
    with new_folder(Path(out), roots) as (staging, scratch):
        parts = open_parts(names, roots, shares, request, chosen, progress)
        fit_parts(parts, request.fps or (mix.fps if mix else None), size, to_usual_size=bool(mix))
        version = wanted or ("v3.0" if parts[0].reader.version == "v3.0" else "v2.1")
        root = scratch / "dataset" if version == "vitra" else staging
        result = _write(parts, request, "v2.1" if version == "vitra" else version, root, scratch, workers, progress)
        if version == "vitra":
            from handloom.pipeline.conversion.vitra import export

            result = replace(result, episodes=export(root, staging, names[0]), changes=[], remaining=[])
    result.changes.extend(["kept every episode once: weights and validation split stay with the mixture"] * bool(mix))
    return replace(result, out=Path(out).expanduser(), format=version)


def _write(
    everything: list[Part],
    request: Request,
    version: str,
    root: Path,
    scratch: Path,
    workers: int | None,
    progress: Progress,
) -> Converted:
    parts, features = [part for part in everything if part.entries], common_features(everything, request, version)
    # A link would let a later edit of the new dataset reach into the source.
    writer = WRITERS[version](root, parts[0].fit.fps, features, shutil.copyfile)
    changes = [line for part in everything for line in _repairs(part, request, len(everything) > 1)]
    total = sum(len(part.entries) for part in parts)
    subtasks: dict[str, int] | None = {} if len(parts) > 1 else None
    for part in parts:
        copier = Copier(part, writer, request, scratch, _subtask_numbers(part, subtasks))
        for _ in copier.run(workers or core_count()):
            progress("Writing", len(writer.episodes) + len(writer.pending), total)
        name = folder_name(part.name)
        writer.end_source(f"{name}-{parts.index(part)}" if name in writer.sources else name)
        changes += [f"{part.name}: " * (len(everything) > 1) + line for line in _edits(part, copier, writer, request)]
    if subtasks:
        pq.write_table(text_table(list(subtasks), "subtask"), root / SUBTASKS)
    annexes, stated = Annexes(parts, root), parts[0].scan.modality
    described = modality.fitted(stated, features, Findings(), parts[0].cameras) if stated else None
    writer.finish(described or modality.describe(features), annexes.info())
    annexes.copy_files()
    return Converted(
        out=root,
        format=version,
        episodes=len(writer.episodes),
        frames=writer.rows,
        changes=[*changes, *annexes.changes, "computed the statistics again, with exact quantiles"],
        remaining=[(part.name, each) for part in parts for each in _remaining(part, request, version)],
    )


def _subtask_numbers(part: Part, merged: dict[str, int] | None) -> Callable[[int], int] | None:
    """Each input numbers its subtasks in a table of its own."""
    if merged is None or "subtask_index" not in part.scan.features or not (part.reader.root / SUBTASKS).is_file():
        return None
    texts = dict(part.reader.meta.indexed_texts(SUBTASKS, "subtask"))
    return lambda old: merged.setdefault(texts[old], len(merged)) if old in texts else -1


def _mended(finding: Finding, part: Part, request: Request) -> str | None:
    """What was done about a finding."""
    if finding.rule == "unloadable_column" and request.keep_binary and "binary" in finding.finding:
        return None
    if finding.rule in NOTATION_RULES and request.align_rotations:
        return "writes the rotations without jumps"
    if finding.rule == "empty_task" and (request.task or any(repr(old) in finding.finding for old in part.tasks)):
        return "gives it the new text"
    if finding.rule == "episode_tasks" and request.tasks_from:
        return f"takes the task from the {request.tasks_from}"
    return RULES[finding.rule].repair or None


def _repairs(part: Part, request: Request, named: bool) -> Iterator[str]:
    prefix = f"{part.name}: " * named
    for finding in part.findings:
        if done := _mended(finding, part, request):
            yield f"{prefix}{finding} -> {done}"
    if part.left_out:
        yield f"{prefix}left out episodes {ranges(part.offset + index for index in part.left_out)}"
    yield from (f"{prefix}left out {name}" for name in sorted(part.reader.without & part.reader.columns))


def _edits(part: Part, copier: Copier, writer: Writer, request: Request) -> Iterator[str]:
    reader, numbers = part.reader, [piece.new for piece in part.pieces]
    if reader.version != writer.version:
        yield f"changed the format from {reader.version} to {writer.version}"
    if part.fit.step != 1:
        yield f"resampled from {reader.fps:g} to {part.fit.fps:g} fps"
    for key, (old, new) in part.fit.sizes.items():
        yield f"encoded {key} again" + f", from {old[0]}x{old[1]} to {new[0]}x{new[1]}" * (old != new)
    if numbers != list(part.written):
        yield f"episodes {ranges(part.written)} are now {ranges(numbers)}"
    yield from (f"renamed {old} to {new}" for old, new in part.cameras.items())
    yield from (f"renamed the task {old!r} to {new!r}" for old, new in part.tasks.items() if old in reader.task_numbers)
    if request.task and any(number not in reader.tasks for number in part.scan.used_tasks):
        yield f"gave the task {request.task!r} to the rows that had none"
    for key, stored in part.scan.features.items():
        wanted = writer.features[part.cameras.get(key, key)]
        if len(stored["shape"]) == 1 and (order := order_of(wanted, stored)) and order != sorted(order):
            yield f"put the values of {key} in the first input's order"
        if "language" in (stored["dtype"], wanted["dtype"]) and stored["dtype"] != wanted["dtype"]:
            yield f"stored {key} as {'JSON text, as v2.1 has no such type' if 'encoding' in wanted else 'language'}"
        if key in reader.cameras and reader.videos.typical[key].has_sound:
            yield f"{key} has sound, which stays only in files that are copied whole"
    if bad := sum(len(own.bad_spans) for own in part.marked.values() if not own.is_bad):
        yield f"cut out {bad} span{'s' * (bad > 1)} marked as bad"
    if corrected := sum(len(own.corrections) for own in part.marked.values() if not own.is_bad):
        yield f"corrected {corrected} caption{'s' * (corrected > 1)}"
    cut = {
        old: part.scan.lengths[old] - (stop - start)
        for old, _, start, stop in part.pieces
        if not (old in part.marked and part.marked[old].bad_spans)
    }
    if request.trim_idle:
        episodes = ranges(part.offset + old for old, rows in cut.items() if rows)
        yield f"trimmed {sum(cut.values())} idle rows from episodes {episodes}" if episodes else "found no idle ends"
    for key, episodes_ in copier.reencoded.items():
        yield f"encoded {key} again in episodes {ranges(sorted(episodes_))}, whose cuts lie between keyframes"


def _remaining(part: Part, request: Request, version: str) -> Iterator[Finding]:
    for finding in part.findings:
        if not (finding.note or finding.rule == "long_episode" or _mended(finding, part, request)):
            yield finding
    lengths = {
        old: max(len(part.fit.rows(each.stop - each.start)) for each in own) for old, own in part.written.items()
    }
    coarse = too_coarse(np.arange(max(lengths.values())), part.fit.fps)
    if version == "v2.1" and coarse.any():
        long = Findings()
        episodes = [part.offset + old for old, length in lengths.items() if length > coarse.argmax()]
        long.add("long_episode", "too long for lerobot 0.3.3, whose times are float32", episodes=episodes)
        yield from long
