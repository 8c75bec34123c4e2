"""handloom's columns, and what they are called on disk."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from handloom.geometry.arms import SIDES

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

NUMBER_TYPES = {"bool", *(f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64))} - {
    "float8"
}

Feature = dict[str, Any]
Features = dict[str, Feature]


def vector(names: Sequence[str], dtype: str = "float32") -> Feature:
    return {"dtype": dtype, "shape": [len(names)], "names": list(names)}


ARM_NAMES = [f"{side}_{name}" for side in SIDES for name in (*POSE_NAMES, "gripper")]
ARM_FEATURES: Features = {
    STATE: vector(ARM_NAMES),
    ACTION: vector(ARM_NAMES),
    VALID_STATE: vector(SIDES, "bool"),
    VALID_ACTION: vector(SIDES, "bool"),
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
RUN_FILE = "meta/handloom/run.json"
FORMAT_FILES = {f"meta/{name}.json" for name in ("info", "stats", "stats_by_source", "modality")}
FORMAT_FILES |= {f"meta/{name}.jsonl" for name in ("tasks", "episodes", "episodes_stats")} | {"meta/tasks.parquet"}


def video_feature(size: tuple[int, int], fps: float, codec: str = "h264", pixel_format: str = "yuv420p") -> Feature:
    width, height = size
    info = {"height": height, "width": width, "codec": codec, "pix_fmt": pixel_format, "fps": fps, "channels": 3}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": {f"video.{key}": value for key, value in (info | {"is_depth_map": False}).items()}
        | {"has_audio": False},
    }


def video_keys(features: Features) -> list[str]:
    return [key for key, feature in features.items() if feature["dtype"] == "video"]


def camera_keys(features: Features) -> list[str]:
    return [key for key, feature in features.items() if feature["dtype"] in ("video", "image")]


def short_name(camera_key: str) -> str:
    return re.sub(r"^(observation\.)?(images?|videos?)\.", "", camera_key)


def is_numeric(feature: Feature) -> bool:
    return feature["dtype"] in NUMBER_TYPES and -1 not in feature["shape"]


def element_names(feature: Feature) -> list[str] | None:
    """People write a list, a nested list or a dict. Anything but one name for each value counts as none."""
    names = feature.get("names")
    if isinstance(names, dict):
        by_position = all(isinstance(place, int) for place in names.values())
        names = sorted(names, key=names.__getitem__) if by_position else list(names.values())
    if not isinstance(names, list):
        return None
    flat = [str(name) for part in names for name in (part if isinstance(part, list) else [part])]
    return flat if [len(flat)] == feature["shape"] else None


def is_depth(camera: Feature) -> bool:
    info = camera.get("info") or camera.get("video_info") or {}
    return bool(info.get("video.is_depth_map") or info.get("is_depth_map") or 1 in camera["shape"])
