"""`eval trials`: a table of a real robot's trials, as people keep it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

from handloom.errors import HandloomError
from handloom.evaluation.success import Outcome, Score, scores
from handloom.sources.corpora.rows import SPREADSHEETS, plain, rows

_STEP = re.compile(r"subtask\d.*")
_MARKS = dict.fromkeys(("1", "true", "yes", "y", "success", "pass"), 1) | dict.fromkeys(
    ("0", "false", "no", "n", "failure", "fail"), 0
)
_COLUMNS = "a column task, and either done and subtasks, or subtask 1, subtask 2 and so on, or success"


def _is_header(names: list[str]) -> bool:
    return "task" in names and (
        {"done", "subtasks"} <= set(names) or "success" in names or any(map(_STEP.fullmatch, names))
    )


def _whole(cell: str) -> str:
    """Spreadsheets write 3 as 3.0, 3,00 or 3e+00."""
    return re.sub(r"(?<=\d)([.,]0+)?(e\+?0+)?$", "", cell.casefold())


def _counts(cells: dict[str, str], place: str) -> tuple[int, int]:
    if "done" in cells and "subtasks" in cells:
        done, subtasks = (_whole(cells[name]) for name in ("done", "subtasks"))
        if not (
            re.fullmatch(r"\d{1,4}", done) and re.fullmatch(r"\d{1,4}", subtasks) and int(done) <= int(subtasks) > 0
        ):
            raise HandloomError(
                f"{place}: done is {done!r} of {subtasks!r} subtasks. Give two whole numbers, as 2 of 4."
            )
        return int(done), int(subtasks)
    marks = {name: _whole(cells[name]) for name in [*filter(_STEP.fullmatch, cells)] or ["success"] if cells.get(name)}
    for name in (name for name, mark in marks.items() if mark not in _MARKS):
        raise HandloomError(f"{place}: {name} is {cells[name]!r}. Write 1 or 0, or yes or no.")
    if not marks:
        raise HandloomError(f"{place}: has no result. Fill it in, or remove the line.")
    return sum(_MARKS[mark] for mark in marks.values()), len(marks)


def _outcomes(path: Path, by: Sequence[str]) -> Iterator[Outcome]:
    spellings: dict[tuple[str, str], str] = {}
    lengths: dict[str, tuple[int, int]] = {}
    for number, row in rows(path, _is_header):
        cells, place = (
            {plain(name): "" if cell is None else str(cell) for name, cell in row.items()},
            f"{path}: line {number}",
        )
        labels = {}
        for name in ("task", *by):
            if not (text := " ".join(normalize("NFKC", cells.get(plain(name), "")).split())):
                raise HandloomError(f"{place}: has no {name}. It has {', '.join(name for name in row if row[name])}.")
            labels[name] = spellings.setdefault((name, re.sub(r"[\s_]+", " ", text.casefold().rstrip("."))), text)
        done, subtasks = _counts(cells, place)
        if (first := lengths.setdefault(labels["task"], (subtasks, number)))[0] != subtasks:
            raise HandloomError(
                f"{place}: {labels['task']} has {subtasks} subtasks, but {first[0]} on line {first[1]}. "
                "Write 0 for a subtask that was not reached."
            )
        yield Outcome(labels["task"], done, subtasks, labels)


def score_trials(table: str | os.PathLike[str], by: Sequence[str] = ()) -> list[Score]:
    if (path := Path(table).expanduser()).suffix.lower() in SPREADSHEETS:
        raise HandloomError(f"{path}: is a spreadsheet. Save it as CSV.")
    if not path.is_file():
        raise HandloomError(f"{path}: is no file. Give a CSV with {_COLUMNS}.")
    names = [name for each in by for name in map(str.strip, each.split(",")) if plain(name) not in ("", "task")]
    try:
        found = scores(_outcomes(path, names), names)
    except LookupError as error:
        raise HandloomError(f"{path}: starts with {str(error)!r}. It needs {_COLUMNS}.") from None
    if not found:
        raise HandloomError(f"{path}: lists no trial. Add a line for each.")
    return found
