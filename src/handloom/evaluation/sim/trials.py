"""Closed-loop trials. The world waits while the policy thinks, so a slow machine gets the same result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from handloom.drawing.overlays import draw_label
from handloom.errors import HandloomError
from handloom.evaluation.sim.layout import VARIANTS, draw_layout
from handloom.evaluation.sim.record import TRIED
from handloom.evaluation.sim.tasks import TASKS, Task
from handloom.evaluation.sim.world import World
from handloom.lerobot.layout import ARM_NAMES
from handloom.loading.mixfile import VIEWS
from handloom.serving.server import Served
from handloom.video.images import Rgb
from handloom.video.write import FromRgb, write

Control = Literal["blank", "wrong-instruction"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    task: Task
    condition: str
    seed: int
    number: int
    control: Control | None = None


def require_fit(metadata: Mapping[str, Any], name: str) -> None:
    if metadata.get("state") != ARM_NAMES or metadata.get("action") != ARM_NAMES:
        raise HandloomError(
            f"{name}: does not move two arms by their poses. Train `wam` on what `handloom sim` records."
        )


def run_trial(world: World, policy: Served, trial: Trial, video: Path | None = None) -> int:
    """How many subtasks were done. The policy gets pictures, the arms' own state and the prompt, and nothing else."""
    task, (fps, steps, frames) = trial.task, (policy.metadata[name] for name in ("fps", "steps", "frames"))
    rng = np.random.default_rng([TRIED, trial.seed, list(TASKS).index(task.name), trial.number])
    world.reset(layout := draw_layout(rng, VARIANTS[trial.condition]))
    prompt = task.instruction.format(layout.colour(int(rng.integers(1, 3)) * (trial.control == "wrong-instruction")))
    session, seen, done, step = policy.session(), [world.pictures()], 0, 0
    film = [(seen[0], 0)]
    while done < len(task.subtasks) and step < task.limit_s * fps:
        images = {view: np.array([each[view] for each in seen]) * np.uint8(trial.control != "blank") for view in VIEWS}
        actions, seen = _checked(session({"images": images, "state": world.state(), "prompt": prompt}), steps), []
        for action in actions:
            world.step(action, 1 / fps)
            step, done = step + 1, task.advanced(world, done)
            is_shown = step % (steps // frames) == 0
            pictures = world.pictures() if is_shown or video else {}
            seen += [pictures] * is_shown
            film += [(pictures, done)] * bool(video)
    if video:
        write(video, map(FromRgb(), _labelled(film, prompt, len(task.subtasks))), fps)
    return done


def _checked(reply: Mapping[str, Any], steps: int) -> np.ndarray:
    actions = np.asarray(reply.get("actions"), float)
    if actions.shape != (steps, len(ARM_NAMES)) or not np.isfinite(actions).all():
        raise HandloomError(
            f"The policy's actions are not {steps} rows of 16 finite numbers. Look at its training loss."
        )
    return actions


def _labelled(film: list[tuple[dict[str, Rgb], int]], prompt: str, subtasks: int) -> Iterator[Rgb]:
    for pictures, done in film:
        wrists = np.hstack([pictures["left_wrist"], pictures["right_wrist"]])
        frame = np.vstack([cv2.resize(pictures["head"], None, fx=2, fy=2), wrists])
        draw_label(frame, prompt)
        draw_label(frame, f"{done} of {subtasks} subtasks", 1, (120, 255, 120) if done == subtasks else (255, 255, 255))
        yield frame
