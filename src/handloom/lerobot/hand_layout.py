"""The columns of a dataset of human hands."""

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
