"""Captions that say only what was measured: where the hand went, and what its fingers did."""

from dataclasses import dataclass

import numpy as np

from handloom.episode import Episode, Span
from handloom.geometry.arms import SIDES
from handloom.geometry.hand import opening, palm
from handloom.geometry.poses import exp, from_xyz_wxyz, invert, transform

AUTHOR = "measured motion"
PITCH_DEG = 30.0  # a camera that watches hands is taken to look down by this much, as no video records gravity
MIN_TRAVEL_M = 0.03
MIN_GRIP_CHANGE = 0.2
MIN_TURN_DEG = 45.0
MARGIN_S = 0.2  # fingers finish closing after the wrist has arrived
_DIRECTIONS = (("left", "right"), ("up", "down"), ("back", "forward"))


@dataclass(frozen=True, kw_only=True)
class Movement:
    """Directions are those of the camera at the span's start, levelled."""

    directions: tuple[str, ...]
    to_and_fro: bool
    grip: str | None  # "open" or "close"
    turns: bool


def measure(episode: Episode, span: Span) -> Movement:
    side, margin = SIDES.index(span.hand), round(MARGIN_S * episode.fps)
    joints = episode.joints_world[:, side]
    camera_from_world = invert(from_xyz_wxyz(episode.columns["camera.pose"][[span.start]]))[0]
    path_m = transform(camera_from_world, palm(joints[span.start : span.stop])) @ exp(np.radians([PITCH_DEG, 0, 0]))
    travel_m, length_m = path_m[-1] - path_m[0], np.linalg.norm(np.diff(path_m, axis=0), axis=1).sum()
    main = np.abs(travel_m) >= max(MIN_TRAVEL_M, 0.6 * np.abs(travel_m).max())
    directions = [
        _DIRECTIONS[axis][int(travel_m[axis] > 0)] for axis in np.argsort(-np.abs(travel_m))[:2] if main[axis]
    ]
    late = min(span.stop + margin, len(episode)) - 1
    late = late if episode.columns["valid.state"][late, side] else span.stop - 1
    grip_change = float(np.diff(opening(joints[[span.start, late]]))[0])
    ends = joints[[span.start, span.stop - 1]]
    normals = np.cross(ends[:, 5] - ends[:, 0], ends[:, 17] - ends[:, 0])
    return Movement(
        directions=tuple(directions),
        to_and_fro=bool(length_m > 3 * max(float(np.linalg.norm(travel_m)), MIN_TRAVEL_M)),
        grip=None if abs(grip_change) < MIN_GRIP_CHANGE else "open" if grip_change > 0 else "close",
        turns=bool(normals[0] @ normals[1] < np.cos(np.radians(MIN_TURN_DEG)) * np.linalg.norm(normals, axis=1).prod()),
    )


def sentence(movement: Movement, thing: str | None = None, held: tuple[bool, bool] = (True, True)) -> str:
    """`held` says whether `thing` is at the hand at the span's start and at its end."""
    where = "back and forth" if movement.to_and_fro else " and ".join(movement.directions)
    if thing is None:
        verb = "reach" if movement.directions[:1] == ("forward",) and not movement.to_and_fro else "move the hand"
        parts = [f"{verb} {where}"] if where else []
        parts += ["turn the wrist"] * movement.turns
        parts += [f"{movement.grip} the {'fingers' if where and verb != 'reach' else 'hand'}"] * bool(movement.grip)
    elif all(held):
        parts = [f"move the {thing} {where}"] if where else [] if movement.turns else [f"move the {thing} slightly"]
        parts += [f"turn {'the wrist' if where else f'the {thing}'}"] * movement.turns
    elif held[1]:
        parts = [f"reach for the {thing}", *["close the hand"] * (movement.grip == "close")]
    else:
        parts = [
            *["open the hand"] * (movement.grip == "open"),
            f"move {where} away from the {thing}".replace("  ", " "),
        ]
    *first, last = parts or ["move the hand slightly"]
    text = f"{', '.join(first)}{',' if ' and ' in ''.join(parts) else ''} and {last}" if first else last
    return f"{text[0].upper()}{text[1:]}."
