"""Where a source keeps each arm's values, and in what units. Importers and users say it in the same terms."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from handloom.config import Strict
from handloom.geometry.arms import SIDES
from handloom.geometry.rotations import FORMATS, width_of

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
RADIANS = {"rad": 1.0, "deg": math.pi / 180, "ticks": math.pi / 2048}
ROLES = ("state", "action")
SELECTORS = ("position", "rotation", "gripper", "joints")
_SPELLINGS = {"meter": "m", "metre": "m", "millimeter": "mm", "millimetre": "mm", "radian": "rad", "degree": "deg"}
_SPELLINGS |= {"tick": "ticks", "rotvec": "axis_angle", "axis-angle": "axis_angle", "rpy": "euler_xyz"}


class Table(Strict):
    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, values: Any) -> Any:
        return (
            {key.lower().replace("-", "_"): each for key, each in values.items()}
            if isinstance(values, dict)
            else values
        )


class Values(Table):
    """One arm's state, or its command. The first four are selectors, such as `observation.state[0:3]`."""

    position: str | None = None
    rotation: str | None = None
    gripper: str | None = None
    joints: str | None = None
    rotation_format: str | None = None
    length_unit: Literal["m", "cm", "mm"] = "m"
    angle_unit: Literal["rad", "deg", "ticks"] = "rad"
    gripper_closed: float = 0
    gripper_open: float = 1
    joint_zeros: tuple[float, ...] = ()  # as stored, where the model's joints are at zero
    joint_signs: tuple[Literal[-1, 1], ...] = ()

    @field_validator("rotation_format", "length_unit", "angle_unit", mode="before")
    @classmethod
    def _spelling(cls, text: Any) -> Any:
        if not isinstance(text, str) or text.startswith("euler_"):  # there the case has a meaning
            return text
        return _SPELLINGS.get(text.strip().lower().removesuffix("s"), text.strip().lower())

    @field_validator("rotation_format")
    @classmethod
    def _known_format(cls, text: str | None) -> str | None:
        if text is not None and not width_of(text):
            raise ValueError(f"it should be one of {FORMATS}")
        return text

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.position is None) != (self.rotation is None) or (self.rotation and not self.rotation_format):
            raise ValueError("position, rotation and rotation_format go together")
        if self.gripper_closed == self.gripper_open:
            raise ValueError("gripper_closed and gripper_open should differ")
        return self

    @property
    def selectors(self) -> dict[str, str]:
        return {name: text for name in SELECTORS if (text := getattr(self, name))}


class Model(Table):
    """A robot arm, for poses from joints, and to see whether it could follow a path."""

    file: Path  # URDF or MJCF
    tool: str | None = None  # the link or site whose pose counts
    joints: tuple[str, ...] = ()  # in the order of the values
    base: tuple[float, float, float, float, float, float, float] = (0, 0, 0, 1, 0, 0, 0)  # in the data's frame


class Arm(Table):
    state: Values = Values()
    action: Values = Values()
    model: Model | None = None


class ArmMapping(Table):
    left: Arm = Arm()
    right: Arm = Arm()
    cameras: dict[str, str] = Field(default_factory=dict)  # the source's camera or topic, by new name
    valid: tuple[str, ...] = ()  # selectors of flags that hold for both arms

    @field_validator("cameras")
    @classmethod
    def _plain_names(cls, cameras: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"\w[\w.-]*", name) for name in cameras):
            raise ValueError("each key should be a plain name, such as head")
        return cameras

    def parts(self) -> Iterator[tuple[str, str, Values]]:
        """Side, role and values, for all that select something."""
        for side in SIDES:
            yield from ((side, role, each) for role in ROLES if (each := getattr(getattr(self, side), role)).selectors)

    @property
    def selects(self) -> bool:
        return any(self.parts())

    def over(self, own: "ArmMapping") -> "ArmMapping":
        """A user's mapping that selects values stands alone. One that only sets units or a model adds to `own`."""
        if self.selects:
            return self
        values = own.model_dump(exclude_unset=True)
        for key, given in self.model_dump(exclude_unset=True).items():
            if key in SIDES:
                values[key] = values.get(key, {}) | {
                    n: values.get(key, {}).get(n, {}) | each for n, each in given.items()
                }
            else:
                values[key] = given
        return ArmMapping(**values)

    def as_toml(self, to_check: Mapping[str, str]) -> str:
        """`to_check` holds a comment for some keys."""
        tables = {
            f"{side}.{role}": each.model_dump(exclude_unset=True, exclude_none=True)
            for side, role, each in self.parts()
        }
        return "\n\n".join(
            f"[{name}]\n"
            + "\n".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}" + (f"  # {to_check[key]}" if key in to_check else "")
                for key, value in table.items()
            )
            for name, table in (tables | {"cameras": self.cameras}).items()
            if table
        )
