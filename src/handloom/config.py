"""TOML files and values that users write, and their mistakes in words."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from handloom.errors import HandloomError


class Strict(BaseModel):
    """A table of settings, in which an unknown key or a NaN is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise HandloomError(f"{path}: cannot be read ({cause}). Give a TOML file saved as UTF-8.") from error


AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)


def _sides(size: Any) -> int | tuple[int, int] | None:
    if size is None:
        return None
    words = map(str, size) if isinstance(size, list | tuple) else str(size).lower().removesuffix("p").split("x")
    sides = [int(word) if word.strip().isdecimal() else 0 for word in words]
    if len(sides) not in (1, 2) or any(side % 2 or not 32 <= side <= 4096 for side in sides):
        raise ValueError("it must be the short side (480) or WIDTHxHEIGHT (640x480), even and from 32 to 4096")
    return (sides[0], sides[1]) if len(sides) == 2 else sides[0]


PictureSize = Annotated[int | tuple[int, int] | None, BeforeValidator(_sides)]  # the short side, or width and height


def picture_size(size: Any) -> int | tuple[int, int] | None:
    try:
        return _sides(size)
    except ValueError as error:
        raise HandloomError(f"size is {size!r}, but {error}.") from None


def explained(error: ValidationError, file: Path | str | None, table: type[BaseModel]) -> HandloomError:
    """`table` is the one in which an unknown key would lie."""
    problem = min(error.errors(), key=lambda each: each["type"] == "missing")  # a misspelt key is missing too
    place = f"{file}: " * bool(file) + ".".join(map(str, problem["loc"]))
    place = place.removesuffix(": ")
    if problem["type"] == "json_invalid":
        return HandloomError(f"{place}: {problem['msg']}. Mend it.")
    if problem["type"] == "missing":
        return HandloomError(f"{place} is missing. Add it.")
    if problem["type"] != "extra_forbidden":
        finding = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        given = "" if isinstance(problem["input"], dict) else f" is {problem['input']!r}, but"
        return HandloomError(f"{place}{given or ':'} {finding}.".removeprefix(": "))
    known = list(table.model_fields)
    close = get_close_matches(str(problem["loc"][-1]).lower(), known, 1)
    remedy = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
    return HandloomError(f"{place} is not a setting. {remedy}")
