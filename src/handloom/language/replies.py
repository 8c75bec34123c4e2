"""Gets sentences out of what a model wrote, and nothing else."""

import json
import re
from typing import Any

from handloom.judges.vlm import BadReply

MAX_WORDS = 30
_THOUGHTS = re.compile(r"^.*</think(ing)?>|<think(ing)?>.*$", re.DOTALL | re.IGNORECASE)
_WRAPPING = re.compile(r"```\w*|^\W*action\W*?:", re.IGNORECASE | re.MULTILINE)
_NOTHING = re.compile(r"\W*(n/a\b.*|na|none|no action|not applicable)\W*", re.IGNORECASE | re.DOTALL)
# How descriptions, apologies and errors start. An instruction starts with a verb.
_NO_VERB = re.compile(
    r"(the|a|an|to|or|and|i|it|in|on|this|these|there|here|he|she|they|we|you|as|sorry|sure|okay|yes|no|unfortunately|error|"
    r"internal|rate|unable|cannot|frames?|images?|person|hands?|left|right|based|one|\w+ing)\b",
    re.IGNORECASE,
)
_ECHO = re.compile(
    r"\b(think|ignore\w*|blue dot|verb|pronouns|imperative|sentences?|rephrasings?|command)\b", re.IGNORECASE
)
_VERBS_IN_ING = ("bring", "swing", "wring", "fling", "ring", "string", "hand over", "hand the")


def parse_action(reply: str) -> str | None:
    """None for N/A."""
    text = _THOUGHTS.sub("", reply)
    found = _json(text, "action")
    if found is None and "{" in text:
        raise BadReply("its JSON has no action")
    action = _WRAPPING.sub("", text) if found is None else found[0]
    return None if action is None or _NOTHING.fullmatch(str(action)) else _sentence(action)


def parse_rephrasings(reply: str) -> list[str]:
    text = _THOUGHTS.sub("", reply)
    found = _json(text, "rephrasings")
    lines = found[0] if found and isinstance(found[0], list) else re.findall(r'"([^"\n]+)"', text) or text.splitlines()
    sentences = []
    for line in lines:
        try:
            sentences.append(_sentence(re.sub(r"^\s*(\d+[.)]|[-*])\s*", "", str(line))))
        except BadReply:
            continue
    if not sentences:
        raise BadReply("it holds no sentences")
    return list(dict.fromkeys(sentences))


def _json(text: str, field: str) -> tuple[Any] | None:
    """The field's value in the first object that has it, whatever prose or fence surrounds that."""
    for brace in re.finditer("{", text):
        try:
            content = json.JSONDecoder(strict=False).raw_decode(text, brace.start())[0]
        except ValueError:
            continue
        for key, value in content.items():
            if key.lower() == field:
                return (value,)
    return None


def _sentence(text: object) -> str:
    words = text.strip().strip("\"'*`").split() if isinstance(text, str) else []
    sentence = " ".join(words).rstrip(".! ")
    if not 2 <= len(words) <= MAX_WORDS or not sentence[:1].isalpha() or re.search(r"[{}<>\[\]`:?]|\. ", sentence):
        raise BadReply("it is not one sentence")
    if _ECHO.search(sentence):
        raise BadReply("it repeats the prompt")
    if _NO_VERB.match(sentence) and not sentence.lower().startswith(_VERBS_IN_ING):
        raise BadReply("it is not an instruction")
    return f"{sentence[0].upper()}{sentence[1:]}."
