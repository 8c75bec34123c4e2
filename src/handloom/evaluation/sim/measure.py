"""`eval sim`: success rates of a run or a server, and of a run's checkpoints in turn."""

import csv
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from handloom.config import AnyCase, Strict, explained
from handloom.errors import HandloomError, require
from handloom.evaluation.sim.layout import VARIANTS
from handloom.evaluation.sim.tasks import chosen_tasks
from handloom.evaluation.sim.trials import Control, Trial, require_fit, run_trial
from handloom.evaluation.sim.world import shared_world
from handloom.evaluation.success import Outcome, Score, scores
from handloom.files import Place, atomic, write_json
from handloom.progress import Progress, silent
from handloom.serving.remote import connected
from handloom.serving.server import KEY_VARIABLE, Served

FORMAT_VERSION = 1


class Protocol(Strict):
    trials: int = Field(default=50, ge=1, le=100_000)  # of each task in each condition
    tasks: list[str] | None = None
    condition: Annotated[Literal["c2c", "c2r", "both"], AnyCase] = "both"
    control: Annotated[Control | None, AnyCase] = None
    seed: int = Field(default=0, ge=0)
    videos: int | None = Field(default=None, ge=0)  # of each; default: all
    source: str | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Protocol":
        try:
            protocol = cls.model_validate({name: each for name, each in options.items() if each is not None})
        except ValidationError as error:
            raise explained(error, None, cls) from None
        return protocol.model_copy(update={"tasks": [task.name for task in chosen_tasks(protocol.tasks)]})


@dataclass(frozen=True)
class Measured:
    folder: Path
    scores: list[Score]


def _policy(policy: Place, source: str | None) -> AbstractContextManager[Served]:
    if (name := os.fspath(policy)).lower().startswith(("ws://", "wss://")):
        return connected(name, os.environ.get(KEY_VARIABLE, "").strip())
    if "://" in name:
        raise HandloomError(f"{name}: a server's address starts with ws://, as `handloom serve` prints it.")
    from handloom.serving.load import load_served

    return nullcontext(load_served(policy, source))


def _fresh(out: Place | None) -> Path:
    """Results are never written over."""
    numbered = (Path(f"trials-{number}") for number in range(1, 1 << 30))
    folder = Path(out).expanduser() if out else next(each for each in numbered if not each.exists())
    if folder.is_file() or (folder / "results.json").exists():
        raise HandloomError(f"{folder}: holds results already. Choose another -o.")
    return folder


def _measure(policy: Place, protocol: Protocol, folder: Path, progress: Progress) -> list[Score]:
    conditions = [name for name in VARIANTS if protocol.condition in ("both", name.lower())]
    planned, outcomes = list(product(conditions, chosen_tasks(protocol.tasks), range(protocol.trials))), []
    with _policy(policy, protocol.source) as served:
        require_fit(served.metadata, os.fspath(policy))
        for count, (condition, task, number) in enumerate(planned, 1):
            trial = Trial(task=task, condition=condition, seed=protocol.seed, number=number, control=protocol.control)
            films = protocol.videos is None or number < protocol.videos
            done = run_trial(
                shared_world(), served, trial, folder / f"{condition}-{task.name}-{number:03d}.mp4" if films else None
            )
            outcomes.append(
                Outcome(task.name, done, len(task.subtasks), {"condition": condition, "trial": str(number)})
            )
            progress("Trying", count, len(planned))
    with atomic(folder / "trials.csv") as scratch, scratch.open("w", newline="") as file:
        lines = [(*each.labels.values(), each.task, each.done, each.subtasks) for each in outcomes]
        csv.writer(file).writerows([("condition", "trial", "task", "done", "subtasks"), *lines])
    return _saved(folder, protocol, scores(outcomes, ["condition"]))


def _saved(folder: Path, protocol: Protocol, found: list[Score]) -> list[Score]:
    content = {"format_version": FORMAT_VERSION, "protocol": protocol.model_dump(), "scores": list(map(asdict, found))}
    write_json(folder / "results.json", content)
    return found


def eval_sim(policy: Place, out: Place | None = None, *, progress: Progress = silent, **options: Any) -> Measured:
    """`policy` is a run, a checkpoint or a server's URL. `options` are the fields of `Protocol`."""
    protocol, folder = Protocol.of(options), _fresh(out)
    return Measured(folder, _measure(policy, protocol, folder, progress))


def sweep(
    run: Place,
    out: Place | None = None,
    *,
    post_train: Place | None = None,
    steps: int | None = None,
    progress: Progress = silent,
    say: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> Measured:
    """Each checkpoint as it is, or after it has been post-trained on that data. The same `out` resumes those runs."""
    from handloom.evaluation.sim.curve import plot
    from handloom.models.checkpoint import Checkpoint, checkpoints_in
    from handloom.training.train import train

    require("sim", "--sweep", "matplotlib")
    protocol, folder, found = Protocol.of(options), _fresh(out), []
    for path in checkpoints_in(Path(run).expanduser()) or [Checkpoint.open(run).path]:
        facts, own = Checkpoint.open(path, "wam").facts, folder / path.stem
        if post_train:
            path = train(
                "wam", post_train, own / "run", init=path, stage="task", steps=steps, keep=1, progress=progress, say=say
            ).checkpoint
        group = {"steps": str(facts["step"])}
        found += [replace(each, group=group | dict(each.group)) for each in _measure(path, protocol, own, progress)]
    plot(folder / "success.png", found, "Pretraining steps" if post_train else "Training steps")
    return Measured(folder, _saved(folder, protocol, found))
