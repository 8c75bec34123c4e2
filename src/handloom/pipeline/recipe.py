"""One tracked input in, its finished episodes out."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from handloom.drawing.preview import write_preview
from handloom.episode import HEAD, Episode, Rejection, Stage
from handloom.errors import BadInput
from handloom.files import digest
from handloom.motion.result import Motion
from handloom.pipeline import hands
from handloom.pipeline.executor import Workers, in_order
from handloom.pipeline.inputs import TrackedInput, refusal
from handloom.pipeline.plan import Plan
from handloom.pipeline.settings import Settings
from handloom.pipeline.store import StorePictures
from handloom.video.probe import probe


@dataclass(frozen=True)
class Outcome:
    episodes: list[tuple[Episode, Path | None]]  # each with its preview
    rejections: list[Rejection]


def hand_stages(settings: Settings, store: Stage, caption: list[Stage]) -> list[Stage]:
    cut: list[Stage] = [hands.split_at_losses, hands.limit_length, hands.require_action]
    if settings.split_spans:  # the captions decide what the spans are
        return [*cut, *caption, hands.require_action, hands.split_spans, store, hands.stand_alone]
    return [*cut, store, *caption, hands.require_action, hands.stand_alone]


@dataclass(frozen=True)
class HandsRecipe:
    settings: Settings
    plan: Plan
    workers: Workers
    caption: list[Stage]

    def __call__(self, item: TrackedInput) -> Outcome:
        source, store = item.source, StorePictures(item.motion_file.parent, self.workers)
        rejections = []
        try:
            episodes = [self._whole(item)]
            for stage in hand_stages(self.settings, store, self.caption):
                results = in_order(list, map(stage, episodes), self.workers.count + 1)
                made: list[Episode | Rejection] = [each for result in results for each in result]
                episodes = [each for each in made if isinstance(each, Episode)]
                rejections += [each for each in made if isinstance(each, Rejection)]
        except BadInput as error:
            return Outcome([], [refusal(source, error)])
        previews = in_order(partial(self._preview, item), episodes, self.workers.count)
        rejections.sort(key=lambda rejection: rejection.start_s or 0)
        return Outcome(list(zip(episodes, previews, strict=True)), rejections)

    def _whole(self, item: TrackedInput) -> Episode:
        video, motion = probe(item.source.path), Motion.load(item.motion_file)
        cuts, identity = self.settings.for_input(item.source).cuts, (item.source.name, item.content_id)
        return hands.whole_episode(video, motion, self.plan.fps, self.plan.size, cuts, *identity)

    def _preview(self, item: TrackedInput, episode: Episode) -> Path | None:
        if not self.settings.preview:
            return None
        key = digest(item.motion_file.name, episode.clips[HEAD].video.path.name, episode.spans)
        path = item.motion_file.with_name(f"preview-{key}.mp4")
        if not path.exists():
            self.workers.run(write_preview, episode, path)
        return path
