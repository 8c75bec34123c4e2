"""`sim`: the experts' demonstrations, as a dataset."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float

from handloom.config import picture_size
from handloom.episode import Clip, Episode
from handloom.errors import HandloomError
from handloom.evaluation.rendered import Rendered
from handloom.evaluation.sim.layout import VARIANTS, Layout, draw_layout
from handloom.evaluation.sim.model import find_assets, import_mujoco
from handloom.evaluation.sim.tasks import HOVER_M, TASKS, Task, chosen_tasks
from handloom.evaluation.sim.world import SIZE, World, shared_world
from handloom.files import digest
from handloom.geometry.arms import RIGHT
from handloom.lerobot.layout import ACTION, ARM_FEATURES, FORMATS, STATE, VALID_ACTION, VALID_STATE
from handloom.loading.mixfile import VIEWS
from handloom.pipeline.workspace import new_folder
from handloom.progress import Progress, silent
from handloom.video.images import Rgb
from handloom.video.read import sized
from handloom.video.stills import Stills

RECORDED, TRIED = 0, 1  # two streams of layouts that never meet
FPS, ROBOT = 10, "aloha_sim"
NUDGE_M, ATTEMPTS = 0.03, 10


@dataclass(frozen=True)
class Demonstration:
    states: Float[np.ndarray, "time 16"]
    actions: Float[np.ndarray, "time 16"]
    pictures: list[dict[str, Rgb]]
    ends: list[int]  # the row past each subtask that was done


def demonstrate(
    world: World, task: Task, layout: Layout, rng: np.random.Generator, fps: int, *, films: bool = True
) -> Demonstration:
    """The right arm is nudged off its path while it is clear of things, so that a policy sees how to come back."""
    world.reset(layout)
    actions, states, pictures, ends = task.expert(layout).commands(fps), [], [], list[int]()
    knots_m = rng.normal(0, NUDGE_M, (2 + 2 * len(actions) // fps, 3)) * (1, 1, 0.3)
    nudges_m = np.column_stack(
        [np.interp(2 * np.arange(len(actions)) / fps, range(len(axis)), axis) for axis in knots_m.T]
    )
    for row, action in enumerate(actions):
        states.append(world.state())
        pictures += [world.pictures()] if films else []
        arms = action.reshape(2, 8).copy()
        height = (arms[RIGHT, 2] - HOVER_M / 2) / (HOVER_M / 2)
        is_down = np.allclose(arms[RIGHT, 3:7], actions[0, 11:15])
        arms[RIGHT, :3] += nudges_m[row] * np.clip(height, 0, 1) * is_down
        world.step(arms.ravel(), 1 / fps)
        ends += [row + 1] * (task.advanced(world, len(ends)) - len(ends))
    return Demonstration(np.array(states), actions, pictures, ends)


def _rows(pictures: list[Rgb], rows: np.ndarray) -> Iterator[Rgb]:
    return (pictures[row] for row in rows)


def _episode(names: list[str], variant: str, fps: int, size: tuple[int, int], seed: int, number: int) -> Episode:
    task, rng = TASKS[names[number % len(names)]], np.random.default_rng([RECORDED, seed, number])
    for _ in range(ATTEMPTS):  # a failure is no demonstration
        layout = draw_layout(rng, variant)
        if len((shown := demonstrate(shared_world(size), task, layout, rng, fps)).ends) == len(task.subtasks):
            break
    else:
        raise HandloomError(f"The expert cannot do {task.name} at {fps} fps. Choose a higher --fps.")
    rows, valid = np.arange(len(shown.actions)), np.ones((len(shown.actions), 2), bool)
    episode = Episode(
        source=f"{task.name}-{variant}-{seed}-{number}",
        content_id=digest("sim", task.name, variant, seed, number),
        fps=fps,
        start_row=0,
        clips={
            view: Clip.plain(Stills(partial(_rows, [each[view] for each in shown.pictures]), *size), rows)
            for view in VIEWS
        },
        columns={STATE: shown.states, ACTION: shown.actions, VALID_STATE: valid, VALID_ACTION: valid},
        origin={"task": task.instruction.format(layout.colour())},
    )
    spans = [
        replace(episode.span(start, stop, each.hand), caption=each.caption.format(layout.colour()), author="source")
        for each, (start, stop) in zip(task.subtasks, pairwise([0, *shown.ends[:-1], len(rows)]), strict=True)
    ]
    return replace(episode, spans=tuple(spans))


def sim(
    out: str | os.PathLike[str],
    *,
    episodes: int = 50,
    tasks: list[str] | None = None,
    variant: str = "clean",
    fps: int = FPS,
    size: int | str | tuple[int, int] = SIZE,
    format: str = "v2.1",
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = silent,
) -> Path:
    """`episodes` in all, which the tasks take in turns."""
    names, pixels = [task.name for task in chosen_tasks(tasks)], sized(SIZE, picture_size(size) or SIZE)
    if (look := variant.strip().lower()) not in VARIANTS.values():
        raise HandloomError(f"--variant is {variant!r}, but it should be clean or random.")
    if format not in FORMATS:
        raise HandloomError(f"--format is {format!r}, but it should be {' or '.join(FORMATS)}.")
    if episodes < 1 or not 5 <= fps <= 100:
        raise HandloomError("--episodes should be at least 1, and --fps from 5 to 100.")
    import_mujoco(), find_assets()  # what is missing is said once, and fetched once
    sizes = {str(view): pixels for view in VIEWS}
    kind = Rendered(fps=fps, sizes=sizes, features=ARM_FEATURES, robot=ROBOT, recipe="robot", format=format)
    with new_folder(Path(out), []) as (root, scratch):
        kind.write(root, scratch, partial(_episode, names, look, fps, pixels, seed), episodes, progress, workers)
    return Path(out).expanduser()
