"""A robot's dexterous hand: which human joint each of its own is nearest to, and where a dataset keeps them."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float
from pydantic import Field, ValidationError, field_validator, model_validator

from handloom.config import Strict, explained, read_toml
from handloom.errors import HandloomError
from handloom.geometry.hand_actions import FINGER_VALUES
from handloom.geometry.poses import from_xyz_wxyz
from handloom.geometry.rotations import FORMATS, width_of
from handloom.lerobot.hand_layout import FINGER_AXES

_XHAND = "thumb_1_z -thumb_1_y -thumb_2_y index_1_y index_1_z index_3_z middle_1_z middle_3_z ring_1_z ring_3_z"
JOINTS_OF = {"xhand": (*_XHAND.split(), "little_1_z", "little_3_z")}
Pose = tuple[float, float, float, float, float, float, float]  # xyz, wxyz
NO_OFFSET: Pose = (0, 0, 0, 1, 0, 0, 0)


class Side(Strict):
    """Selectors, such as `observation.state[0:3]`. Lengths are metres, and the tool's angles radians."""

    position: str
    rotation: str
    rotation_format: str = "wxyz"
    joints: str
    commands: str
    wrist: Pose = NO_OFFSET  # a human wrist's frame, in the tool's

    @field_validator("rotation_format")
    @classmethod
    def _known(cls, text: str) -> str:
        if not width_of(text):
            raise ValueError(f"it should be one of {FORMATS}")
        return text


def _as_curated(side: str, first: int) -> Side:
    """Where `curate` puts VITRA-TeleData."""
    return Side(
        position=f"observation.state[{first}:{first + 3}]",
        rotation=f"observation.state[{first + 3}:{first + 7}]",
        joints=f"source.state.{side}_hand_joint",
        commands=f"source.action.{side}_hand_joint",
    )


class HandMap(Strict):
    joints: tuple[str, ...] = Field(min_length=1)  # in the robot's order: a human one, "-" before it, or ""
    left: Side | None = None
    right: Side | None = None
    camera_pose: Pose | str = NO_OFFSET  # in the frame of the tools' poses; or a selector, for one that moves
    fov: float | None = Field(default=None, ge=15, le=170)  # degrees, where the dataset has no camera.intrinsics

    @field_validator("joints", mode="before")
    @classmethod
    def _human(cls, given: Any) -> Any:
        joints = JOINTS_OF.get(given.lower(), [given]) if isinstance(given, str) else given
        if not isinstance(joints, list | tuple):
            return joints
        joints = [str(each).strip().lower() for each in joints]
        used = [each.removeprefix("-") for each in joints if each]
        if odd := [each for each in used if each not in FINGER_AXES or used.count(each) > 1]:
            raise ValueError(f'{odd[0]!r} should be a joint such as index_1_z, each once, or the list be "xhand"')
        return joints

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not (self.left or self.right):
            raise ValueError("it needs a table [left] or [right]")
        poses = [self.camera_pose, *(side.wrist for side in self.sides if side)]
        if any(not isinstance(pose, str) and abs(np.linalg.norm(pose[3:]) - 1) > 0.01 for pose in poses):
            raise ValueError("a pose should be x, y, z and a unit quaternion w, x, y, z")
        return self

    @classmethod
    def open(cls, name: str) -> Self:
        """A file, or a built-in hand as `curate` imports its data."""
        if name.lower() in JOINTS_OF:
            return cls(joints=JOINTS_OF[name.lower()], left=_as_curated("left", 0), right=_as_curated("right", 8))
        if not (path := Path(name).expanduser()).exists():
            raise HandloomError(f"--hand is {name!r}, but it should be {', '.join(JOINTS_OF)} or a TOML file.")
        try:
            return cls.model_validate(read_toml(path))
        except ValidationError as error:
            raise explained(error, path, Side if len(error.errors()[0]["loc"]) > 1 else cls) from None

    @property
    def sides(self) -> tuple[Side | None, Side | None]:
        return self.left, self.right

    @cached_property
    def _human_from_robot(self) -> np.ndarray:
        matrix = np.zeros((len(self.joints), FINGER_VALUES))
        for number, name in enumerate(self.joints):
            if name:
                matrix[number, FINGER_AXES.index(name.removeprefix("-"))] = -1 if name[0] == "-" else 1
        return matrix

    @property
    def known(self) -> Bool[np.ndarray, " 45"]:
        return np.abs(self._human_from_robot).sum(0) > 0

    @property
    def tool_from_wrist(self) -> Float[np.ndarray, "2 4 4"]:
        return from_xyz_wxyz(np.array([side.wrist if side else NO_OFFSET for side in self.sides], float))

    def to_human(self, joints: Float[np.ndarray, "*batch joint"]) -> Float[np.ndarray, "*batch 45"]:
        return joints @ self._human_from_robot

    def to_robot(
        self, fingers: Float[np.ndarray, "*batch 45"], now: Float[np.ndarray, "... joint"]
    ) -> Float[np.ndarray, "*batch joint"]:
        """A joint without a human one stays as it is `now`."""
        return np.where(self._human_from_robot.any(1), fingers @ self._human_from_robot.T, now)
