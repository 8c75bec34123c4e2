"""Instructions from a VLM that sees each action with the palm's future path drawn on it."""

import re
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from handloom.drawing.overlays import Projector, draw_label, draw_path
from handloom.episode import HEAD, Clip, Episode, Rejection, Span
from handloom.geometry.arms import SIDES
from handloom.judges.loading import Place, public_name
from handloom.judges.vlm import BadReply, Vlm
from handloom.language.replies import parse_action, parse_rephrasings
from handloom.video.read import scaled

FRAMES, FRAME_SIDE_PX = 8, 512
REPHRASINGS = 5
MAX_MERGE_GAP_S = 1.0

OVERLAY_NOTE = """ A blue dot marks the palm of the {hand} hand. The line from it, blue to green to red, is where \
that palm goes next. Dot and line are drawn on, not objects."""
ACTION_PROMPT = """These numbered frames show one short action, in order.{note}
What does the {hand} hand do? Ignore the other hand. Answer with one short imperative sentence, as a command to a \
robot: start with a specific verb and name the object. Use no pronouns, and guess nothing from the surroundings. \
If the hand neither touches nor clearly approaches an object, answer N/A.
Reply in JSON with two fields: "think", a few words on what you see, and "action", the sentence or N/A."""
REPHRASE_PROMPT = """Reword this command in five different ways. Keep its meaning, and add no detail. \
Each is one imperative sentence.
Command: {caption}
Reply in JSON with one field, "rephrasings", the list of the five sentences."""
# For models that are too small to follow the above.
PLAIN_ACTION_PROMPT = "Give a short command that tells a robot to do what the {hand} hand does in this video."
PLAIN_REPHRASE_PROMPT = "List five other ways to give this command: {caption}"


@dataclass(frozen=True)
class Instruct:
    """Replaces each span's caption. Where the model's reply is unusable, the caption that it had stays."""

    vlm: Vlm
    requests: Executor  # shared by all episodes, so that its size limits the whole run
    decoders: Place
    overlay: bool

    @cached_property
    def author(self) -> str:
        return public_name(self.vlm.backend.name)

    def __call__(self, episode: Episode) -> Iterator[Episode | Rejection]:
        spans = []
        answers = self.requests.map(partial(self._describe, episode, Projector(episode)), episode.spans)
        for span, answer in zip(episode.spans, answers, strict=True):
            if answer is None:
                finding = f"{self.author} saw the {span.hand} hand handle nothing."
                yield episode.reject("not_an_action", finding, span.start, span.stop, hand=span.hand)
            else:
                spans.append(answer)
        yield replace(episode, spans=tuple(self.requests.map(self._rephrase, self._merged(episode, spans))))

    def _describe(self, episode: Episode, projector: Projector, span: Span) -> Span | None:
        pictures = partial(action_frames, episode, projector if self.overlay else None, span, self.decoders)
        note = OVERLAY_NOTE.format(hand=span.hand) * self.overlay
        prompts = [prompt.format(hand=span.hand, note=note) for prompt in (ACTION_PROMPT, PLAIN_ACTION_PROMPT)]
        try:
            caption = self.vlm.ask(prompts, parse_action, pictures, span.id + " bare" * (not self.overlay))
        except BadReply:
            return span
        return replace(span, caption=caption, author=self.author) if caption else None

    def _merged(self, episode: Episode, spans: list[Span]) -> list[Span]:
        merged: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.hand, span.start)):
            last = merged[-1] if merged and merged[-1].hand == span.hand else None
            if (
                last
                and span.author == last.author == self.author
                and _gist(span.caption) == _gist(last.caption)
                and span.start - last.stop <= MAX_MERGE_GAP_S * episode.fps
                and episode.columns["valid.state"][last.stop : span.start, SIDES.index(span.hand)].all()
            ):
                merged[-1] = replace(last, id=episode.span(last.start, span.stop, span.hand).id, stop=span.stop)
            else:
                merged.append(span)
        return sorted(merged, key=lambda span: span.start)

    def _rephrase(self, span: Span) -> Span:
        if span.author != self.author:
            return span

        def parse(reply: str) -> list[str]:
            return [text for text in parse_rephrasings(reply) if text != span.caption][:REPHRASINGS]

        prompts = [prompt.format(caption=span.caption) for prompt in (REPHRASE_PROMPT, PLAIN_REPHRASE_PROMPT)]
        try:
            return replace(span, rephrasings=tuple(self.vlm.ask(prompts, parse)))
        except BadReply:
            return span


def action_frames(episode: Episode, projector: Projector | None, span: Span, decoders: Place) -> list[np.ndarray]:
    clip = episode.clips[HEAD]
    small = replace(clip, canvas=scaled(clip.canvas, min(1.0, FRAME_SIDE_PX / max(clip.canvas))))
    rows = np.linspace(span.start, span.stop - 1, FRAMES).round().astype(int)
    frames = decoders.run(_decode, small, rows)
    for number, (row, frame) in enumerate(zip(rows.tolist(), frames, strict=True), 1):
        if projector:
            path_px = projector.palm_path(row, span.stop, SIDES.index(span.hand))
            draw_path(frame, path_px * np.divide(small.canvas, clip.canvas))
        draw_label(frame, str(number))
    return frames


def _decode(clip: Clip, rows: np.ndarray) -> list[np.ndarray]:
    return [picture.rgb.copy() for picture in clip.read(rows)]


def _gist(caption: str) -> list[str]:
    return [word for word in re.findall(r"\w+", caption.casefold()) if word not in ("a", "an", "the")]
