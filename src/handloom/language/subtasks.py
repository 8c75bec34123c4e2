"""Asks a VLM to split a stretch into subtasks, or to describe one, and believes only what holds up."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from handloom.drawing.overlays import draw_label
from handloom.judges.vlm import BadReply, Vlm
from handloom.language.replies import description, json_object

CONTENTS = ("real", "animation", "static", "television", "screen", "unsuitable")
MIN_SUBTASK_S = 0.5
SHORT_WORDS = 12  # eight are asked for
_INTRODUCTION = "These frames are from one video, in order. Each shows its time in seconds, from 0 to {duration_s:.1f}."
_SPLIT = "Split it into subtasks that follow each other without gaps. Each is one action with one goal."
_WHOLE = "Describe all of it as one subtask."
_KNOWN = "It was labelled: {known}"
_FIELDS = """Reply in JSON with these fields.
content: real for camera footage in which something moves; else animation, static, television, screen (a screen \
recording) or unsuitable (sexual or gory).
task_completed: {completion}
subtasks: a list of objects, each with
  start_time, end_time: in seconds
  segment_type: manipulation if hands or a robot handle something, else no_action
  visual_clear: false if blur, darkness or something in the way hides what happens
  scene: one sentence on the place and the things in it
  lighting: a few words
  action_detail: a paragraph on which hand does what to which object, and how
  action_medium: one sentence
  action_short: 2 to 8 words
Say only what the frames show."""
_NOT_ASKED = "unknown"
_COMPLETION = "yes if the last frames show that this task is done, no if they show that it is not, else unknown: {task}"
# For models that are too small to follow the above.
PLAIN_PROMPT = "Say in one sentence what happens in this video."


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


_TEXTS = {
    "scene": "scene",
    "lighting": "lighting",
    "detailed": "action_detail",
    "caption": "action_medium",
    "short": "action_short",
}
SCHEMA = _object(
    content={"type": "string", "enum": list(CONTENTS)},
    task_completed={"type": "string", "enum": ["yes", "no", "unknown"]},
    subtasks={
        "type": "array",
        "items": _object(
            start_time={"type": "number"},
            end_time={"type": "number"},
            segment_type={"type": "string", "enum": ["manipulation", "no_action"]},
            visual_clear={"type": "boolean"},
            **{name: {"type": "string"} for name in _TEXTS.values()},
        ),
    },
)


@dataclass(frozen=True)
class Subtask:
    start_s: float
    end_s: float
    fields: dict[str, Any]  # of a span


@dataclass(frozen=True)
class Answer:
    subtasks: list[Subtask]  # without gaps, from 0 to the window's end
    content: str | None = None
    completed: bool | None = None


def ask(
    vlm: Vlm,
    frames: Callable[[], Sequence[np.ndarray]],
    frames_id: str,
    times_s: Sequence[float],
    duration_s: float,
    *,
    split: bool,
    known: str | None = None,
    task: str | None = None,
) -> Answer | None:
    """`known` is the source's caption. With a `task`, the model says if it was done. None if no reply is usable."""

    def labelled() -> list[np.ndarray]:
        pictures = [rgb.copy() for rgb in frames()]
        for rgb, time_s in zip(pictures, times_s, strict=True):
            draw_label(rgb, f"{time_s:.1f} s")
        return pictures

    parts = [_INTRODUCTION.format(duration_s=duration_s), _SPLIT if split else _WHOLE]
    parts += [_KNOWN.format(known=known)] * bool(known)
    prompt = "\n".join(
        [" ".join(parts), _FIELDS.format(completion=_COMPLETION.format(task=task) if task else _NOT_ASKED)]
    )
    try:
        return vlm.ask([prompt], lambda reply: parse(reply, duration_s, split), labelled, frames_id, SCHEMA)
    except BadReply:
        if known or task:
            return None
    try:
        return Answer(
            [Subtask(0, duration_s, {"caption": vlm.ask([PLAIN_PROMPT], _first_sentence, frames, frames_id)})]
        )
    except BadReply:
        return None


def _first_sentence(reply: str) -> str:
    if not (text := description(reply)) or not 3 <= len((sentence := re.split(r"(?<=[.!])\s", text)[0]).split()) <= 50:
        raise BadReply("it is no sentence")
    return sentence


def _seconds(value: Any) -> float | None:
    found = re.fullmatch(r"(?:(\d+):)?(-?\d+(?:\.\d*)?)\s*s?", str(value).strip())
    return 60 * int(found[1] or 0) + float(found[2]) if found else None


def _choice(value: Any, **meanings: Any) -> Any:
    return meanings.get(str(value).strip().lower().replace(" ", "_"))


def _subtask(given: Any) -> Subtask | None:
    if not isinstance(given, dict):
        return None
    given = {str(key).lower(): value for key, value in given.items()}
    fields: dict[str, Any] = {name: description(given.get(key)) for name, key in _TEXTS.items()}
    fields["short"] = fields["short"] if len((fields["short"] or "").split()) <= SHORT_WORDS else None
    fields["caption"] = fields["caption"] or description(given.get("description")) or fields["short"] or ""
    fields["segment_type"] = _choice(given.get("segment_type"), manipulation="manipulation", no_action="no_action")
    fields["visual_clear"] = _choice(given.get("visual_clear"), true=True, yes=True, false=False, no=False)
    start_s, end_s = (_seconds(given.get(key)) for key in ("start_time", "end_time"))
    return None if start_s is None or end_s is None else Subtask(min(start_s, end_s), max(start_s, end_s), fields)


def parse(reply: str, duration_s: float, split: bool) -> Answer:
    found = json_object(reply, "subtasks") or {}
    given = found.get("subtasks")
    subtasks = [each for each in map(_subtask, given if isinstance(given, list) else ()) if each]
    if not any(each.fields["caption"] or each.fields["segment_type"] == "no_action" for each in subtasks):
        raise BadReply("it holds no subtask")
    longest = max(subtasks, key=lambda each: each.end_s - each.start_s)
    return Answer(
        subtasks=_gapless(subtasks if split else [replace(longest, start_s=0, end_s=duration_s)], duration_s),
        content=_choice(found.get("content"), **{name: name for name in CONTENTS}),
        completed=_choice(found.get("task_completed"), yes=True, true=True, no=False, false=False),
    )


def _gapless(subtasks: list[Subtask], duration_s: float) -> list[Subtask]:
    """Neighbours meet halfway across a gap or an overlap. One that lies within another, or past the end, goes."""
    kept: list[Subtask] = []
    for each in sorted(subtasks, key=lambda each: (each.start_s, -each.end_s)):
        each = replace(each, start_s=max(each.start_s, 0), end_s=min(each.end_s, duration_s))
        adds_s = each.end_s - max(each.start_s, kept[-1].end_s if kept else 0)
        kept += [each] * (adds_s >= min(MIN_SUBTASK_S, duration_s / 2))
    if not kept:
        raise BadReply("its times lie outside the video")
    edges_s = [0, *((before.end_s + after.start_s) / 2 for before, after in pairwise(kept)), duration_s]
    return [
        replace(each, start_s=start_s, end_s=end_s)
        for each, (start_s, end_s) in zip(kept, pairwise(edges_s), strict=True)
    ]
