"""The stages that give a whole input its spans and their captions."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from handloom.episode import Episode, Span, runs
from handloom.files import digest
from handloom.judges.loading import public_name
from handloom.judges.vlm import Vlm
from handloom.language import measured, subtasks, views
from handloom.language.subtasks import Answer
from handloom.pipeline.review import FINDINGS, GOOD, main_camera, marked, shots, verdicts, windows
from handloom.pipeline.store import StoreScores
from handloom.quality.footage import Stretch
from handloom.quality.scores import GLIMPSE_HZ

SHORTEST_GAP_S = 1.0
VIEW_SIZE = (96, 64)


class Question(NamedTuple):
    start: int
    stop: int
    split: bool = False
    span: Span | None = None  # the source's, whose empty fields are asked for
    task: str | None = None  # to judge whether it was done
    describes: bool = True


def _gaps(episode: Episode) -> list[tuple[int, int]]:
    """What no span covers, shot by shot."""
    bare = np.ones(len(episode), bool)
    for span in episode.spans:
        bare[span.start : span.stop] = False
    return runs(bare, np.isin(np.arange(len(episode)), [start for start, _ in shots(episode)]))


def questions(episode: Episode, recipe: str, window_s: float, task: str | None) -> list[Question]:
    """They depend on no limit but the cuts', so that a changed limit asks nothing twice."""
    asked = [Question(span.start, span.stop, span=span) for span in episode.spans if not span.detailed]
    if recipe == "robot":
        asked += [Question(0, len(episode))] * (not episode.spans)
    else:
        gaps = [gap for gap in _gaps(episode) if gap[1] - gap[0] >= min(SHORTEST_GAP_S * episode.fps, len(episode))]
        asked += [Question(*part, split=True) for gap in gaps for part in windows(*gap, window_s * episode.fps)]
    if recipe in ("robot", "umi") and task:
        if len(asked) == 1 and asked[0][:2] == (0, len(episode)):
            return [asked[0]._replace(task=task)]
        asked.append(Question(0, len(episode), task=task, describes=False))
    return asked


def frame_count(question: Question, fps: int, window_s: float) -> int:
    return max(1, min(round((question.stop - question.start) / fps * GLIMPSE_HZ), round(window_s * GLIMPSE_HZ)))


@dataclass(frozen=True)
class AskForSubtasks:
    vlm: Vlm
    requests: Executor  # shared by all episodes, so that its size limits the whole run
    scores: StoreScores
    recipe: str
    window_s: float
    task: str | None

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        good, author = verdicts(episode) == GOOD, public_name(self.vlm.backend.name)
        asked = questions(episode, self.recipe, self.window_s, self.task) if episode.clips else []
        asked = [each for each in asked if good[each.start : each.stop].any()]
        spans = {span.id: span for span in episode.spans}
        flaws: list[Stretch] = []
        for question, answer in zip(asked, self.requests.map(partial(self._ask, episode), asked), strict=True):
            if answer is None:
                continue
            flaws += self._verdicts(question, answer)
            for subtask in answer.subtasks if question.describes else ():
                start, stop = (
                    question.start + round(time_s * episode.fps) for time_s in (subtask.start_s, subtask.end_s)
                )
                if question.span:  # the source's own words stay
                    empty = {
                        name: text for name, text in subtask.fields.items() if getattr(question.span, name) is None
                    }
                    span = replace(question.span, **empty, author=f"{question.span.author} and {author}")
                else:
                    span = replace(episode.span(start, stop, "both"), **subtask.fields, author=author)
                spans |= {span.id: span} if span.caption and start < stop else {}
                flaws += self._unusable(span)
        yield marked(replace(episode, spans=_joined(episode, list(spans.values()), author)), flaws)

    def _ask(self, episode: Episode, question: Question) -> Answer | None:
        scores, (start, stop) = self.scores(episode, main_camera(episode)), question[:2]
        numbers = scores.glimpses_in(start, stop, frame_count(question, episode.fps, self.window_s))
        if not numbers:
            return None
        if question.task:  # the outcome shows at the very end
            numbers[-1] = len(scores.glimpse_rows) - 1
        return subtasks.ask(
            self.vlm,
            lambda: [scores.glimpse(number) for number in numbers],
            digest(episode.content_id, scores.files[0].name, numbers),
            ((scores.glimpse_rows[numbers] - start) / episode.fps).tolist(),
            (stop - start) / episode.fps,
            split=question.split,
            known=question.span.caption if question.span else None,
            task=question.task,
        )

    def _verdicts(self, question: Question, answer: Answer) -> Iterator[Stretch]:
        if self.recipe == "general" and answer.content in FINDINGS:
            yield Stretch(*question[:2], answer.content, f"{FINDINGS[answer.content][:-1]}, says the VLM.")
        if question.task and answer.completed is False:
            yield Stretch(*question[:2], "incomplete", "does not complete its task, says the VLM.")

    def _unusable(self, span: Span) -> Iterator[Stretch]:
        if span.visual_clear is False:
            yield Stretch(span.start, span.stop, "unclear", "does not show clearly what happens, says the VLM.")
        # General video need not show anything being handled.
        elif span.segment_type == "no_action" and self.recipe != "general":
            yield Stretch(span.start, span.stop, "no_action", "shows nothing being done, says the VLM.")


def _joined(episode: Episode, spans: list[Span], author: str) -> tuple[Span, ...]:
    """A subtask that runs over a window's end comes back from both windows."""
    joined: list[Span] = []
    cuts = {start for start, _ in shots(episode)}
    for span in sorted(spans, key=lambda span: span.start):
        last = joined[-1] if joined else None
        follows = last and last.stop == span.start and span.start not in cuts and last.author == span.author == author
        if (
            last
            and follows
            and (last.caption.casefold(), last.segment_type) == (span.caption.casefold(), span.segment_type)
        ):
            joined[-1] = replace(last, id=episode.span(last.start, span.stop, "both").id, stop=span.stop)
        else:
            joined.append(span)
    return tuple(joined)


def mark_by_source(episode: Episode) -> Iterator[Episode]:
    """SWAM's release says of its own subtasks which to drop."""
    flagged = [span for span in episode.spans if span.visual_clear is False or span.segment_type == "no_action"]
    yield marked(episode, [Stretch(span.start, span.stop, "flagged", "is flagged by its source.") for span in flagged])


@dataclass(frozen=True)
class FillWithMotion:
    """Makes the spans gapless. A short gap joins a neighbour in its shot, and a long one is cut at its lulls."""

    scores: StoreScores

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        scores, spans = self.scores(episode, main_camera(episode)), list(episode.spans)
        good, cuts = verdicts(episode) == GOOD, {edge for shot in shots(episode) for edge in shot}
        for start, stop in _gaps(episode):
            before = [n for n, span in enumerate(spans) if span.stop == start and start not in cuts]
            after = [n for n, span in enumerate(spans) if span.start == stop and stop not in cuts]
            if stop - start < SHORTEST_GAP_S * episode.fps and (before or after):
                number = (before + after)[0]
                spans[number] = replace(spans[number], stop=stop) if before else replace(spans[number], start=start)
                continue
            for first, last in runs(good[start:stop]):
                for a, b in views.at_lulls(scores.motion[start + first : start + last], episode.fps):
                    a, b = start + first + a, start + first + b
                    frames = [
                        cv2.resize(scores.glimpse(n)[..., 1], VIEW_SIZE, interpolation=cv2.INTER_AREA)
                        for n in scores.glimpses_in(a, b, 16)
                    ]
                    caption = episode.origin.get("task") or views.sentence(frames)
                    author = "source" if episode.origin.get("task") else measured.AUTHOR
                    spans.append(replace(episode.span(a, b, "both"), caption=caption, author=author))
        origin = {"task": "", **episode.origin}  # each row's task is then its span's caption
        yield replace(episode, spans=tuple(sorted(spans, key=lambda span: span.start)), origin=origin)
