"""Where a dataset keeps its hands: a person's as `curate` tracked them, or a robot's as a `HandMap` says."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from handloom.errors import BadInput, HandloomError
from handloom.geometry.hand_actions import FINGER_VALUES
from handloom.geometry.lens import Lens
from handloom.geometry.poses import arm_poses, from_xyz_wxyz, identity, invert, pose
from handloom.geometry.rotations import to_rotation, width_of
from handloom.lerobot import layout
from handloom.lerobot.schema import size_of
from handloom.lerobot.selection import column_of, select
from handloom.loading.handmap import HandMap
from handloom.loading.source import Source

Caption = tuple[int, list[str]] | None  # the row past its end, and its wordings


class Stretch(NamedTuple):
    """Some rows, as the first one's camera sees them."""

    camera_from_wrist: Float[np.ndarray, "row 2 4 4"]
    fingers_rad: Float[np.ndarray, "row 2 45"]
    targets_rad: Float[np.ndarray, "row 2 45"]  # what the fingers are to reach by this row
    valid_state: Bool[np.ndarray, "row 2"]
    valid_action: Bool[np.ndarray, "row 2"]


def _stated_lens(source: Source, row: int) -> Lens:
    width, height = size_of(source.index.features[source.listing.views["head"]])
    fx, fy, cx, cy = source.index.arrays[layout.INTRINSICS][row].tolist()
    return Lens(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)


class HumanRig:
    known = np.ones(FINGER_VALUES, bool)

    def lens(self, source: Source, row: int) -> Lens:
        return _stated_lens(source, row)

    def starts(self, source: Source, episodes: np.ndarray) -> np.ndarray:
        covered, firsts = source.spans.covered(), source.index.episodes[:, 1]
        return covered[np.isin(firsts[np.searchsorted(firsts, covered[:, 0], side="right") - 1], episodes[:, 1])]

    def captions(self, source: Source, row: int) -> list[Caption]:
        spans = (source.spans.at(row, side) for side in range(2))
        return [span and (span[0], [span[1]["caption"], *(span[1]["rephrasings"] or ())]) for span in spans]

    def stretch(self, source: Source, rows: slice) -> Stretch:
        cameras = from_xyz_wxyz(source.numbers(layout.CAMERA_POSE, rows))
        wrists = (invert(cameras[0]) @ cameras)[:, None] @ arm_poses(source.numbers(layout.STATE, rows))
        fingers = source.numbers(layout.FINGER_ANGLES, rows).reshape(len(cameras), 2, -1).astype(float)
        return Stretch(wrists, fingers, fingers, source.valid("state", rows), source.valid("action", rows))


@dataclass(frozen=True)
class RobotRig:
    """Its fingers' state is what was measured, and their target what was commanded: the difference is the grip."""

    hand: HandMap

    @property
    def known(self) -> np.ndarray:
        return self.hand.known

    def lens(self, source: Source, row: int) -> Lens:
        if self.hand.fov:
            return Lens.from_fov(*size_of(source.index.features[source.listing.views["head"]]), self.hand.fov)
        return _stated_lens(source, row)

    def starts(self, source: Source, episodes: np.ndarray) -> np.ndarray:
        return episodes[:, 1:] - (0, 1)

    def captions(self, source: Source, row: int) -> list[Caption]:
        _, first, length = source.index.episode_at(row)
        present = self.stretch(source, slice(row, row + 1)).valid_state[0]
        return [(first + length, [source.index.task(row)]) if each else None for each in present]

    def _read(self, source: Source, rows: slice, selector: str, width: int | None) -> np.ndarray:
        column, features = column_of(selector), source.index.features
        try:
            columns = {name: source.numbers(name, rows) for name in source.index.arrays if name == column}
            names = {name: layout.element_names(features[name]) or [] for name in columns}
            values = select(selector, columns or source.index.arrays, names)[0]
        except BadInput as error:
            raise HandloomError(f"{source.listing.root}: {error} Correct the file of --hand.") from error
        if values.shape[1] != width:
            raise HandloomError(f"{source.listing.root}: {selector} has {values.shape[1]} values, but needs {width}.")
        return values

    def stretch(self, source: Source, rows: slice) -> Stretch:
        hand, count = self.hand, rows.stop - rows.start
        stated = hand.camera_pose
        cameras = from_xyz_wxyz(
            self._read(source, rows, stated, 7) if isinstance(stated, str) else np.array([stated], float)
        )
        tools, joints = identity(2 * count).reshape(count, 2, 4, 4), np.zeros((2, count, 2, len(hand.joints)))
        valid = source.valid("state", rows) & [bool(side) for side in hand.sides]
        for number, side in enumerate(hand.sides):
            if side and valid[:, number].any():
                widths = 3, width_of(side.rotation_format), len(hand.joints), len(hand.joints)
                selectors = side.position, side.rotation, side.joints, side.commands
                parts = [self._read(source, rows, *each) for each in zip(selectors, widths, strict=True)]
                valid[:, number] &= np.isfinite(np.hstack(parts)).all(1) & (parts[1].any(1) | (widths[1] == 3))
                position_m, rotation, *own = (each[valid[:, number]] for each in parts)
                if len(rotation):
                    turned = to_rotation(rotation, side.rotation_format).as_matrix()
                    tools[valid[:, number], number], joints[:, valid[:, number], number] = pose(turned, position_m), own
        measured, commanded = hand.to_human(joints)
        return Stretch(
            invert(cameras[0]) @ tools @ hand.tool_from_wrist,
            measured,
            np.concatenate([measured[:1], commanded[:-1]]),
            valid,
            valid & np.roll(valid, -1, 0),
        )
