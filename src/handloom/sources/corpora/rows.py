"""Streams the rows of a table as spreadsheets and scripts save it."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import ijson

from handloom.errors import HandloomError

Row = dict[str, Any]
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
MAX_TITLE_LINES = 20
MAX_LINE_CHARACTERS = 1 << 20
_CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s*s?", re.IGNORECASE)


def plain(name: str) -> str:
    """A column's name, however it was typed."""
    return re.sub(r"[\W_]+", "", name.casefold())


def open_text(path: Path) -> IO[str]:
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), newline="")


def lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        number = 0
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise HandloomError(f"{path}: line {number} is past the limit of 1 MB. Is it a table?")
                yield line
        except UnicodeError as error:
            raise HandloomError(f"{path}: is not UTF-8 (after line {number}). Save it with that encoding.") from error


def _csv(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[tuple[int, Row]]:
    remaining = lines(path)
    first = list(islice(remaining, MAX_TITLE_LINES))
    for place, line in enumerate(first):
        headers = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t|"}
        if marks := [mark for mark, cells in headers.items() if is_header([plain(cell) for cell in cells])]:
            skipped, mark = place, max(marks, key=lambda mark: len(headers[mark]))
            break
    else:
        raise LookupError(next((line.strip()[:200] for line in first if line.strip()), ""))
    names = [cell.strip() for cell in headers[mark]]
    repeated = [name for name in names if name and [plain(each) for each in names].count(plain(name)) > 1]
    if repeated:
        raise HandloomError(f"{path}: has two columns named {repeated[0]}. Rename one.")
    reader = csv.reader(chain(first[skipped + 1 :], remaining), delimiter=mark, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            number, cells = skipped + 1 + reader.line_num, [cell.strip() for cell in cells]
            if any(cells[len(names) :]):
                remedy = f"Put quotes around text that holds {mark!r}."
                raise HandloomError(f"{path}: line {number} has {len(cells)} cells for {len(names)} columns. {remedy}")
            if any(cells) and cells != names:
                yield number, {name: cell for name, cell in zip(names, cells, strict=False) if name}
    except csv.Error as error:
        raise HandloomError(f"{path}: line {skipped + 1 + reader.line_num}: {error}. Check its quotes.") from error


def json_items(path: Path, prefix: str, *, pairs: bool = False) -> Iterator[Any]:
    """Of a JSON file of any size, in flat memory."""
    with open_text(path) as file:
        try:
            yield from (ijson.kvitems if pairs else ijson.items)(_Utf8(file), prefix, use_float=True)
        except (ijson.JSONError, UnicodeError) as error:
            raise HandloomError(
                f"{path}: is no JSON ({str(error).splitlines()[0]}). Mend or fetch it again."
            ) from error


class _Utf8:
    def __init__(self, file: IO[str]) -> None:
        self.read = lambda size=-1: file.read(size).encode()


def _json(path: Path) -> Iterator[tuple[int, Any]]:
    with open_text(path) as file:
        is_list = file.read(1000).lstrip().startswith("[")
    if is_list:
        yield from enumerate(json_items(path, "item"), 1)
        return
    for number, line in enumerate(lines(path), 1):
        try:
            yield from [(number, json.loads(line))] if line.strip() else []
        except ValueError as error:
            raise HandloomError(f"{path}: line {number} is no JSON ({error}). Write one object a line.") from error


def rows(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[tuple[int, Row]]:
    """Each with its line's number. `is_header` gets plain names. Raises `LookupError` where no header fits."""
    if path.suffix.lower() not in JSON_SUFFIXES:
        yield from _csv(path, is_header)
        return
    for count, (number, row) in enumerate(_json(path)):
        if not isinstance(row, dict) or not (count or is_header([plain(name) for name in row])):
            raise LookupError(", ".join(row) if isinstance(row, dict) else str(row)[:200])
        yield number, row


def seconds(value: Any) -> float | None:
    """From 12.5, 12,5 or 0:00:12.500. None for an empty cell."""
    if value is None or not (text := str(value).strip()):
        return None
    if not (found := _CLOCK.fullmatch(text)):
        raise ValueError(f"{value!r} is no time")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{value!r} may be {text.replace(',', '.')} or {text.replace(',', '')} seconds")
    return 3600 * int(found[1] or 0) + 60 * int(found[2] or 0) + float(found[3].replace(",", ".") + (found[4] or ""))
