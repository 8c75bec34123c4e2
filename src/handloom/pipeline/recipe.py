"""The recipes, and what runs one: a surveyed input in, its finished episodes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from handloom.drawing.preview import write_preview
from handloom.episode import HEAD, Episode, Rejection, Span, Stage
from handloom.errors import BadInput
from handloom.files import digest
from handloom.language.captioner import Judges
from handloom.lerobot.layout import INTRINSICS
from handloom.motion.given import from_poses
from handloom.motion.result import Motion
from handloom.motion.track import VERSION as TRACKER_VERSION
from handloom.pipeline import arms, describe, hands, review, umi
from handloom.pipeline.executor import Workers, in_order
from handloom.pipeline.inputs import refusal
from handloom.pipeline.plan import Plan
from handloom.pipeline.settings import InputSettings, Settings
from handloom.pipeline.store import StoreEmbeddings, StorePictures, StoreScores
from handloom.pipeline.survey import Loaded, Surveyed, load, real_task
from handloom.pipeline.workspace import Workspace
from handloom.quality.limits import Limits
from handloom.sources.corpora.samples import spans_of, whole_video
from handloom.video.probe import probe


@dataclass(frozen=True)
class Outcome:
    episodes: list[tuple[Episode, Path | None]]  # each with its preview
    rejections: list[Rejection]


@dataclass(frozen=True)
class Fit:
    """To the dataset's rate and sizes."""

    plan: Plan

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        clips = {name: replace(clip, canvas=self.plan.sizes[name]) for name, clip in episode.clips.items()}
        yield replace(episode, clips=clips).at_rate(self.plan.fps)


@dataclass(frozen=True)
class Recipes:
    """For one input. Each gives the input as one episode, and the stages that it then goes through."""

    item: Surveyed
    settings: Settings
    plan: Plan
    workers: Workers
    judges: Judges
    folder: Path

    @cached_property
    def limits(self) -> Limits:
        return Limits.given(self.settings.limits)

    @cached_property
    def own(self) -> InputSettings:
        return self.settings.for_input(self.item.source)

    @cached_property
    def scores(self) -> StoreScores:
        return StoreScores(self.folder, self.workers)

    @property
    def store(self) -> Stage:
        return StorePictures(self.folder, self.workers)

    def start(self) -> tuple[Episode, list[Stage]]:
        if self.item.motion_file:
            return self.tracked_hands(self.item.motion_file)
        loaded = self.workers.run(load, self.item.source, self.item.content_id, self.settings)
        recipe = self.arms if loaded.laid else self.given_hands if self.settings.recipe == "hands" else self.video
        return recipe(loaded)

    def tracked_hands(self, motion_file: Path) -> tuple[Episode, list[Stage]]:
        source, fps = self.item.source, self.plan.fps
        video, motion = self.workers.run(probe, source.path), Motion.load(motion_file)
        identity = source.name, self.item.content_id
        episode = hands.whole_episode(video, motion, fps, self.plan.sizes[HEAD], self.own.cuts, *identity)
        notes, flaws = whole_video(source.samples)
        return self._actions(
            replace(episode, origin={**episode.origin, "flaws": flaws}), spans_of(notes, fps, len(episode))
        )

    def given_hands(self, loaded: Loaded) -> tuple[Episode, list[Stage]]:
        if loaded.log.hands:
            episode = self._posed(loaded, self.own.cuts)
            episode, stages = self._actions(episode, loaded.episode.spans)
            return episode, [Fit(self.plan), *stages]
        split: list[Stage] = [hands.split_spans] if self.settings.split_spans else []  # VITRA's own: cut already
        return loaded.episode, [
            Fit(self.plan),
            hands.derive_columns,
            hands.limit_length,
            *split,
            self.store,
            hands.stand_alone,
        ]

    def _actions(self, episode: Episode, told: Sequence[Span]) -> tuple[Episode, list[Stage]]:
        caption = self.judges.hand_captioners
        if self.settings.source_captions and told:
            episode, caption = hands.with_sources_spans(episode, told), []
        cut: list[Stage] = [hands.derive_columns, review.CutOut(self.limits), hands.split_at_losses, hands.limit_length]
        if self.settings.split_spans:  # the captions decide what the spans are
            return episode, [
                *cut,
                hands.require_action,
                *caption,
                hands.require_action,
                hands.split_spans,
                self.store,
                hands.stand_alone,
            ]
        return episode, [*cut, hands.require_action, self.store, *caption, hands.require_action, hands.stand_alone]

    def _posed(self, loaded: Loaded, cuts: str | None) -> Episode:
        episode, path = loaded.episode, self.folder / f"motion-{digest(TRACKER_VERSION, loaded.episode.fps)}.npz"
        assert loaded.log.hands
        if not path.exists():
            rows = np.minimum(
                (np.arange(len(episode)) * len(loaded.log) / len(episode)).round().astype(int), len(loaded.log) - 1
            )
            poses = (each[rows] for each in loaded.log.hands)
            self.workers.run(from_poses, *poses, episode.clips[HEAD].lens, episode.fps).save(path)
        return hands.with_motion(episode, Motion.load(path), cuts)

    def _review(self, loaded: Loaded) -> list[Stage]:
        """The cheap scores first, then the image-text model, then the VLM."""
        recipe, judges = self.settings.recipe or "", self.judges
        stages: list[Stage] = [
            describe.mark_by_source,
            review.MarkUnseeable(self.scores, self.limits, bool(loaded.laid)),
        ]
        if judges.reviewer:
            stages.append(review.MarkContent(self.scores, StoreEmbeddings(judges.reviewer), self.limits, recipe))
        stages.append(review.MarkStill(self.scores, self.limits, recipe))
        if judges.vlm:
            asking = recipe, self.settings.vlm_window_s, real_task(self.item.source, loaded, self.settings)
            stages.append(describe.AskForSubtasks(judges.vlm, judges.requests, self.scores, *asking))
        return stages

    def video(self, loaded: Loaded) -> tuple[Episode, list[Stage]]:
        """`general` and `ego`."""
        stages: list[Stage] = [*self._review(loaded), describe.FillWithMotion(self.scores), Fit(self.plan)]
        cut: list[Stage] = [
            review.CutOut(self.limits),
            hands.limit_length,
            *[hands.split_spans] * self.settings.split_spans,
            self.store,
        ]
        if not loaded.features:
            return loaded.episode, [*stages, *cut]
        return self._posed(loaded, None), [*stages, hands.derive_columns, *cut, hands.stand_alone]

    def arms(self, loaded: Loaded) -> tuple[Episode, list[Stage]]:
        """`robot` and `umi`."""
        laid, limits, is_umi = loaded.laid, self.limits, self.settings.recipe == "umi"
        assert laid
        stages: list[Stage] = [
            arms.JudgeTrajectory(laid, loaded.log.sample, limits, masks=is_umi),
            arms.UndoDelay(self.own.pose_delay_s),
        ]
        if is_umi:
            stages += [umi.JudgeAgainstPictures(self.scores, limits), umi.JudgeReach(laid.models, limits, self.workers)]
        stages += [*self._review(loaded), Fit(self.plan), review.CutOut(limits) if is_umi else review.KeepWhole(limits)]
        stages += [hands.state_lens] * (INTRINSICS in loaded.features)
        return loaded.episode, [*stages, arms.Complete(laid.commanded), hands.limit_length, self.store]


@dataclass(frozen=True)
class Runner:
    settings: Settings
    plan: Plan
    workers: Workers
    judges: Judges
    workspace: Workspace

    def __call__(self, item: Surveyed) -> Outcome:
        rejections = []
        try:
            folder = self.workspace.of_input(item.content_id)
            whole, stages = Recipes(item, self.settings, self.plan, self.workers, self.judges, folder).start()
            episodes = [whole]
            for stage in stages:
                results = (
                    in_order(list, map(stage, episodes), self.workers.count + 1)
                    if episodes[1:]
                    else map(stage, episodes)
                )
                made: list[Episode | Rejection] = [each for result in results for each in result]
                episodes = [each for each in made if isinstance(each, Episode)]
                rejections += [each for each in made if isinstance(each, Rejection)]
        except BadInput as error:
            return Outcome([], [refusal(item.source, error)])
        previews = in_order(partial(self._preview, item), episodes, self.workers.count)
        rejections.sort(key=lambda rejection: rejection.start_s or 0)
        return Outcome(list(zip(episodes, previews, strict=True)), rejections)

    def _preview(self, item: Surveyed, episode: Episode) -> Path | None:
        if not (self.settings.preview and "hands.joints" in episode.columns):
            return None
        key = digest(item.motion_file and item.motion_file.name, episode.clips[HEAD].file.name, episode.spans)
        path = self.workspace.of_input(item.content_id) / f"preview-{key}.mp4"
        if not path.exists():
            self.workers.run(write_preview, episode, path)
        return path
