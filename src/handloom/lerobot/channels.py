"""What the values of a state or action column mean, as far as their names and `modality.json` state it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal

from handloom.geometry.arms import SIDES
from handloom.lerobot.layout import ACTION, STATE, Feature, Features, element_names, is_numeric

Kind = Literal["joint", "position", "quaternion", "angles", "gripper", "unknown", "other"]
Role = Literal["state", "action"]

_OTHER = {"vel", "qvel", "velocity", "velocities", "speed", "twist", "effort", "efforts", "torque", "torques", "tau"}
_OTHER |= {"current", "load", "wrench", "force", "forces", "acc", "accel", "acceleration", "imu", "temperature"}
_OTHER |= {"tactile", "extrinsic", "intrinsic", "delta", "relative", "time", "timestamp", "environment", "matrix"}
_OTHER |= {"rot6d", "6d", "valid", "mask", "mode", "terminate", "vx", "vy", "vz", "dx", "dy", "dz"}
_GRIPPER = {"gripper", "grippers", "grip", "effector", "finger", "fingers", "thumb", "hand", "jaw", "claw"}
_BODY = {"shoulder", "elbow", "wrist", "forearm", "waist", "hip", "knee", "ankle", "neck", "torso", "leg"}
_JOINT = {"joint", "joints", "qpos", "j"}
_TOOL = {"eef", "ee", "end", "tcp", "cartesian", "tool", "endpose", "flange"}
_POSITION = {"pos", "position", "positions", "xyz", "translation", "pose", "endpose"}
_QUATERNION = {"quat", "quaternion", "wxyz", "xyzw"}
_ROTATION = {"rot", "rotation", "orientation", "ori", "euler", "rpy", "rotvec", "angle"}


@dataclass(frozen=True, kw_only=True)
class Channel:
    """Values `start` to `stop` of a column."""

    column: str
    start: int
    stop: int
    role: Role
    kind: Kind
    label: str
    side: str | None = None
    format: str | None = None  # of a rotation, where it is stated

    @property
    def values(self) -> slice:
        return slice(self.start, self.stop)

    def __str__(self) -> str:
        return f"{self.column}[{self.start}{f':{self.stop}' * (self.stop - self.start > 1)}]"


def words(name: str) -> list[str]:
    return re.findall(r"rot6d|6d|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def side_of(name: str) -> str | None:
    found = {side for side in SIDES for word in words(name) if word in (side, side[0])}
    return found.pop() if len(found) == 1 else None


def role_of(column: str) -> Role | None:
    first = words(column)[:3]
    if first[:1] in (["action"], ["actions"]):
        return "action"
    is_state = first[:1] in (["observation"], ["observations"], ["state"], ["states"])
    return "state" if is_state and {"state", "states", *_JOINT, *_TOOL, *_GRIPPER} & set(first) else None


def find_channels(features: Features, modality: Mapping[str, Any]) -> list[Channel]:
    return [
        channel
        for column, feature in features.items()
        if (role := role_of(column)) and is_numeric(feature) and len(feature["shape"]) == 1
        for channel in _channels(column, role, feature, list(modality_groups(modality, column)))
    ]


def modality_groups(modality: Mapping[str, Any], column: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for role, default in (("state", STATE), ("action", ACTION)):
        groups = modality.get(role)
        for name, group in groups.items() if isinstance(groups, dict) else ():
            placed = isinstance(group, dict) and all(isinstance(group.get(edge), int) for edge in ("start", "end"))
            if placed and (group.get("original_key") or default) == column:
                yield name, group


def _channels(column: str, role: Role, feature: Feature, groups: list[tuple[str, dict[str, Any]]]) -> list[Channel]:
    width = feature["shape"][0]
    names, stems, formats = element_names(feature) or [""] * width, [""] * width, [""] * width
    for name, group in groups:
        for index in range(width)[group["start"] : group["end"]]:
            stems[index] = name
            formats[index] = "delta" if group.get("absolute") is False else group.get("rotation_type") or ""
    # One name for each value, whichever of the three places it comes from.
    own = column.removeprefix("observation.").removeprefix("state").removeprefix("action").strip("._")
    labels = [" ".join(dict.fromkeys(filter(None, parts))) for parts in zip([own] * width, stems, names, strict=True)]
    alone = {name for name, group in groups if group["end"] - group["start"] == 1}
    parts = [_split(stem if stem in alone else name) for name, stem in zip(names, stems, strict=True)]
    whole = Channel(column=column, start=0, stop=width, role=role, kind="unknown", label="")
    channels: list[Channel] = []
    index = 0
    while index < width:
        count, kind, format = _spelled_out(parts[index : index + 4], set(words(labels[index])))
        channel = replace(whole, start=index, stop=index + count, kind=kind, format=format, label=labels[index])
        channels.append(channel)
        index += count
    # What is not spelled out axis by axis goes by the name that a run of values shares.
    result = []
    for key, same in groupby(channels, lambda c: (re.sub(r"[\W_]*\d+\W*$", "", c.label), c.kind != "unknown")):
        run = list(same)
        joined = replace(run[0], stop=run[-1].stop, label=key[0])
        result += run if key[1] else _by_name(joined, formats[joined.start], " ".join(labels))
    return [
        replace(
            each,
            side=each.side or side_of(each.label),
            label=each.label or column,
            kind="other" if _OTHER & {*words(each.label), formats[each.start]} else each.kind,
        )
        for each in result
    ]


def _split(name: str) -> tuple[str, str]:
    """The last word, and what stands before it."""
    *before, last = words(name) or [""]
    return " ".join(before), last


def _spelled_out(parts: list[tuple[str, str]], label: set[str]) -> tuple[int, Kind, str | None]:
    """Size, kind and format of a group that names its axes, such as x, y, z."""
    axes = [axis for stem, axis in parts if stem == parts[0][0]]
    turning = bool({*parts[0][0].split()} & (_ROTATION | _QUATERNION | {"axis"}))
    order = "".join(axis.removeprefix("q").removeprefix("r") for axis in axes)
    if len(axes) == 4 and order in ("wxyz", "xyzw") and len({len(axis) for axis in axes}) == 1:
        return 4, "quaternion", order
    if axes[:3] == ["x", "y", "z"] and not turning:
        return 3, "position", None
    if axes[:3] == ["roll", "pitch", "yaw"] and not label & (_BODY | _JOINT):
        return 3, "angles", "euler_xyz"
    if axes[:3] in (["x", "y", "z"], ["rx", "ry", "rz"]):
        return 3, "angles", _angle_format(label)
    return 1, "unknown", None


def _angle_format(label: set[str]) -> str | None:
    return "axis_angle" if "rotvec" in label or {"axis", "angle"} <= label else "euler_xyz" if "rpy" in label else None


def _by_name(run: Channel, stated: str, neighbours: str) -> list[Channel]:
    label, width = set(words(run.label)), run.stop - run.start

    def cut(*parts: tuple[int, Kind, str | None]) -> list[Channel]:
        edges = [run.start + sum(part[0] for part in parts[:count]) for count in range(len(parts) + 1)]
        return [
            replace(run, start=start, stop=stop, kind=kind, format=format)
            for (_, kind, format), start, stop in zip(parts, edges, edges[1:], strict=False)
        ]

    # GR00T's quaternions are wxyz, and its Euler angles turn about the moving axes.
    order = next(iter(label & {"wxyz", "xyzw"}), "wxyz" if stated == "quaternion" else None)
    euler = stated.removeprefix("euler_angles_").translate(str.maketrans("rpy", "XYZ"))
    angles = "axis_angle" if stated == "axis_angle" else f"euler_{euler}" if "euler" in stated else _angle_format(label)
    if label & _JOINT:
        return cut((width, "gripper" if label & _GRIPPER else "joint", None))
    if (order or label & (_QUATERNION | {"orientation"})) and width in (4, 8):
        return cut(*((4, "quaternion", order) for _ in range(width // 4)))
    if (angles or label & _ROTATION) and width == 3 and not label & (_BODY - {"wrist"}):
        return cut((3, "angles", angles))
    if label & _POSITION and (
        label & _TOOL or label & {"pose", "xyz", "translation"} or run.label.endswith("position")
    ):
        if width == 3 and not label & (_BODY - {"wrist"} | {"head"}):
            return cut((3, "position", None))
        if width == 6 and label & (_TOOL | {"pose"}):
            two_arms = "pose" not in label and {"orientation", "quat", "quaternion"} & set(words(neighbours))
            return cut((3, "position", None), (3, "position", None) if two_arms else (3, "angles", angles))
        if width == 7 and label & _TOOL:  # a quaternion follows, or three angles and a gripper
            return cut((3, "position", None), (4, "quaternion" if order else "unknown", order))
    if label & _GRIPPER and not {"end", "effector"} <= label:
        return cut((width, "gripper", None))
    if label & (_ROTATION | _QUATERNION) and not label & _BODY:
        return cut((width, "other", None))
    return cut((width, "joint" if label & (_BODY | {"arm"}) and not label & _TOOL else "unknown", None))
