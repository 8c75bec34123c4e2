"""`track`: motion alone. `curate` starts the same way."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from handloom.episode import Rejection
from handloom.errors import BadInput, HandloomError
from handloom.motion import track as tracker
from handloom.motion.actions import find_actions
from handloom.motion.given import find_given, read_given
from handloom.motion.hawor import load_hawor, refit_with_hawor
from handloom.motion.observe import MAX_RATE_HZ
from handloom.motion.result import Motion
from handloom.motion.settings import Tracking
from handloom.pipeline.executor import Workers, in_order, start_workers
from handloom.pipeline.settings import Settings
from handloom.sources.videos import Source, find_videos
from handloom.video.probe import Video, probe

Inputs = str | PathLike[str] | Iterable[str | PathLike[str]]
# A step's name, and how much of it is done out of how much.
Progress = Callable[[str, float, float], None]
Result = TypeVar("Result")


def silent(step: str, done: float, total: float) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Tracked:
    source: str
    path: Path
    frames: int
    seen: tuple[float, float]  # the share of frames with each hand
    actions: int
    fov_deg: float
    focal_source: str


@dataclass(frozen=True)
class TrackSummary:
    tracked: list[Tracked]
    rejections: list[Rejection]


def find_sources(inputs: Inputs, settings: Settings) -> list[Source]:
    sources = find_videos([Path(path) for path in ([inputs] if isinstance(inputs, str | PathLike) else inputs)])
    if not sources:
        raise HandloomError("No inputs were given. Name at least one video or folder.")
    settings.check_patterns(sources)
    return sources


def or_rejection(source: Source, function: Callable[..., Result], *arguments: Any) -> Result | Rejection:
    try:
        return function(*arguments)
    except BadInput as error:
        return Rejection(source=source.name, rule=error.rule, finding=error.finding)


def count_jobs(sources: Sequence[Source]) -> int:
    """Enough to tell whether a second worker would have anything to do."""
    video = or_rejection(sources[0], probe, sources[0].path) if len(sources) == 1 else None
    return 1 << 16 if video is None else 1 if isinstance(video, Rejection) else tracker.chunk_count(video)


def measure(source: Source, video: Video, settings: Tracking, work: Path, workers: Workers) -> Motion:
    given = read_given(find_given(settings.motion, source.stem), video) if settings.motion else None
    hawor = load_hawor(settings.hawor) if settings.hands == "hawor" else None
    motion = tracker.track(video, settings, work, given, workers.map)
    return refit_with_hawor(hawor, video, motion) if hawor else motion


def track(
    inputs: Inputs,
    out: str | PathLike[str],
    *,
    config: Path | str | None = None,
    progress: Progress = silent,
    **flags: Any,
) -> TrackSummary:
    """Writes `out/STEM.npz` for each video. `flags` are settings, as in a config file."""
    settings, folder = Settings.gather(config, flags), Path(out).expanduser()
    sources = find_sources(inputs, settings)
    if folder.exists() and not folder.is_dir():
        raise HandloomError(f"{folder}: is a file. Give -o a folder.")
    if any(part.motion and part.motion.resolve() == folder.resolve() for part in (settings, *settings.inputs.values())):
        raise HandloomError(f"{folder}: holds the files of --motion, which would be overwritten. Choose another -o.")
    folder.mkdir(parents=True, exist_ok=True)

    def one(source: Source) -> Tracked:
        video, own, path = probe(source.path), settings.for_input(source), folder / f"{source.stem}.npz"
        with tempfile.TemporaryDirectory(prefix="handloom-", ignore_cleanup_errors=True) as work:
            motion = measure(source, video, own, Path(work), workers)
        segments = find_actions(motion, min(video.fps, MAX_RATE_HZ), own.cuts)
        motion.save(path, segments)
        left, right = motion.valid.mean(0).tolist()
        return Tracked(
            source=source.name,
            path=path,
            frames=len(motion),
            seen=(left, right),
            actions=len(segments),
            fov_deg=motion.lens.fov_deg,
            focal_source=motion.focal_source,
        )

    summary = TrackSummary([], [])
    with start_workers(settings.workers, count_jobs(sources)) as workers:
        progress("Tracking", 0, len(sources))
        results = in_order(lambda source: or_rejection(source, one, source), sources, workers.count + 1)
        for done, result in enumerate(results, 1):
            summary.rejections.append(result) if isinstance(result, Rejection) else summary.tracked.append(result)
            progress("Tracking", done, len(sources))
    return summary
