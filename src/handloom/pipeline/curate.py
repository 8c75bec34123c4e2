"""`curate`: videos of hands in, one LeRobot dataset out."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handloom.drawing.preview import write_preview
from handloom.episode import Episode, Rejection
from handloom.errors import BadInput, HandloomError
from handloom.files import digest
from handloom.language.captioner import Stage, captioners
from handloom.lerobot.read import Reader
from handloom.motion import track as tracker
from handloom.motion.given import find_given
from handloom.motion.result import Motion
from handloom.pipeline import hands
from handloom.pipeline.assemble import CAMERA, Assembly, OldDataset
from handloom.pipeline.executor import Workers, in_order, start_workers
from handloom.pipeline.records import Row
from handloom.pipeline.settings import Settings
from handloom.pipeline.store import StorePictures
from handloom.pipeline.track import Inputs, Progress, count_jobs, find_sources, measure, or_rejection, silent
from handloom.pipeline.workspace import Workspace, open_workspace
from handloom.sources.videos import Source
from handloom.video.probe import probe
from handloom.video.read import scaled

MAX_FPS, MAX_SHORT_SIDE = 30, 720


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Counts are this run's. The dataset also holds `carried` episodes from inputs of earlier runs."""

    out: Path
    format: str
    fps: int
    size: tuple[int, int]
    inputs: int
    input_s: float
    episodes: list[Row]  # as in sources.parquet
    authors: Counter[str]  # of the spans' captions
    rejections: list[Rejection]
    carried: int
    replaced: list[str]  # inputs whose file has changed since it was last curated


class NothingKept(HandloomError):
    def __init__(self, out: Path, rejections: list[Rejection]) -> None:
        rules = ", ".join(dict.fromkeys(rejection.rule for rejection in rejections))
        super().__init__(f"{out}: no input gave an episode ({rules}).")
        self.rejections = rejections


@dataclass(frozen=True, kw_only=True)
class _Input:
    """An input that has been tracked."""

    source: Source
    content_id: str
    motion_file: Path
    duration_s: float
    hands_s: float
    fps: float
    size: tuple[int, int]


def recipe(settings: Settings, store: Stage, caption: list[Stage]) -> list[Stage]:
    cut: list[Stage] = [hands.split_at_losses, hands.limit_length, hands.require_action]
    if settings.split_spans:  # the captions decide what the spans are
        return [*cut, *caption, hands.require_action, hands.split_spans, store, hands.stand_alone]
    return [*cut, store, *caption, hands.require_action, hands.stand_alone]


def curate(
    inputs: Inputs,
    out: str | os.PathLike[str],
    *,
    config: Path | str | None = None,
    progress: Progress = silent,
    **flags: Any,
) -> Summary:
    """Writes or extends the dataset `out`. `flags` are settings, as in a config file."""
    settings = Settings.gather(config, flags)
    sources = find_sources(inputs, settings)
    with (
        open_workspace(Path(out), [source.path for source in sources]) as workspace,
        captioners(settings, workspace.folder / "captions") as caption,
        start_workers(settings.workers, count_jobs(sources)) as workers,
    ):
        return _Run(settings, workspace, workers, caption, progress)(sources, Path(out))


@dataclass(frozen=True)
class _Run:
    settings: Settings
    workspace: Workspace
    workers: Workers
    caption: list[Stage]
    progress: Progress

    def __call__(self, sources: list[Source], out: Path) -> Summary:
        old = OldDataset(self.workspace.out)
        tracked, refused = self._track_all(sources)
        given = {item.content_id: item for item in tracked}
        paths = {_path_id(item.source): item for item in tracked if item.hands_s}
        # An input that cannot be used now takes nothing away.
        stale = {key: paths[rows[0]["path_id"]] for key, rows in old.episodes.items() if rows[0]["path_id"] in paths}
        carried = {key for key in old.episodes if key not in given and key not in stale}
        reader = old.open() if carried else None
        fps, canvas = self._rate_and_size(tracked, reader)
        version = reader.version if reader and "format" not in self.settings.model_fields_set else self.settings.format
        # Old episodes keep their places, so that their numbers stay as they are.
        order = dict.fromkeys(
            [*(key if key in given or key in carried else stale[key].content_id for key in old.episodes), *given]
        )

        with self.workspace.staging() as staging:
            assembly, rejections = Assembly(staging, version, fps, canvas), [rejection for _, rejection in refused]
            named = {_path_id(source) for source in sources}
            assembly.records.rejections += [
                row
                for row in old.records.rejections
                if row["content_id"] in carried or (row["path_id"] not in named and row["content_id"] not in given)
            ]
            for source, rejection in refused:
                assembly.reject([rejection], {"path_id": _path_id(source)})
            at_once = self.workers.count + (self.settings.vlm_requests if self.settings.vlm else 1)
            results = in_order(
                lambda key: self._episodes(given[key], fps, canvas) if key in given else None, order, at_once
            )
            for key, result in zip(order, self._counted("Captioning and writing", results, len(order)), strict=True):
                if result is None:
                    assert reader
                    assembly.carry(old, reader, key)
                    continue
                source, (episodes, dropped) = given[key].source, result
                identity = {"source": source.name, "content_id": key, "path_id": _path_id(source)}
                for episode, preview in episodes:
                    assembly.add(episode, identity, self.settings.for_input(source).task, preview)
                assembly.reject(dropped, identity)
                rejections += dropped
            records = assembly.records
            if records.sources:
                assembly.finish(
                    self.workspace.out, self.settings.public() | {"format": version, "fps": fps, "size": canvas}
                )
                self.workspace.publish(staging)
            else:
                records.write_table("rejections", self.workspace.folder)
        new = [row for row in records.sources if row["content_id"] in given]
        if not new:
            raise NothingKept(out, rejections)
        return Summary(
            out=out,
            format=version,
            fps=fps,
            size=canvas,
            inputs=len(sources),
            input_s=sum(item.duration_s for item in tracked),
            episodes=new,
            authors=Counter(
                s["author"] for s in records.spans if records.sources[s["episode_index"]]["content_id"] in given
            ),
            rejections=rejections,
            carried=len(records.sources) - len(new),
            replaced=[item.source.name for key, item in stale.items() if key not in given],
        )

    def _counted(self, step: str, results: Iterable[Any], total: int) -> Iterable[Any]:
        self.progress(step, 0, total)
        for done, result in enumerate(results, 1):
            yield result
            self.progress(step, done, total)

    def _track_all(self, sources: list[Source]) -> tuple[list[_Input], list[tuple[Source, Rejection]]]:
        tracked: dict[str, _Input] = {}
        refused = []
        results = in_order(lambda source: or_rejection(source, self._track, source), sources, self.workers.count + 1)
        for source, result in zip(sources, self._counted("Tracking", results, len(sources)), strict=True):
            if isinstance(result, Rejection):
                refused.append((source, result))
            elif (first := tracked.setdefault(result.content_id, result)) is not result:
                finding = f"is a copy of {first.source.name}, which is used."
                refused.append((source, Rejection(source=source.name, rule="duplicate", finding=finding)))
        return list(tracked.values()), refused

    def _track(self, source: Source) -> _Input:
        video, settings = probe(source.path), self.settings.for_input(source)
        content_id = self.workspace.content_id(source.path)
        files = [settings.calibration, settings.motion and find_given(settings.motion, source.stem)]
        values = settings.model_dump(exclude={"calibration", "motion", "nets", "cuts", "task"})
        key = digest(tracker.VERSION, values, [path and self.workspace.content_id(path) for path in files])
        path = self.workspace.folder / "inputs" / content_id / f"motion-{key}.npz"
        if not path.exists():
            measure(source, video, settings, path.parent, self.workers).save(path)
        return _Input(
            source=source,
            content_id=content_id,
            motion_file=path,
            duration_s=video.duration_s,
            hands_s=video.duration_s * bool(Motion.load(path).valid.any()),
            fps=video.fps,
            size=(video.width, video.height),
        )

    def _rate_and_size(self, tracked: list[_Input], old: Reader | None) -> tuple[int, tuple[int, int]]:
        """The commonest by duration, unless episodes that stay have settled them."""
        rates: Counter[int] = Counter()
        sizes: Counter[tuple[int, int]] = Counter()
        for item in tracked:
            # 50 fps becomes 25 and not 30, so that frames stay evenly spaced.
            rate = max(1, round(item.fps))
            rates[rate // 2 if rate in (48, 50) else min(rate, MAX_FPS)] += round(1000 * item.hands_s)
            sizes[scaled(item.size, min(1.0, MAX_SHORT_SIDE / min(item.size)))] += round(1000 * item.hands_s)
        rate, size = (
            max(rates, key=rates.__getitem__, default=MAX_FPS),
            max(sizes, key=sizes.__getitem__, default=(2, 2)),
        )
        if old:
            height, width, _ = old.info["features"][CAMERA]["shape"]
            rate, size = old.fps, (width, height)
        wanted = self.settings.size or size
        chosen = self.settings.fps or rate, scaled(size, wanted / min(size)) if isinstance(wanted, int) else wanted
        if old and chosen != (rate, size):
            raise HandloomError(
                f"{old.root}: holds episodes of other inputs at {rate} fps and {size[0]}x{size[1]}. "
                "Leave out --fps and --size, give those inputs too, or choose another -o."
            )
        return chosen

    def _episodes(
        self, item: _Input, fps: int, canvas: tuple[int, int]
    ) -> tuple[list[tuple[Episode, Path | None]], list[Rejection]]:
        source, store = item.source, StorePictures(self.workspace.folder / "inputs", self.workers)
        try:
            motion, cuts = Motion.load(item.motion_file), self.settings.for_input(source).cuts
            whole = hands.whole_episode(
                probe(source.path), motion, fps, canvas, cuts, source=source.name, content_id=item.content_id
            )
            episodes, rejections = self._apply(recipe(self.settings, store, self.caption), whole)
        except BadInput as error:
            return [], [Rejection(source=source.name, rule=error.rule, finding=error.finding)]
        previews = in_order(lambda episode: self._preview(episode, item), episodes, self.workers.count)
        return list(zip(episodes, previews, strict=True)), rejections

    def _apply(self, stages: Sequence[Stage], whole: Episode) -> tuple[list[Episode], list[Rejection]]:
        episodes, rejections = [whole], []
        for stage in stages:
            results = in_order(lambda episode, stage=stage: list(stage(episode)), episodes, self.workers.count + 1)  # type: ignore[misc]
            made = [item for result in results for item in result]
            episodes = [item for item in made if isinstance(item, Episode)]
            rejections += [item for item in made if isinstance(item, Rejection)]
        return episodes, sorted(rejections, key=lambda rejection: rejection.start_s or 0)

    def _preview(self, episode: Episode, item: _Input) -> Path | None:
        if not self.settings.preview:
            return None
        key = digest(item.motion_file.name, [clip.video.path.name for clip in episode.clips.values()], episode.spans)
        path = item.motion_file.with_name(f"preview-{key}.mp4")
        if not path.exists():
            self.workers.run(write_preview, episode, path)
        return path


def _path_id(source: Source) -> str:
    """Recognises a file's place without showing it."""
    return digest(source.path.resolve())
