"""Episodes, cameras and columns, as users name them."""

import re
from collections.abc import Collection, Iterable

from handloom.errors import HandloomError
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
