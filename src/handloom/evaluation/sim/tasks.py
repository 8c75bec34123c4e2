"""The tasks: what is asked, what counts as each subtask, and how an expert who knows the layout does it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handloom.episode import Hand
from handloom.errors import HandloomError
from handloom.evaluation.sim.layout import Layout
from handloom.evaluation.sim.model import PLATE_HEIGHT_M, PLATE_RADIUS_M
from handloom.evaluation.sim.world import DOWN_WXYZ, World
from handloom.geometry.arms import LEFT, RIGHT

HOVER_M, LIFTED_M = 0.085, 0.025
MEETING_M = np.array([0, 0.5, 0.2])
_LEVEL_WXYZ = Rotation.from_euler("XZ", [(90, 0), (0, 180)], degrees=True).as_quat(scalar_first=True)


class Script:
    """Both arms' commands at a few moments. Between them they move in straight lines."""

    def __init__(self, layout: Layout) -> None:
        self.times_s, self.keys = [0.0], [np.column_stack([layout.starts_m, DOWN_WXYZ, [1, 1]])]

    def then(self, duration_s: float) -> "Script":
        self.times_s.append(self.times_s[-1] + duration_s)
        self.keys.append(self.keys[-1].copy())
        return self

    def to(self, side: int, place_m: np.ndarray | tuple[float, ...], wxyz: np.ndarray | None = None) -> "Script":
        arm = self.keys[-1][side]
        arm[:3], arm[3:7] = place_m, arm[3:7] if wxyz is None else wxyz * np.copysign(1, wxyz @ arm[3:7])
        return self

    def grip(self, side: int, opening: float) -> "Script":
        self.keys[-1][side, 7] = opening
        return self

    def commands(self, fps: int) -> Float[np.ndarray, "time 16"]:
        times_s, keys = np.arange(1, round(self.times_s[-1] * fps) + 1) / fps, np.reshape(self.keys, (-1, 16))
        arms = np.column_stack([np.interp(times_s, self.times_s, column) for column in keys.T]).reshape(-1, 2, 8)
        arms[..., 3:7] /= np.linalg.norm(arms[..., 3:7], axis=2, keepdims=True)
        return arms.reshape(-1, 16)


@dataclass(frozen=True)
class Subtask:
    hand: Hand
    caption: str
    is_done: Callable[[World], bool]


@dataclass(frozen=True)
class Task:
    name: str
    instruction: str
    subtasks: tuple[Subtask, ...]  # each counts only after the one before it
    expert: Callable[[Layout], Script]
    limit_s: float

    def advanced(self, world: World, done: int) -> int:
        return done + (done < len(self.subtasks) and bool(self.subtasks[done].is_done(world)))


def _held(world: World, side: int) -> bool:
    return world.fingers[side] <= world.touching(world.layout.goal)


def _lifted(world: World, side: int) -> bool:
    goal = world.layout.goal
    return _held(world, side) and world.block_m(goal)[2] > world.layout.halves_m[goal] + LIFTED_M


def _placed(world: World) -> bool:
    layout, touching = world.layout, world.touching(world.layout.goal)
    is_within = np.linalg.norm(world.block_m(layout.goal)[:2] - layout.plate_m) < PLATE_RADIUS_M
    return bool(is_within) and touching == {world.model.geom("plate").id}


def _passed(world: World) -> bool:
    return _lifted(world, LEFT) and world.touching(world.layout.goal) <= world.fingers[LEFT]


def _pick(layout: Layout) -> Script:
    place_m, script = layout.blocks_m[layout.goal], Script(layout)
    script.then(0.7).to(RIGHT, (*place_m, HOVER_M))
    script.then(0.5).to(RIGHT, (*place_m, layout.halves_m[layout.goal]))
    script.then(0.1).grip(RIGHT, 0).then(0.2)
    return script.then(0.3).to(RIGHT, (*place_m, HOVER_M))


def _place(layout: Layout) -> Script:
    script = _pick(layout)
    script.then(0.6).to(RIGHT, (*layout.plate_m, HOVER_M))
    script.then(0.3).to(RIGHT, (*layout.plate_m, layout.halves_m[layout.goal] + 2 * PLATE_HEIGHT_M))
    script.then(0.1).grip(RIGHT, 1).then(0.2)
    return script.then(0.4).to(RIGHT, (*layout.plate_m, HOVER_M))


def _hand_over(layout: Layout) -> Script:
    script, aside_m = _pick(layout), np.array([0.08, 0, 0])
    script.then(1).to(RIGHT, MEETING_M, _LEVEL_WXYZ[RIGHT]).to(LEFT, MEETING_M - aside_m, _LEVEL_WXYZ[LEFT])
    script.then(0.5).to(LEFT, MEETING_M - aside_m / 10)
    script.then(0.1).grip(LEFT, 0).then(0.2).then(0.1).grip(RIGHT, 1).then(0.1)
    return script.then(0.4).to(RIGHT, MEETING_M + aside_m)


_PICKING = (
    Subtask("right", "Grasp the {} block.", lambda world: _held(world, RIGHT)),
    Subtask("right", "Lift the {} block.", lambda world: _lifted(world, RIGHT)),
)
_PLACING = (Subtask("right", "Set the {} block down on the plate.", _placed),)
_PASSING = (
    Subtask("both", "Bring the {} block to the left hand.", lambda world: _lifted(world, LEFT)),
    Subtask("both", "Leave the {} block in the left hand.", _passed),
)
TASKS = {
    task.name: task
    for task in (
        Task("place", "Put the {} block on the plate.", _PICKING + _PLACING, _place, 8),
        Task("handover", "Pass the {} block to the left hand.", _PICKING + _PASSING, _hand_over, 10),
    )
}


def chosen_tasks(names: list[str] | None) -> list[Task]:
    """All of them, if none is named."""
    wanted = dict.fromkeys(name.strip().lower() for each in names or TASKS for name in each.split(","))
    for name in wanted.keys() - TASKS.keys():
        raise HandloomError(f"--task is {name!r}, but it should be {' or '.join(TASKS)}.")
    return [TASKS[name] for name in wanted]
