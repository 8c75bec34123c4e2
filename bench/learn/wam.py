"""The tiny world-action model on the simulator's demonstrations, measured on layouts that it has not seen."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench.commands import command
from handloom.evaluation.sim.layout import VARIANTS, draw_layout
from handloom.evaluation.sim.record import FPS, demonstrate
from handloom.evaluation.sim.tasks import TASKS
from handloom.evaluation.sim.world import shared_world

DEMONSTRATIONS, VIDEOS, EXPERT_TRIALS = 1500, 400, 100


def experts() -> None:
    for task in TASKS.values():
        for variant in VARIANTS.values():
            rngs = (np.random.default_rng([2, number]) for number in range(EXPERT_TRIALS))
            shown = (
                demonstrate(shared_world(), task, draw_layout(rng, variant), rng, FPS, films=False) for rng in rngs
            )
            done = sum(len(each.ends) == len(task.subtasks) for each in shown)
            print(f"expert, {task.name}, {variant}: {done} of {EXPERT_TRIALS}", flush=True)


def measured(name: str, run: Path, *flags: str) -> None:
    out = run.with_name(re.sub(r"\W+", "-", f"trials {name}"))
    command("eval", "sim", run, "-o", out, "--videos", 3, *flags)
    for each in json.loads((out / "results.json").read_bytes())["scores"]:
        low, high = each["sr_interval"]
        figures = f"SR {each['sr']:4.0%} ({low:.0%} to {high:.0%}), PSR {each['psr']:4.0%}"
        print(f"{name:20}{each['group']['condition']} {each['task']:10}{figures}", flush=True)


def train(data: Path, run: Path, *flags: object) -> Path:
    command("train", "wam", data, "-o", run, "--preset", "tiny", *flags)
    return run


def from_scratch(folder: Path) -> None:
    measured("from scratch", run := train(folder / "clean", folder / "scratch"))
    for control in ("blank", "wrong-instruction"):
        measured(control, run, "--condition", "c2c", "--control", control)
    (config := folder / "still.toml").write_text("rate = 0\nbackbone_rate = 0")
    untrained = train(folder / "clean", folder / "untrained", "--steps", 1, "--config", config)
    measured("untrained", untrained, "--condition", "c2c")
    experts()


def pretrained(folder: Path) -> None:
    command("sim", "-o", folder / "random", "--episodes", VIDEOS, "--variant", "random", "--seed", 1, "--workers", 1)
    command("cache", folder / "random", "--preset", "tiny")
    general = train(folder / "random", folder / "general", "--stage", "general")
    measured("pretrained", train(folder / "clean", folder / "pretrained", "--init", general))


def learn(folder: Path) -> None:
    command("sim", "-o", folder / "clean", "--episodes", DEMONSTRATIONS, "--format", "v3.0")
    command("cache", folder / "clean", "--preset", "tiny")
    with ThreadPoolExecutor(2) as runs:
        list(runs.map(lambda job: job(folder), (from_scratch, pretrained)))
