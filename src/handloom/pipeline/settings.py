"""The settings of a run: defaults, then a TOML file, then flags."""

import tomllib
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, StringConstraints, ValidationError, field_validator

from handloom.errors import HandloomError
from handloom.judges.loading import public_name
from handloom.language.settings import Captioning
from handloom.motion.settings import Tracking
from handloom.sources.videos import Source

PATHS = [name for name, field in Tracking.model_fields.items() if field.annotation == Path | None]


class InputSettings(Tracking):
    """What may differ from one input to the next."""

    task: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None


class Settings(InputSettings, Captioning):
    format: Literal["v2.1", "v3.0"] = "v2.1"
    fps: int | None = Field(None, ge=1, le=240)
    size: int | tuple[int, int] | None = None  # the short side, or width and height
    split_spans: bool = False
    preview: bool = False
    workers: int | None = Field(None, ge=1)
    inputs: dict[str, InputSettings] = Field(default_factory=dict)  # by glob; later ones win

    @field_validator("size", mode="before")
    @classmethod
    def _parse_size(cls, size: Any) -> Any:
        if size is None:
            return None
        words = map(str, size) if isinstance(size, list | tuple) else str(size).lower().removesuffix("p").split("x")
        sides = [int(word) if word.strip().isdecimal() else 0 for word in words]
        if len(sides) not in (1, 2) or any(side % 2 or not 32 <= side <= 4096 for side in sides):
            raise ValueError("it must be the short side (480) or WIDTHxHEIGHT (640x480), even and from 32 to 4096")
        return sides if len(sides) == 2 else sides[0]

    @classmethod
    def gather(cls, config: Path | str | None, flags: dict[str, Any]) -> Self:
        from_file = _read_toml(Path(config).expanduser()) if config else {}
        flags = {name: value for name, value in flags.items() if value is not None}
        try:
            settings = cls.model_validate(from_file | flags)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            place = place if problem["loc"][0] in flags else f"{config}: {place}"
            if problem["type"] != "extra_forbidden":
                finding = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
                raise HandloomError(f"{place} is {problem['input']!r}, but {finding}.") from None
            known = list((InputSettings if len(problem["loc"]) > 1 else cls).model_fields)
            close = get_close_matches(str(problem["loc"][-1]).lower(), known, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
            raise HandloomError(f"{place} is not a setting. {remedy}") from None
        for part in (settings, *settings.inputs.values()):
            for name in PATHS:
                if (path := getattr(part, name)) and not path.exists():
                    raise HandloomError(f"{name}: {path} does not exist. Check the path.")
        return settings

    def check_patterns(self, sources: list[Source]) -> None:
        for pattern in self.inputs:
            if not any(_matches(source, pattern) for source in sources):
                raise HandloomError(
                    f"inputs.{pattern!r} matches no input, such as {sources[0].name}. Correct or remove it."
                )

    def for_input(self, source: Source) -> InputSettings:
        values = self.model_dump(include=set(InputSettings.model_fields))
        for pattern, overrides in self.inputs.items():
            if _matches(source, pattern):
                values |= overrides.model_dump(exclude_unset=True)
        return InputSettings(**values)

    def public(self) -> dict[str, Any]:
        """Without what a shared dataset must not show: paths and a server's address."""

        def cleaned(values: dict[str, Any]) -> dict[str, Any]:
            for name in values.keys() & {*PATHS, "vlm", "vlm_model", "objects", "depth_model"}:
                if text := values[name]:
                    values[name] = "a server" if urlsplit(text).netloc else public_name(text)
            return values

        inputs = {
            Path(key).name: cleaned(part.model_dump(mode="json", exclude_unset=True))
            for key, part in self.inputs.items()
        }
        return cleaned(self.model_dump(mode="json", exclude={"workers", "vlm_key_env"})) | {"inputs": inputs}


def _matches(source: Source, pattern: str) -> bool:
    path = PurePosixPath(source.path.as_posix().casefold())
    return bool(pattern.strip("./")) and any(part.match(pattern.casefold()) for part in (path, *path.parents))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise HandloomError(f"{path}: cannot be read ({cause}). Give a TOML file saved as UTF-8.") from error
    inputs = values.get("inputs")
    for table in (values, *(inputs.values() if isinstance(inputs, dict) else ())):
        for name in PATHS:
            if isinstance(table, dict) and isinstance(table.get(name), str):
                table[name] = path.parent / Path(table[name]).expanduser()
    return values
