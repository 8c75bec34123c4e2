"""VITRA's user study: people rank several runs' predictions without knowing which is whose."""

import json
import os
import random
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

import jinja2

from handloom.errors import HandloomError
from handloom.evaluation.offline import Case, cases
from handloom.evaluation.videos import write_prediction
from handloom.files import Place, write_json
from handloom.lerobot.hand_tasks import hands_task
from handloom.pipeline.workspace import new_folder
from handloom.progress import Progress, silent
from handloom.serving.vla import HandPolicy

FORMAT_VERSION = 1
POINTS = (3, 2, 1)
KEY, PAGE = "key.json", "page/index.html"


@dataclass(frozen=True)
class Ranked:
    answers: int  # cases, over all people
    scores: dict[str, float]  # by run, the best first


def write_study(
    runs: Sequence[Place],
    data: Place,
    out: Place,
    *,
    count: int = 30,
    everything: bool = False,
    progress: Progress = silent,
) -> Path:
    """The page's folder can be handed out. The key lies beside it."""
    names = list(dict.fromkeys(map(str, runs)))
    if not 2 <= len(names) <= len(ascii_uppercase):
        raise HandloomError(f"A ranking needs 2 to {len(ascii_uppercase)} different runs.")
    with new_folder(Path(out), []) as (root, _):
        shown: list[Case] = []
        for name in names:
            policy = HandPolicy(name)
            if not shown:
                shown = list(cases(policy, data, count, everything=everything))
                orders = [random.SystemRandom().sample(names, len(names)) for _ in shown]
            for number, (case, order) in enumerate(zip(shown, orders, strict=True)):
                prediction = policy.predict(case.rgb, case.truth, seed=number, source=case.source)
                path = (root / PAGE).with_name(f"{number}{ascii_uppercase[order.index(name)]}.mp4")
                write_prediction(path, case.rgb, case.truth, prediction)
                os.utime(path, (1e9, 1e9))  # their times would tell which run wrote them
                progress("Predicting", names.index(name) * len(shown) + number + 1, len(names) * len(shown))
        if not shown:
            raise HandloomError(f"{data}: has no held-out window in which a hand acts. Add --all.")
        study, template = secrets.token_hex(8), Path(__file__).with_name("ranking.html").read_text("utf-8")
        page = jinja2.Template(template, autoescape=True).render(
            study=study,
            tasks=[hands_task(*case.truth.captions) for case in shown],
            letters=ascii_uppercase[: len(names)],
            places=("Best", "Second", "Third")[: len(names)],
        )
        (root / PAGE).write_text(page, "utf-8")
        write_json(root / KEY, {"format_version": FORMAT_VERSION, "study": study, "orders": orders})
    return Path(out).expanduser() / PAGE


def score_study(folder: Place, answers: Sequence[Place]) -> Ranked:
    """Each run's mean over the cases that were answered: 3, 2 and 1 for the first three places, else 0."""
    if not (key_file := Path(folder).expanduser() / KEY).exists():
        raise HandloomError(f"{folder}: has no {KEY}. Name the folder that `eval ranking` wrote.")
    key = json.loads(key_file.read_bytes())
    totals, count = dict.fromkeys(key["orders"][0], 0.0), 0
    for path in dict.fromkeys(Path(each).expanduser().resolve() for each in answers):
        try:
            given = json.loads(path.read_bytes())
            if given["study"] != key["study"]:
                raise ValueError("it answers another study")
            for order, letters in zip(key["orders"], given["ranks"], strict=True):
                if letters and len(set(letters)) != min(len(order), len(POINTS)):
                    raise ValueError("it ranks a case only in part")
                count += bool(letters)
                for letter, points in zip(letters, POINTS, strict=False):
                    totals[order[ascii_uppercase.index(letter)]] += points
        except (ValueError, LookupError, TypeError) as error:
            raise HandloomError(f"{path}: cannot be scored ({error}). Give a file that the page saved.") from error
    if not count:
        raise HandloomError("No case was ranked. Give the files that the page saved.")
    return Ranked(count, {name: totals[name] / count for name in sorted(totals, key=lambda name: -totals[name])})
