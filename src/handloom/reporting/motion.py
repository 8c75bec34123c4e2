"""A block's motion, in the form that the page draws."""

from base64 import b64encode
from typing import Any

import numpy as np
from jaxtyping import Float

from handloom.geometry.arms import SIDES
from handloom.geometry.poses import from_xyz_wxyz, invert, transform
from handloom.lerobot.block import Block
from handloom.lerobot.hand_layout import HAND_FEATURES
from handloom.lerobot.layout import CAMERA_POSE, INTRINSICS, JOINTS, Features
from handloom.lerobot.validity import valid_arms
from handloom.pipeline.inspection.scan import Scan

SPEED_OVER_S = 0.2


def has_hands(features: Features) -> bool:
    needed = JOINTS, CAMERA_POSE, INTRINSICS
    return all(features.get(name, {}).get("shape") == HAND_FEATURES[name]["shape"] for name in needed)


def packed(name: str, values: np.ndarray) -> dict[str, Any]:
    """Joints are most of a report, and 16 bits hold them to a fraction of a pixel."""
    if name == "joints_camera":
        unit = float(np.abs(values).max()) / np.iinfo(np.int16).max or 1.0
        kind, values = "Int16", np.rint(values / unit).astype("<i2")
    else:
        unit, (kind, values) = 1.0, ("Uint8", values) if values.dtype == bool else ("Float32", values.astype("<f4"))
    return {"kind": kind, "unit": unit, "width": values[0].size, "bytes": b64encode(values.tobytes()).decode()}


def _speed(values: Float[np.ndarray, "row value"], block: Block, fps: float) -> Float[np.ndarray, " row"]:
    reach, rows = max(round(SPEED_OVER_S * fps / 2), 1), np.arange(len(values))
    before, after = np.minimum(block.frame, reach), np.minimum(block.by_row(block.lengths) - 1 - block.frame, reach)
    return np.linalg.norm(values[rows + after] - values[rows - before], axis=1) * fps / np.maximum(before + after, 1)


def motion_of(found: Scan, block: Block) -> dict[str, np.ndarray]:
    """By side, `valid` and a speed. Also hands' joints and their camera, or arms' tools if those are known."""
    valid = valid_arms(block.numbers, len(block.table), found.trajectories.flags, "state")
    with np.errstate(invalid="ignore", over="ignore"):
        return _of_hands(found, block, valid) if has_hands(found.features) else _of_arms(found, block, valid)


def _of_hands(found: Scan, block: Block, valid: np.ndarray) -> dict[str, np.ndarray]:
    joints_world, poses = block.numbers(JOINTS).reshape(-1, 2, 21, 3), block.numbers(CAMERA_POSE)
    is_posed = np.isfinite(poses).all(1) & poses[:, 3:].any(1)
    valid = valid & np.isfinite(joints_world).all((2, 3)) & is_posed[:, None]
    world_from_camera = from_xyz_wxyz(np.where(is_posed[:, None], poses, (0.0, 0, 0, 1, 0, 0, 0)))
    joints_camera = transform(invert(world_from_camera)[:, None], joints_world)
    wrists = np.where(valid[..., None], joints_world[:, :, 0], np.nan)
    return {
        "valid": valid,
        "speed_m_s": np.column_stack([_speed(wrists[:, side], block, found.reader.fps) for side in range(2)]),
        "joints_camera": np.where(valid[..., None, None], joints_camera, 0),
        "world_from_camera": world_from_camera[:, :3],
        "intrinsics": block.numbers(INTRINSICS),
    }


def _of_arms(found: Scan, block: Block, valid: np.ndarray) -> dict[str, np.ndarray]:
    """An arm of no side is drawn as the right one."""
    trajectories, fps = found.trajectories, found.reader.fps
    states = [each for each in trajectories.gauges if each.channel.role == "state"] or trajectories.gauges
    tools = [each for each in states if each.channel.kind == "position" and len(each.unit) == 3]
    gauges = tools or [each for each in states if each.channel.kind in ("joint", "unknown")]
    if not gauges:
        return {"valid": valid}
    by_side = []
    for side in SIDES:
        own = [each for each in gauges if (each.channel.side or "right") == side][: 1 if tools else None]
        parts = [trajectories.values(block, each.channel) * each.unit for each in own]
        by_side.append(np.hstack(parts) if parts else np.full((len(valid), 3), np.nan))
    valid = valid & np.column_stack([np.isfinite(values).all(1) for values in by_side])
    speeds = np.column_stack([_speed(values, block, fps) for values in by_side])
    return {"valid": valid} | (
        {"speed_m_s": speeds, "tools_m": np.stack(by_side, 1)} if tools else {"speed_rad_s": speeds}
    )
