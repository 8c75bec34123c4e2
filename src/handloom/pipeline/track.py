"""`track`: motion alone."""

import tempfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from handloom.episode import Rejection
from handloom.errors import HandloomError
from handloom.motion.actions import find_actions
from handloom.motion.observe import MAX_RATE_HZ
from handloom.pipeline.inputs import Inputs, Measurer, find_sources, paths_of, start_workers
from handloom.pipeline.settings import Settings
from handloom.progress import Meter, Progress, silent
from handloom.sources.videos import Source
from handloom.video.probe import probe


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
    sources = find_sources(paths := paths_of(inputs), settings)
    sources = settings.shard.of(sources) if settings.shard else sources
    if folder.exists() and not folder.is_dir():
        raise HandloomError(f"{folder}: is a file. Give -o a folder.")
    if any(part.motion and part.motion.resolve() == folder.resolve() for part in (settings, *settings.inputs.values())):
        raise HandloomError(f"{folder}: holds the files of --motion, which would be overwritten. Choose another -o.")
    folder.mkdir(parents=True, exist_ok=True)

    def one(source: Source) -> Tracked:
        video, own, path = workers.run(probe, source.path), settings.for_input(source), folder / f"{source.stem}.npz"
        scratch = None if settings.executor == "local" else folder.absolute()  # other machines have their own /tmp
        with tempfile.TemporaryDirectory(prefix=".handloom-", dir=scratch, ignore_cleanup_errors=True) as work:
            motion = measurer.motion(source, video, Path(work))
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

    with start_workers(settings, [folder, *paths]) as workers:
        measurer = Measurer(settings, workers, Meter(progress, "Tracking", len(sources)))
        results = list(measurer.each(sources, one))
    return TrackSummary(
        [each for each in results if isinstance(each, Tracked)],
        [each for each in results if isinstance(each, Rejection)],
    )
