"""Gets sentences out of what a model wrote, and nothing else."""

import json
import re
from typing import Any

from handloom.judges.vlm import BadReply

MAX_WORDS, MAX_DESCRIPTION = 30, 3000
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
_FENCE = re.compile(r"```\w*")
_NO_DESCRIPTION = re.compile(
    r"[{}<>]|^\W*(string|text|null|unknown|todo|\.+|one sentence.*|a few words|a paragraph.*|2 to 8 words)\W*$"
    r"|^\W*(\d{3}\b|\w*(error|exception)\b|traceback|sorry|unfortunately|unable to|as an ai|okay,|let me|let's|hmm"
    r"|i\b|we need|the user|first, i|no (image|video|frame))"
    r"|internal server error|rate limit|too many requests|service unavailable|bad gateway|timed out|context length"
    r"|reply in json|action_(detail|medium|short)|what happens in this video",
    re.IGNORECASE,
)
_VERBS_IN_ING = ("bring", "swing", "wring", "fling", "ring", "string", "hand over", "hand the")


def parse_action(reply: str) -> str | None:
    """None for N/A."""
    text = _THOUGHTS.sub("", reply)
    found = json_object(text, "action")
    if found is None and "{" in text:
        raise BadReply("its JSON has no action")
    action = _WRAPPING.sub("", text) if found is None else found["action"]
    return None if action is None or _NOTHING.fullmatch(str(action)) else _sentence(action)


def parse_rephrasings(reply: str) -> list[str]:
    text = _THOUGHTS.sub("", reply)
    found = json_object(text, "rephrasings")
    listed = found and found["rephrasings"]
    lines = listed if isinstance(listed, list) else re.findall(r'"([^"\n]+)"', text) or text.splitlines()
    sentences = []
    for line in lines:
        try:
            sentences.append(_sentence(re.sub(r"^\s*(\d+[.)]|[-*])\s*", "", str(line))))
        except BadReply:
            continue
    if not sentences:
        raise BadReply("it holds no sentences")
    return list(dict.fromkeys(sentences))


def json_object(reply: str, field: str) -> dict[str, Any] | None:
    """The first that has the field, whatever thoughts, prose or fence surround it. Its keys are in lower case."""
    text = _THOUGHTS.sub("", reply)
    for brace in re.finditer("{", text):
        try:
            content = json.JSONDecoder(strict=False).raw_decode(text, brace.start())[0]
        except ValueError:
            continue
        if field in (content := {key.lower(): value for key, value in content.items()}):
            return dict(content)
    return None


def description(text: object) -> str | None:
    """Prose about a video. None for nothing, a stand-in, a model's thoughts, an apology or an error."""
    words = (
        " ".join(_FENCE.sub("", _THOUGHTS.sub("", text)).strip().strip("\"'*`").split())
        if isinstance(text, str)
        else ""
    )
    usable = any(map(str.isalpha, words)) and not (_NOTHING.fullmatch(words) or _NO_DESCRIPTION.search(words))
    return words if usable and len(words) <= MAX_DESCRIPTION else None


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
