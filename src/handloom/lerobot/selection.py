"""Episodes, cameras and columns, as users name them."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from handloom.errors import BadInput, HandloomError
from handloom.lerobot.findings import ranges
from handloom.lerobot.layout import short_name

Numbers = int | str | Iterable[int | str] | None


def numbers(given: Numbers, known: Collection[int], flag: str) -> set[int]:
    """From `3`, `"0-4,7"`, `"[0, 1]"` or a list of such."""
    text = " ".join(map(str, [given] if isinstance(given, int | str) else given or ()))
    chosen: set[int] = set()
    for word in re.sub(r"\s*(-|\u2013|\.\.)\s*", "-", re.sub(r"[\[\](),;]", " ", text)).split():
        found = re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", word)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise HandloomError(f"{flag}: {word!r} is no episode number or range. Write them as in 0-4,7.")
        first, last = int(found[1]), int(found[2] or found[1])
        if unknown := [end for end in (first, last) if end not in known]:
            raise HandloomError(f"{flag}: there is no episode {unknown[0]}. There are {ranges(sorted(known))}.")
        chosen.update(number for number in ([first] if first == last else known) if first <= number <= last)
    if not chosen and flag == "--episodes":
        raise HandloomError("--episodes names no episode. Write them as in 0-4,7.")
    return chosen


def key_of(name: str, known: Collection[str], flag: str) -> str:
    """A camera or column by its whole key, or by its last part in any letter case."""
    fitting = [key for key in known if name.strip().casefold() in (key.casefold(), short_name(key).casefold())]
    if name in known or len(fitting) == 1:
        return name if name in known else fitting[0]
    raise HandloomError(f"{flag}: there is no {name!r}. There are: {', '.join(known) or 'none'}.")


def column_of(selector: str) -> str:
    return selector.partition("[")[0].strip()


def select(
    selector: str, columns: Mapping[str, np.ndarray], names: Mapping[str, list[str]]
) -> tuple[np.ndarray, list[str]]:
    """`COLUMN`, or `COLUMN[...]` with numbers, half-open ranges and names. Gives the values and their names."""
    column, inside = column_of(selector), selector.partition("[")[2].strip().removesuffix("]")
    if column not in columns:
        raise BadInput("mapping", f"has no {column}, which the mapping names. It has: {', '.join(columns)}.")
    width, own = columns[column].shape[1], names.get(column, [])
    places: list[int] = [] if inside.strip() else list(range(width))
    for word in filter(None, (word.strip().strip("'\"") for word in inside.split(","))):
        if found := re.fullmatch(r"(\d*)\s*(:?)\s*(\d*)", word):
            start = int(found[1] or 0)
            stop = int(found[3] or width) if found[2] else start + 1
            if not start < stop <= width:
                raise BadInput("wrong_dimension", f"has {width} values in {column}, but {selector} is asked for.")
            places += range(start, stop)
        elif named := [place for place, name in enumerate(own) if name == word or name.startswith(f"{word}.")]:
            places += named
        else:
            raise BadInput("mapping", f"has no value {word} in {column}. It has: {', '.join(own) or 'no names'}.")
    return columns[column][:, places].astype(float), [own[place] for place in places] if own else []
