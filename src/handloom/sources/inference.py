"""A mapping from what a LeRobot dataset's names and `modality.json` state, and what they leave open."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from handloom.geometry.arms import SIDES
from handloom.lerobot.channels import Channel, words
from handloom.sources.mapping import ROLES, Arm, ArmMapping, Values

POSE = {"position", "rotation"}
NOT_AN_ARM = {"base", "head", "ego", "camera", "leg", "neck", "torso"}
MAX_WIDTH_M = 0.15  # a gripper whose values stay under this is measured in metres


def _arms(channels: list[Channel]) -> dict[str, list[Channel]]:
    """Without names, one arm is the right one, and of two the first is taken for the left."""
    if any(channel.side for channel in channels):
        return {side: own for side in SIDES if (own := [channel for channel in channels if channel.side == side])}
    in_one_column = [channel for channel in channels if channel.column == channels[0].column]
    return {"right": channels} if len(in_one_column) < 2 else {"left": in_one_column[:1], "right": in_one_column[1:]}


def _joined(channels: list[Channel]) -> list[Channel]:
    joined: list[Channel] = []
    for channel in channels:
        last = joined[-1] if joined else None
        follows = last and (last.column, last.stop, last.side) == (channel.column, channel.start, channel.side)
        if last and follows and channel.stop - channel.start == 1:
            joined[-1] = replace(last, stop=channel.stop)
        else:
            joined.append(channel)
    return joined


def _parts(channels: list[Channel]) -> dict[str, dict[str, Channel]]:
    """By side, the likeliest channel for each part of an arm."""
    rotations = [each for each in channels if each.kind in ("quaternion", "angles")]
    found = {
        "position": [each for each in channels if each.kind == "position"],
        "rotation": sorted(rotations, key=lambda each: (not each.format, each.kind != "quaternion")),
        "gripper": sorted((each for each in channels if each.kind == "gripper"), key=lambda c: c.stop - c.start),
        "joints": _joined([each for each in channels if each.kind == "joint"]),
    }
    parts: dict[str, dict[str, Channel]] = {side: {} for side in SIDES}
    for part, candidates in found.items():
        # "robot/position" is a mobile base's, beside the arms' "end/position".
        ranked = [each for each in candidates if not NOT_AN_ARM & set(words(each.label))]
        ranked = [each for each in ranked if "robot" not in words(each.label)] or ranked
        for side, own in _arms(ranked).items():
            parts[side] |= {part: own[0]} if own else {}
    return parts


def infer(channels: list[Channel], sample: Mapping[str, np.ndarray]) -> tuple[ArmMapping, tuple[str, ...]]:
    """With doubts, the mapping is only a draft to show the user."""
    states, actions = (_parts([each for each in channels if each.role == role]) for role in ROLES)
    needed = POSE if any(own.keys() >= POSE for own in states.values()) else {"joints"}
    doubts: dict[str, None] = {}
    arms = {}
    for side in [side for side in SIDES if states[side].keys() >= needed]:
        state = {part: each for part, each in states[side].items() if part in {*needed, "gripper"}}
        commanded = actions[side].keys() >= needed and not (needed == POSE and _is_delta(actions[side], state, sample))
        action = {
            part: each for part, each in actions[side].items() if part in state and (commanded or part == "gripper")
        }
        arms[side] = {role: _values(own, sample, doubts) for role, own in zip(ROLES, (state, action), strict=True)}
        if side == "left" and not all(channel.side for channel in state.values()):
            doubts["which arm is the left"] = None
    if not arms:
        return _blind_draft(channels), ("what its values mean",)
    return ArmMapping.model_validate(arms), tuple(doubts)


def _usual(sample: Mapping[str, np.ndarray], channel: Channel) -> np.ndarray:
    values = sample[channel.column][:, channel.values].astype(float)
    return values[(np.abs(values) < 1e8).all(1)]


def _is_delta(action: dict[str, Channel], state: dict[str, Channel], sample: Mapping[str, np.ndarray]) -> bool:
    """Many datasets name a delta x, y, z too. A commanded position stays near the measured one."""
    command, position = (sample[each["position"].column][:, each["position"].values] for each in (action, state))
    return not np.nanmedian(np.abs(command - position)) <= 0.25 * np.nanmedian(np.abs(position))


def _values(chosen: dict[str, Channel], sample: Mapping[str, np.ndarray], doubts: dict[str, None]) -> Values:
    values: dict[str, Any] = {part: str(channel) for part, channel in chosen.items()}
    size = {part: float(np.quantile(np.abs(np.append(_usual(sample, c), 0)), 0.98)) for part, c in chosen.items()}
    if rotation := chosen.get("rotation"):
        values["rotation_format"] = rotation.format or ("xyzw" if rotation.kind == "quaternion" else "euler_xyz")
        values["length_unit"] = "mm" if size["position"] > 20 else "m"
        if not rotation.format:
            doubts["its quaternions' order" if rotation.kind == "quaternion" else "what its three angles are"] = None
    if turning := next(
        (part for part in ("joints", "rotation") if part in chosen and chosen[part].kind != "quaternion"), None
    ):
        values["angle_unit"] = "ticks" if size[turning] > 400 else "deg" if size[turning] > 7 else "rad"
        if values["angle_unit"] == "ticks":
            doubts["where its joints are at zero"] = None
    if gripper := chosen.get("gripper"):
        gripper = replace(gripper, stop=gripper.start + 1)
        seen, label = _usual(sample, gripper), set(words(gripper.label))
        low, high = (
            (round(float(each), 4) for each in (seen.min(initial=np.inf), seen.max(initial=-np.inf)))
            if seen.size
            else (0, 0)
        )
        fraction = low >= -0.05 and (MAX_WIDTH_M < high <= 1.05 or high == 0) and gripper == chosen["gripper"]
        # "gripper_position" runs from open to closed on some robots, and the other way on others.
        stated = fraction and not label & {"position", "pos", "qpos", "effector", "width"}
        ends = (0, 1) if fraction or low == high else (low, high)
        closed, opened = ends[::-1] if label & {"close", "closed", "closedness"} else ends
        values |= {"gripper": str(gripper), "gripper_closed": closed, "gripper_open": opened}
        if not stated:
            doubts["when its gripper is closed and open"] = None
    return Values(**values)


def _blind_draft(channels: list[Channel]) -> ArmMapping:
    """The commonest layout of its width."""
    column = next((channel.column for channel in channels if channel.role == "state"), "COLUMN")
    width = max((channel.stop for channel in channels if channel.column == column), default=8)
    return draft(column, width)


def draft(column: str, width: int) -> ArmMapping:
    sides = SIDES if width in (14, 16) else SIDES[1:]
    each, arms = width // len(sides), {}
    for number, side in enumerate(sides):
        first, turns = number * each, 4 if each >= 8 else 3
        pose = {"position": f"{column}[{first}:{first + 3}]", "rotation": f"{column}[{first + 3}:{first + 3 + turns}]"}
        pose |= {"rotation_format": "xyzw" if turns == 4 else "euler_xyz", "length_unit": "m"}
        values: dict[str, Any] = pose if each >= 7 else {"joints": f"{column}[{first}:{first + max(each - 1, 1)}]"}
        gripper = {"gripper": f"{column}[{first + each - 1}]", "gripper_closed": 0, "gripper_open": 1}
        arms[side] = Arm(state=Values(**values, angle_unit="rad", **gripper))  # type: ignore[arg-type]
    return ArmMapping(**arms)  # type: ignore[arg-type]
