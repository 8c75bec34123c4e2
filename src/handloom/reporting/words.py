"""VITRA's measures of language: how many verbs, nouns and adjectives a dataset's captions use, and how often.

Taggers that learnt from prose take an instruction's first word for a noun. So a dictionary says what each word can be,
and its neighbours decide.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from handloom.lerobot.hand_tasks import captions_of
from handloom.lerobot.read import Reader
from handloom.pipeline.records import Records
from handloom.reporting.episodes import recorded_spans, task_spans

KINDS = {"VERB": "verbs", "NOUN": "nouns", "ADJ": "adjectives"}
_WORDS = """
a an the this that these those some any each every another other both all its his her their your my our one two three
four five six seven eight nine ten;
up down in out on off over under into onto from with without within of at by for through across along around away
towards toward between behind beside below above inside outside near next against about back apart together forward
forwards backward backwards upward upwards downward downwards aside again there here clockwise counterclockwise so it
them itself something everything not no until like beneath underneath past very more only just also;
and or then to while but before after ,;
is are was were be been being has have had does do i you he she we they who which
"""
_ARTICLES, _LINKS, _OPENERS, _SUBJECTS = (set(group.split()) for group in _WORDS.split(";"))
_CLOSED = _ARTICLES | _LINKS | _OPENERS | _SUBJECTS | {".", "as", "if", "when"}


@lru_cache(1 << 16)
def _lemmas(word: str) -> dict[str, str]:
    from lemminflect import getAllLemmas

    return {kind: lemmas[0] for kind, lemmas in getAllLemmas(word).items()}


@lru_cache(1 << 18)
def _tag(before: str, word: str, after: str) -> tuple[str, str] | None:
    can = _lemmas(word)
    ends_phrase, is_inflected = after in _CLOSED or after in ("left", "right"), can.get("VERB", word) != word
    if word in ("left", "right"):
        return None if ends_phrase else ("ADJ", word)
    if "VERB" in can:
        takes_object = after in _ARTICLES or after in ("it", "them", "something", "up", "down", "out", "off")
        if (
            (before == "." and not (is_inflected and "NOUN" in can and not word.endswith("ing") and not takes_object))
            or before in _SUBJECTS
            or before == "then"
            or (before in _OPENERS and (takes_object or "NOUN" not in can or (before != "to" and not ends_phrase)))
            or (before not in _ARTICLES and is_inflected and takes_object)
            or (before.endswith("ly") and _lemmas(before).keys() == {"ADV"})
        ):
            return "VERB", can["VERB"]
    if not can:
        return ("VERB" if before == "." and after in _CLOSED - {"."} else "NOUN"), word
    order = ("NOUN", "ADJ", "VERB") if ends_phrase else ("ADJ", "NOUN")
    if kind := next((each for each in order if each in can), None):
        return kind, can[kind]
    return ("ADJ", word) if "VERB" in can and is_inflected else ("NOUN", word) if "VERB" in can else None


def tagged(caption: str) -> Iterator[tuple[str, str]]:
    """The kind and dictionary form of each verb, noun and adjective."""
    for part in filter(None, captions_of(caption) or [caption]):
        words = [".", *re.findall(r"[^\W\d_]{2,}|\ba\b|[.,]", re.sub(r"[!?;:]", ".", part.casefold())), "."]
        for around in zip(words, words[1:], words[2:], strict=False):
            if around[1] not in _CLOSED and (found := _tag(*around)):
                yield found


def measure(captions: Mapping[str, int]) -> dict[str, Any]:
    """The h-index is the most words that are each used that often, and i100 counts those used 100 times or more."""
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}
    for caption, times in captions.items():
        for kind, lemma in tagged(caption or ""):
            counts[kind][lemma] += times
    result = {}
    for kind, own in counts.items():
        ranked = dict(own.most_common())
        uses = np.array([*ranked.values()], int)
        result[KINDS[kind]] = {
            "distinct": len(uses),
            "h_index": int((uses > np.arange(len(uses))).sum()),
            "i100": int((uses >= 100).sum()),
            "uses": ranked,
        }
    return result


def captions_in(reader: Reader) -> Counter[str]:
    """Once for each span, or else for each run of one task."""
    recorded, captions = recorded_spans(Records.of(reader)), Counter[str]()
    for block in reader.blocks(reader.entries):
        for entry, tasks in zip(block.entries, task_spans(block, reader.tasks), strict=True):
            captions.update(span[3] for span in recorded.get(entry.index) or tasks)
    return captions
