"""A first look at every input, so that the dataset's layout, rate and size can be settled before it is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from handloom.episode import HEAD, Episode, Rejection
from handloom.errors import BadInput
from handloom.files import digest
from handloom.lerobot import layout
from handloom.lerobot.hand_layout import HAND_FEATURES
from handloom.lerobot.layout import Features, short_name
from handloom.motion.result import Motion
from handloom.pipeline.inputs import Measurer, refusal
from handloom.pipeline.settings import InputSettings, Settings
from handloom.pipeline.workspace import Workspace
from handloom.progress import Meter, silent
from handloom.quality.limits import Limits
from handloom.sources.arms import Laid, NeedsMapping, lay_out
from handloom.sources.find import OF_ARMS, Exclusions
from handloom.sources.logs import Log
from handloom.sources.videos import Source
from handloom.video.probe import probe

SOURCE_PREFIX = "source."
HUMAN = "human_hands"
SAME_RATE = 0.02  # 59.94 counts as 60, so that no step is shorter than the others


@dataclass(frozen=True, kw_only=True, slots=True)
class Surveyed:
    source: Source
    content_id: str
    duration_s: float
    fps: float
    sizes: dict[str, tuple[int, int]]  # by camera
    features: Features
    robot: str | None
    usable: bool = True
    modality: Mapping[str, Any] | None = None
    motion_file: Path | None = None  # for a video that was tracked


@dataclass(frozen=True)
class Loaded:
    """A log as one episode at its own rate."""

    episode: Episode
    features: Features
    log: Log
    laid: Laid | None


def load(source: Source, content_id: str, settings: Settings) -> Loaded:
    assert source.load
    log, own = source.load(), settings.for_input(source)
    laid, features = (
        None,
        HAND_FEATURES if settings.recipe == "hands" or (settings.recipe == "ego" and log.hands) else {},
    )
    columns = dict(log.columns) if layout.JOINTS in log.columns and settings.recipe in ("hands", "ego") else {}
    if settings.recipe in OF_ARMS:
        laid = lay_out(log, own.arms, own.model, Limits.given(settings.limits).sentinel)
        columns, features = laid.columns, dict(laid.features)
        if log.is_calibrated and not own.arms.cameras:
            features[layout.INTRINSICS] = HAND_FEATURES[layout.INTRINSICS]
    elif not log.clips or (settings.recipe == "hands" and not (columns or log.hands)):
        raise BadInput(
            "no_hands" if log.clips else "no_video", f"has no {'poses of hands' if log.clips else 'camera'}."
        )
    for name, values in log.columns.items() if laid else ():
        if not (laid and laid.modality is not None and name in laid.features):
            key = SOURCE_PREFIX + name.removeprefix(SOURCE_PREFIX).strip("/").replace("/", ".")
            columns[key] = values
            features[key] = {"dtype": values.dtype.name, "shape": [values.shape[1]], "names": log.names.get(name)}
    told = log.spans if settings.source_captions is not False else ()
    cameras, fps = _cameras(log, own), own.source_fps or log.fps
    episode = Episode(
        source=source.name,
        content_id=content_id,
        fps=max(1, round(fps)),
        start_row=0,
        clips={name: log.clips[key] for name, key in cameras.items()},
        columns=columns,
        origin={**log.origin, "cameras": cameras}
        | ({"task": log.task} if log.task and (laid or (told and settings.recipe != "hands")) else {}),
    )
    spans = [replace(span, id=episode.span(span.start, span.stop, span.hand).id) for span in told]
    episode = replace(episode, spans=tuple(spans))
    if abs(episode.fps / fps - 1) > SAME_RATE:
        episode = episode.at_rate(episode.fps, fps)
    return Loaded(episode, features, log, laid)


def real_task(source: Source, loaded: Loaded, settings: Settings) -> str | None:
    """Not one that was made of a folder's name."""
    return settings.for_input(source).task or (loaded.log.task if loaded.log.spans else None)


def _cameras(log: Log, settings: InputSettings) -> dict[str, str]:
    """The log's name for each."""
    wanted = {name: key if key in log.clips else short_name(key) for name, key in settings.arms.cameras.items()}
    if absent := [key for key in wanted.values() if key not in log.clips]:
        raise BadInput(
            "mapping", f"has no camera {absent[0]}, which the mapping names. It has: {', '.join(log.clips)}."
        )
    cameras = wanted or {name: name for name in log.clips}
    if odd := [name for name in cameras if not name.replace("_", "").replace("-", "").replace(".", "").isalnum()]:
        raise BadInput("mapping", f"has a camera named {odd[0]!r}. Give it a plain name in a --mapping.")
    return cameras


def examine(source: Source, settings: Settings, workspace: Workspace) -> Surveyed:
    """A worker's job, as it opens the input."""
    if not source.load:
        video = probe(source.path)
        return Surveyed(
            source=source,
            content_id=workspace.content_id(source.path),
            duration_s=video.duration_s,
            fps=video.fps,
            sizes={HEAD: (video.width, video.height)},
            features=HAND_FEATURES,
            robot=HUMAN,
        )
    loaded = load(source, "", settings)
    episode = loaded.episode
    return Surveyed(
        source=source,
        content_id=digest([workspace.content_id(path) for path in source.files], source.part),
        duration_s=len(episode) / episode.fps,
        fps=episode.fps,
        sizes={name: (clip.video.width, clip.video.height) for name, clip in episode.clips.items()},
        features=loaded.features,
        robot=loaded.log.robot if loaded.laid else HUMAN if loaded.features else None,
        modality=loaded.laid.modality if loaded.laid else None,
    )


@dataclass
class Surveyor:
    measurer: Measurer
    workspace: Workspace
    excluded: Exclusions
    example: str | None = None  # a draft of the mapping that some input needs
    durations_s: dict[Source, float] = field(default_factory=dict)  # of those refused, where known
    _alike: dict[str, dict[str, Any]] = field(default_factory=dict)

    def survey(self, sources: list[Source]) -> tuple[dict[str, Surveyed], dict[Source, Rejection]]:
        """The usable inputs by content id, and why the others are not."""
        surveyed: dict[str, Surveyed] = {}
        refused = {}
        for source, result in zip(sources, self.measurer.each(sources, self._measure), strict=True):
            if isinstance(result, Rejection):
                refused[source] = result
            elif (first := surveyed.setdefault(result.content_id, result)) is not result:
                refused[source] = refusal(source, BadInput("duplicate", f"is a copy of {first.source.name}."))
                self.durations_s[source] = result.duration_s
        return surveyed, refused

    def glance(self, sources: list[Source]) -> list[Surveyed]:
        """At those that open, without tracking them."""
        quiet = replace(self.measurer, meter=Meter(silent, "", 0))
        return [each for each in quiet.each(sources, self._look) if isinstance(each, Surveyed)]

    def _look(self, source: Source) -> Surveyed:
        if source in self.excluded:
            raise BadInput("excluded", "is on the list of exclusions.")
        try:
            item = self.measurer.workers.run(examine, source, self.measurer.settings, self.workspace)
        except NeedsMapping as error:
            self.example = self.example or error.example
            raise
        # What comes from a worker is a copy, and a million inputs must not each hold their own.
        common = {name: getattr(item, name) for name in ("sizes", "features", "robot", "modality")}
        return replace(item, source=source, **self._alike.setdefault(digest(common, list(item.sizes)), common))

    def _measure(self, source: Source) -> Surveyed:
        item = self._look(source)
        if source.load:
            return item
        video = self.measurer.workers.run(probe, source.path)
        motion_file = self.measurer.cached(self.workspace, source, video, item.content_id)
        return replace(item, usable=bool(Motion.load(motion_file).valid.any()), motion_file=motion_file)
