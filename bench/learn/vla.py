"""Trains the tiny VLA from nothing on rendered reaches, and measures it on scenes that it has not seen."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.commands import command
from tests.teledata import record

REACHES, SHARES, ROBOT_EPISODES, ROBOT_STEPS = 1000, (1, 0.2, 0.04), 40, 500


def measured(name: str, run: Path, scenes: Path) -> None:
    output = command("eval", "grasp", run, scenes, "--json")
    found = json.loads(output[output.index("{") :])
    cm = {key: f"{100 * value:4.1f}" for key, value in found.items() if key.endswith("_m")}
    own = f"mean {cm['mean_m']} cm, median {cm['median_m']}, {found['mean_m'] / found['start_m']:.2f} of the start"
    other = (
        f"another object: {cm['other_m']} cm if named, {cm['unasked_m']} if not, followed in {found['followed']:.0%}"
    )
    print(f"{name:28}{own}; {other}", flush=True)


def on_people(folder: Path, share: float) -> None:
    (config := folder / f"{share}.toml").write_text(f"data_share = {share}")
    command("train", "vla", folder / "reaches", "-o", folder / f"run-{share}", "--preset", "tiny", "--config", config)
    measured(f"{round(share * REACHES):,} reaches", folder / f"run-{share}", folder / "scenes")
    if share == 1:
        print(command("eval", "offline", folder / "run-1", folder / "reaches").partition("\n")[2], flush=True)
        on_a_robot(folder)


def on_a_robot(folder: Path) -> None:
    for number in range(ROBOT_EPISODES):
        record(folder / "teledata", number)
    command("curate", folder / "teledata", "-o", folder / "robot", "--review", "none", "--workers", 1)
    for name, flags in (("fine-tuned", ("--init", folder / "run-1")), ("from scratch", ("--preset", "tiny"))):
        command("train", "vla", folder / "robot", "-o", folder / name, "--steps", ROBOT_STEPS, *flags)
        measured(f"robot, {name}", folder / name, folder / "scenes")


def learn(folder: Path) -> None:
    command("eval", "scenes", "-o", folder / "scenes")
    command("eval", "scenes", "-o", folder / "reaches", "--reaches", "--count", REACHES)
    command("cache", folder / "reaches")
    with ThreadPoolExecutor(min(len(SHARES), os.cpu_count() or 1)) as runs:
        list(runs.map(on_people, [folder] * len(SHARES), SHARES))
