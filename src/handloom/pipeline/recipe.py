"""The recipes, and what runs one: a surveyed input in, its finished episodes out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from handloom.drawing.preview import write_preview
from handloom.episode import HEAD, Episode, Rejection, Stage
from handloom.errors import BadInput
from handloom.files import digest
from handloom.motion.result import Motion
from handloom.pipeline import arms, hands, umi
from handloom.pipeline.executor import Workers, in_order
from handloom.pipeline.inputs import refusal
from handloom.pipeline.plan import Plan
from handloom.pipeline.settings import Settings
from handloom.pipeline.store import StorePictures, StoreScores
from handloom.pipeline.survey import Loaded, Surveyed, load
from handloom.pipeline.workspace import Workspace
from handloom.quality.limits import Limits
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
class Runner:
    settings: Settings
    plan: Plan
    workers: Workers
    caption: list[Stage]
    workspace: Workspace

    def _tracked_hands(self, store: Stage) -> list[Stage]:
        cut: list[Stage] = [hands.derive_columns, hands.split_at_losses, hands.limit_length, hands.require_action]
        if self.settings.split_spans:  # the captions decide what the spans are
            return [*cut, *self.caption, hands.require_action, hands.split_spans, store, hands.stand_alone]
        return [*cut, store, *self.caption, hands.require_action, hands.stand_alone]

    def _given_hands(self, store: Stage) -> list[Stage]:
        split: list[Stage] = [hands.split_spans] if self.settings.split_spans else []
        return [Fit(self.plan), hands.derive_columns, hands.limit_length, *split, store, hands.stand_alone]

    def _arms(self, item: Surveyed, loaded: Loaded, store: Stage) -> list[Stage]:
        laid, limits = loaded.laid, Limits.given(self.settings.limits)
        assert laid
        is_umi, scores = (
            self.settings.recipe == "umi",
            StoreScores(self.workspace.of_input(item.content_id), self.workers),
        )
        delay = arms.UndoDelay(self.settings.for_input(item.source).pose_delay_s)
        judge: list[Stage] = [arms.JudgeTrajectory(laid, loaded.log.sample, limits, masks=is_umi), delay]
        if is_umi:
            judge += [umi.JudgeAgainstPictures(scores, limits), umi.JudgeReach(laid.models, limits, self.workers)]
        return [*judge, Fit(self.plan), arms.Complete(laid.commanded), hands.limit_length, store]

    def _start(self, item: Surveyed) -> tuple[Episode, list[Stage]]:
        store = StorePictures(self.workspace.of_input(item.content_id), self.workers)
        if not item.motion_file:
            loaded = load(item.source, item.content_id, self.settings)
            return loaded.episode, self._arms(item, loaded, store) if loaded.laid else self._given_hands(store)
        video, motion, size = probe(item.source.path), Motion.load(item.motion_file), self.plan.sizes[HEAD]
        cuts, identity = self.settings.for_input(item.source).cuts, (item.source.name, item.content_id)
        return hands.whole_episode(video, motion, self.plan.fps, size, cuts, *identity), self._tracked_hands(store)

    def __call__(self, item: Surveyed) -> Outcome:
        rejections = []
        try:
            whole, stages = self._start(item)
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
