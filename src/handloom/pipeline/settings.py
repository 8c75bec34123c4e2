"""The settings of a run: defaults, then a TOML file, then flags."""

import math
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, StringConstraints, ValidationError, field_validator

from handloom.config import AnyCase, PictureSize, explained, read_toml
from handloom.errors import HandloomError
from handloom.judges.loading import public_name
from handloom.language.settings import Captioning
from handloom.motion.settings import Tracking
from handloom.pipeline.executor import STALL_S
from handloom.quality.limits import Limits
from handloom.sources.mapping import Arm, ArmMapping, Model, Values
from handloom.sources.videos import Source

Recipe = Literal["hands", "ego", "general", "umi", "robot"]


class Shard(NamedTuple):
    number: int
    total: int

    def of(self, sources: list[Source]) -> list[Source]:
        """In turns, so that inputs that are added at the end move no others."""
        if len(sources) < self.total:
            raise HandloomError(f"--shard: {self.total} shards are too many for {len(sources)} inputs. Use fewer.")
        return sources[self.number :: self.total]


class InputSettings(Tracking):
    """What may differ from one input to the next."""

    task: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    mapping: Path | None = None
    urdf: Path | None = None
    tool: str | None = None
    source_fps: float | None = Field(None, gt=0, le=1000)
    pose_delay_s: float = Field(0, ge=-2, le=2)  # by how much the poses lag the pictures

    @property
    def arms(self) -> ArmMapping:
        return _read_mapping(self.mapping, self.mapping.stat().st_mtime_ns) if self.mapping else ArmMapping()

    @property
    def model(self) -> Model | None:
        return Model(file=self.urdf, tool=self.tool) if self.urdf else None


class Settings(InputSettings, Captioning):
    recipe: Recipe | None = None
    limits: dict[str, Annotated[float, Field(allow_inf_nan=True)]] = Field(default_factory=dict)
    exclude: Path | None = None
    sample: int | None = Field(None, ge=1)
    language_columns: bool | None = None  # default: in v3.0, for all recipes but hands
    videos: Path | None = None  # for annotations that come without them
    format: Literal["v2.1", "v3.0"] = "v2.1"
    fps: int | None = Field(None, ge=1, le=240)
    size: PictureSize = None
    split_spans: bool = False
    preview: bool = False
    workers: int | None = Field(None, ge=0)
    executor: Annotated[Literal["local", "ray"], AnyCase] = "local"
    stall_s: float = Field(STALL_S, gt=0)
    shard: Shard | None = None
    inputs: dict[str, InputSettings] = Field(default_factory=dict)  # by glob; later ones win

    @field_validator("shard", mode="before")
    @classmethod
    def _parse_shard(cls, shard: Any) -> Any:
        found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(shard))
        if not found or not int(found[2]) or int(found[1]) > int(found[2]):
            raise ValueError("it must be I/N, such as 0/8, where I is at most N")
        return Shard(int(found[1]) % int(found[2]), int(found[2]))  # arrays count from 0 or from 1

    @classmethod
    def gather(cls, config: Path | str | None, flags: dict[str, Any]) -> Self:
        from_file = _read_toml(Path(config).expanduser()) if config else {}
        flags = {name: value for name, value in flags.items() if value is not None}
        if isinstance(from_file.get("limits"), dict) and "limits" in flags:
            flags["limits"] = from_file["limits"] | flags["limits"]
        try:
            settings = cls.model_validate(from_file | flags)
        except ValidationError as error:
            first, *deeper = error.errors()[0]["loc"]
            raise explained(error, None if first in flags else config, InputSettings if deeper else cls) from None
        Limits.given(settings.limits)
        for part in (settings, *settings.inputs.values()):
            for name in PATHS:
                if (path := getattr(part, name, None)) and not path.exists():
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
            for name in values.keys() & {*PATHS, "vlm", "vlm_model", "objects", "review", "depth_model"}:
                if text := values[name]:
                    values[name] = "a server" if urlsplit(text).netloc else public_name(text)
            return values

        inputs = {
            Path(key).name: cleaned(part.model_dump(mode="json", exclude_unset=True))
            for key, part in self.inputs.items()
        }
        limits = {name: value if math.isfinite(value) else "inf" for name, value in self.limits.items()}  # as JSON
        values = cleaned(self.model_dump(mode="json", exclude={"workers", "executor", "stall_s", "vlm_key_env"}))
        return values | {"inputs": inputs, "limits": limits}


PATHS = [name for name, field in Settings.model_fields.items() if field.annotation == Path | None]


@cache
def _read_mapping(path: Path, _version: int) -> ArmMapping:
    values = _read_toml(path)
    for arm in values.values():
        if isinstance(model := isinstance(arm, dict) and arm.get("model"), dict) and isinstance(model.get("file"), str):
            model["file"] = path.parent / Path(model["file"]).expanduser()
            if not model["file"].is_file():
                raise HandloomError(f"{path}: the model {model['file']} does not exist. Check the path.")
    try:
        return ArmMapping.model_validate(values)
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        table = (ArmMapping, Arm, Model if "model" in place else Values)[min(len(place), 3) - 1]
        raise explained(error, path, table) from None


def _matches(source: Source, pattern: str) -> bool:
    path = PurePosixPath(source.path.as_posix().casefold())
    return bool(pattern.strip("./")) and any(part.match(pattern.casefold()) for part in (path, *path.parents))


def _read_toml(path: Path) -> dict[str, Any]:
    values = read_toml(path)
    inputs = values.get("inputs")
    for table in (values, *(inputs.values() if isinstance(inputs, dict) else ())):
        for name in PATHS:
            if isinstance(table, dict) and isinstance(table.get(name), str):
                table[name] = path.parent / Path(table[name]).expanduser()
    return values
