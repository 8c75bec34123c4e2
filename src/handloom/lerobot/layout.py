"""handloom's columns, and what they are called on disk."""

from dataclasses import dataclass
from typing import Any

from handloom.geometry.hand import FINGERS, JOINT_NAMES, SIDES, VITRA_FINGERS
from handloom.video.write import CODEC, PIXEL_FORMAT

STATE, ACTION = "observation.state", "action"
VALID_STATE, VALID_ACTION, VALID_CAMERA = "valid.state", "valid.action", "valid.camera"
CAMERA_POSE, INTRINSICS = "camera.pose", "camera.intrinsics"
JOINTS, FINGER_ANGLES = "hands.joints", "hands.finger_angles"
VIDEO_PREFIX = "observation.images."

POSE_NAMES = ("x", "y", "z", "qw", "qx", "qy", "qz")
ARM_SIZE = 8  # xyz, wxyz, gripper; the left arm comes first
ARM_PARTS = {"position": (0, 3), "rotation": (3, 7), "gripper": (7, 8)}
# A mask with n values splits its column into n equal parts.
MASKS = {
    STATE: VALID_STATE,
    ACTION: VALID_ACTION,
    JOINTS: VALID_STATE,
    FINGER_ANGLES: VALID_STATE,
    CAMERA_POSE: VALID_CAMERA,
}

Features = dict[str, dict[str, Any]]


def _vector(names: list[str], dtype: str = "float32") -> dict[str, Any]:
    return {"dtype": dtype, "shape": [len(names)], "names": names}


_ARMS = [f"{side}_{name}" for side in SIDES for name in (*POSE_NAMES, "gripper")]
_BENDING = [f"{FINGERS[finger]}_{joint}" for finger in VITRA_FINGERS for joint in (1, 2, 3)]
HAND_FEATURES: Features = {
    STATE: _vector(_ARMS),
    ACTION: _vector(_ARMS),
    VALID_STATE: _vector(list(SIDES), "bool"),
    VALID_ACTION: _vector(list(SIDES), "bool"),
    VALID_CAMERA: _vector(["camera"], "bool"),
    CAMERA_POSE: _vector(list(POSE_NAMES)),
    INTRINSICS: _vector(["fx", "fy", "cx", "cy"]),
    JOINTS: _vector([f"{side}_{joint}_{axis}" for side in SIDES for joint in JOINT_NAMES for axis in "xyz"]),
    FINGER_ANGLES: _vector([f"{side}_{joint}_r{axis}" for side in SIDES for joint in _BENDING for axis in "xyz"]),
}
INDEX_FEATURES: Features = {
    name: {"dtype": "float32" if name == "timestamp" else "int64", "shape": [1], "names": None}
    for name in ("timestamp", "frame_index", "episode_index", "index", "task_index")
}


@dataclass(frozen=True)
class Format:
    data_path: str
    video_path: str


FORMATS = {
    "v2.1": Format(
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3.0": Format(
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}
CHUNK_SIZE = 1000


def video_feature(size: tuple[int, int], fps: int) -> dict[str, Any]:
    width, height = size
    info = {"height": height, "width": width, "codec": CODEC, "pix_fmt": PIXEL_FORMAT, "fps": fps, "channels": 3}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": {f"video.{key}": value for key, value in (info | {"is_depth_map": False}).items()}
        | {"has_audio": False},
    }


def video_keys(features: Features) -> list[str]:
    return [key for key, feature in features.items() if feature["dtype"] == "video"]


def modality(features: Features) -> dict[str, Any]:
    """GR00T's `modality.json`."""
    groups: dict[str, dict[str, Any]] = {}
    for arm, side in enumerate(SIDES):
        for part, (start, end) in ARM_PARTS.items():
            groups[f"{side}_{part}"] = {"start": arm * ARM_SIZE + start, "end": arm * ARM_SIZE + end}
        groups[f"{side}_rotation"]["rotation_type"] = "quaternion"
    return {
        "state": groups,
        "action": groups,
        "video": {key.removeprefix(VIDEO_PREFIX): {"original_key": key} for key in video_keys(features)},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }
