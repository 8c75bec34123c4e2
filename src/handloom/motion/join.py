"""Joins the motion of overlapping chunks without a seam."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import distance_transform_cdt

from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.poses import blend, invert
from handloom.motion.result import Motion

MAX_DISAGREEMENT_RAD = 0.2  # between the directions in which two chunks see the same wrist


def join(parts: list[Motion]) -> Motion:
    """Neighbouring parts share the rows of their overlap."""
    overlaps = [int((after.timestamp_s <= before.timestamp_s[-1]).sum()) for before, after in pairwise(parts)]
    parts = _share_scale(parts, overlaps)
    pieces, steps = [], []
    for index, part in enumerate(parts):
        head, tail = [0, *overlaps][index], [*overlaps, 0][index]
        pieces.append(part[head : len(part) - tail])
        steps.append(_steps(part)[head : len(part) - tail])
        if tail:
            before, after = part[len(part) - tail :], parts[index + 1][:tail]
            pieces.append(_fade(before, after))
            # Each chunk has a world of its own, so it is the steps of the camera that are blended.
            share = _share(before.valid_camera, after.valid_camera)
            share[0] = 0  # a chunk's first row has no step
            steps.append(blend(_steps(part)[-tail:], _steps(after), share))
    whole = Motion.concatenate(pieces)
    cameras = np.concatenate(steps)
    for row in range(1, len(cameras)):
        cameras[row] = cameras[row - 1] @ cameras[row]
    return replace(whole, world_from_camera=cameras)


def _steps(part: Motion) -> np.ndarray:
    """`previous_from_camera` for each row."""
    cameras = part.world_from_camera
    return invert(np.concatenate([cameras[:1], cameras[:-1]])) @ cameras


def _share_scale(parts: list[Motion], overlaps: list[int]) -> list[Motion]:
    """A chunk without a scale takes its neighbour's, by the distance that both saw the camera cover."""
    parts = list(parts)
    first_known = next((index for index, part in enumerate(parts) if part.scale_source != "unknown"), 0)
    for index in [*range(first_known + 1, len(parts)), *range(first_known - 1, -1, -1)]:
        neighbour = index - 1 if index > first_known else index + 1
        earlier, later = sorted((index, neighbour))
        shared = {earlier: parts[earlier][-overlaps[earlier] :], later: parts[later][: overlaps[earlier]]}
        own, theirs = (np.linalg.norm(_steps(shared[at])[:, :3, 3], axis=1).sum() for at in (index, neighbour))
        if parts[index].scale_source == "unknown" and min(own, theirs) > 0.05:
            cameras = parts[index].world_from_camera.copy()
            cameras[:, :3, 3] *= theirs / own
            parts[index] = replace(parts[index], world_from_camera=cameras)
    return parts


def _share(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How much the later chunk counts: each counts less toward its own end, and toward rows where it is invalid."""
    fading = distance_transform_cdt(np.append(before, False))[:-1]
    rising = distance_transform_cdt(np.append(False, after))[1:]
    return rising / np.maximum(fading + rising, 1)


def _fade(before: Motion, after: Motion) -> Motion:
    wrists, angles, valid = before.camera_from_wrist.copy(), before.angles_rad.copy(), before.valid | after.valid
    for side in (LEFT, RIGHT):
        share = _share(before.valid[:, side], after.valid[:, side])
        first, second = before.camera_from_wrist[:, side], after.camera_from_wrist[:, side]
        wrists[:, side] = blend(first, second, share)
        angles[:, side] += share[:, None] * (after.angles_rad[:, side] - angles[:, side])
        here, there = first[:, :3, 3], second[:, :3, 3]
        apart_rad = np.arctan2(np.linalg.norm(np.cross(here, there), axis=1), (here * there).sum(1))
        valid[:, side] &= ~(before.valid[:, side] & after.valid[:, side] & (apart_rad > MAX_DISAGREEMENT_RAD))
    return replace(
        before,
        camera_from_wrist=wrists,
        angles_rad=angles,
        valid=valid,
        valid_camera=before.valid_camera | after.valid_camera,
        broken=np.where(np.arange(len(before)) < len(before) / 2, before.broken, after.broken),
    )
