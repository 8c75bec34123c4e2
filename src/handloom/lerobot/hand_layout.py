"""The columns of a dataset of human hands."""

import re

from handloom.geometry.arms import SIDES
from handloom.geometry.hand import FINGERS, JOINT_NAMES, VITRA_FINGERS
from handloom.lerobot import layout
from handloom.lerobot.layout import Features, vector

_BENDING = [f"{FINGERS[finger]}_{joint}" for finger in VITRA_FINGERS for joint in (1, 2, 3)]
FINGER_AXES = [f"{joint}_{axis}" for joint in _BENDING for axis in "xyz"]
HAND_FEATURES: Features = layout.ARM_FEATURES | {
    layout.VALID_CAMERA: vector(["camera"], "bool"),
    layout.CAMERA_POSE: vector(layout.POSE_NAMES),
    layout.INTRINSICS: vector(["fx", "fy", "cx", "cy"]),
    layout.JOINTS: vector([f"{side}_{joint}_{axis}" for side in SIDES for joint in JOINT_NAMES for axis in "xyz"]),
    layout.FINGER_ANGLES: vector([f"{side}_{joint}_r{axis}" for side in SIDES for joint in _BENDING for axis in "xyz"]),
}


def hands_task(left: str | None, right: str | None) -> str:
    """As VITRA prompts it."""
    return f"Left hand: {left or 'None.'} Right hand: {right or 'None.'}"


def captions_of(task: str) -> tuple[str | None, str | None] | None:
    """Undoes `hands_task`. None for any other text."""
    if not (found := re.fullmatch(r"Left hand: (.*?) Right hand: (.*)", task, re.DOTALL)):
        return None
    left, right = (None if each == "None." else each for each in found.groups())
    return left, right
