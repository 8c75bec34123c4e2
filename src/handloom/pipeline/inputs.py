"""The start of a run on videos of hands: measure their motion."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from handloom.episode import Rejection
from handloom.errors import BadInput, HandloomError
from handloom.files import digest
from handloom.motion import track as tracker
from handloom.motion.given import find_given, read_given
from handloom.motion.hawor import check_hawor, refit_from_folder
from handloom.motion.result import Motion
from handloom.motion.settings import Tracking
from handloom.pipeline.executor import Workers, in_order, local_workers
from handloom.pipeline.settings import Settings
from handloom.pipeline.workspace import Workspace
from handloom.progress import Meter
from handloom.sources.videos import Source, find_videos
from handloom.video.probe import Video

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


def start_workers(settings: Settings, shared: Iterable[Path]) -> AbstractContextManager[Workers]:
    """`shared` are the paths that workers on other machines must see."""
    if settings.executor == "local":
        return local_workers(settings.workers, settings.stall_s)
    from handloom.pipeline.cluster import ray_workers

    return ray_workers(settings.workers, settings.stall_s, [path.expanduser() for path in shared])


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
        workers, is_hawor = self.workers, settings.hands == "hawor"
        if is_hawor:
            workers.models.run(check_hawor, settings.hawor)
        solvers = workers.gpus if settings.depth_model and workers.gpus else workers.cores
        # The tracker looks at all chunks, then solves them.
        stages = iter([(workers.cores, 0.0, 0.85), (solvers, 0.85, 0.15)])

        def counted(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            chunks, (crew, before, share) = list(items), next(stages)
            for done, result in enumerate(crew.map(function, chunks), 1):
                self.meter.reach(source, before + share * done / len(chunks))
                yield result

        motion = tracker.track(video, settings, work, given, counted)
        return workers.models.run(refit_from_folder, settings.hawor, video, motion) if is_hawor else motion

    def cached(self, workspace: Workspace, source: Source, video: Video, content_id: str) -> Path:
        """The file that holds its motion."""
        settings = self.settings.for_input(source)
        files = [settings.calibration, settings.motion and find_given(settings.motion, source.stem)]
        values = settings.model_dump(include=Tracking.model_fields.keys() - {"calibration", "motion", "nets", "cuts"})
        key = digest(tracker.VERSION, values, [path and workspace.content_id(path) for path in files])
        path = workspace.of_input(content_id) / f"motion-{key}.npz"
        if not path.exists():
            self.motion(source, video, path.parent).save(path)
        return path
