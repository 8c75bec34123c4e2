"""The start of a run on videos of hands: measure their motion."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from handloom.episode import Rejection
from handloom.errors import BadInput, HandloomError
from handloom.files import digest
from handloom.motion import track as tracker
from handloom.motion.given import find_given, read_given
from handloom.motion.hawor import load_hawor, refit_with_hawor
from handloom.motion.result import Motion
from handloom.motion.settings import Tracking
from handloom.pipeline.executor import Workers, in_order
from handloom.pipeline.progress import Meter
from handloom.pipeline.settings import Settings
from handloom.pipeline.workspace import Workspace
from handloom.sources.videos import Source, find_videos
from handloom.video.probe import Video, probe

Inputs = str | PathLike[str] | Iterable[str | PathLike[str]]
Result = TypeVar("Result")


def paths_of(inputs: Inputs) -> list[Path]:
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | PathLike) else inputs)]
    if not paths:
        raise HandloomError("No inputs were given. Name at least one video or folder.")
    return paths


def find_sources(inputs: Inputs, settings: Settings) -> list[Source]:
    """Plain videos."""
    sources = find_videos(paths_of(inputs))
    settings.check_patterns(sources)
    return sources


def count_jobs(sources: Sequence[Source]) -> int | None:
    """How many workers a lone video can keep busy."""
    if len(sources) > 1:
        return None
    if sources[0].load and not sources[0].samples:
        return 1
    try:
        return tracker.chunk_count(probe(sources[0].path))
    except BadInput:
        return 1


def refusal(source: Source, error: BadInput) -> Rejection:
    return Rejection(source=source.name, rule=error.rule, finding=error.finding)


def identity(source: Source) -> dict[str, Any]:
    """As the records hold it."""
    return {
        "source": source.name,
        "path_id": path_id(source),
        "file_id": digest(source.path.resolve()),
        "corpus": source.corpus,
    }


def path_id(source: Source) -> str:
    """Recognises a file's place without showing it."""
    return digest(source.path.resolve(), *[source.part] * bool(source.part))


@dataclass(frozen=True)
class Measurer:
    settings: Settings
    workers: Workers
    meter: Meter

    def each(self, sources: list[Source], function: Callable[[Source], Result]) -> Iterator[Result | Rejection]:
        def guarded(source: Source) -> Result | Rejection:
            try:
                return function(source)
            except BadInput as error:
                return refusal(source, error)
            finally:
                self.meter.reach(source)

        return in_order(guarded, sources, self.workers.count + 1)

    def motion(self, source: Source, video: Video, work: Path) -> Motion:
        settings = self.settings.for_input(source)
        given = read_given(find_given(settings.motion, source.stem), video) if settings.motion else None
        hawor = load_hawor(settings.hawor) if settings.hands == "hawor" else None
        stages = iter([(0.0, 0.85), (0.85, 0.15)])  # the tracker looks at all chunks, then solves them

        def counted(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            chunks, (before, share) = list(items), next(stages)
            for done, result in enumerate(self.workers.pool.map(function, chunks), 1):
                self.meter.reach(source, before + share * done / len(chunks))
                yield result

        motion = tracker.track(video, settings, work, given, counted)
        return refit_with_hawor(hawor, video, motion) if hawor else motion

    def cached(self, workspace: Workspace, source: Source, video: Video) -> Path:
        """The file that holds its motion."""
        settings = self.settings.for_input(source)
        files = [settings.calibration, settings.motion and find_given(settings.motion, source.stem)]
        values = settings.model_dump(include=Tracking.model_fields.keys() - {"calibration", "motion", "nets", "cuts"})
        key = digest(tracker.VERSION, values, [path and workspace.content_id(path) for path in files])
        path = workspace.of_input(workspace.content_id(source.path)) / f"motion-{key}.npz"
        if not path.exists():
            self.motion(source, video, path.parent).save(path)
        return path
