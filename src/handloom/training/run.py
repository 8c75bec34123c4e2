"""A run's folder: its checkpoints, the optimiser's state at the newest, and its logs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors.torch import load_file

from handloom.errors import HandloomError
from handloom.files import PARTIAL, as_json
from handloom.models.checkpoint import NAME, Checkpoint, checkpoints_in, save
from handloom.training.ranks import Ranks, like, whole
from handloom.training.settings import FREE, Training

MARK = ".handloom-run"
FIXED = ("model", "training", "data")  # the facts that a resumed run must share with its checkpoint


def _optimiser_file(checkpoint: Path) -> Path:
    return checkpoint.with_name(checkpoint.name.replace("step", "optimiser"))


@dataclass(frozen=True)
class Run:
    folder: Path
    ranks: Ranks

    def latest(self, kind: str) -> Checkpoint | None:
        if not (found := checkpoints_in(self.folder)):
            return None
        if not _optimiser_file(found[-1]).exists():
            raise HandloomError(f"{self.folder}: has lost its optimiser's state. Use --init with another -o.")
        return Checkpoint.open(found[-1], kind)

    def require_same(self, checkpoint: Checkpoint, facts: Mapping[str, Any]) -> None:
        new = json.loads(as_json({part: facts[part] for part in FIXED}))
        usual = Training().model_dump(mode="json")  # for settings that are newer than the checkpoint
        for part in FIXED:
            for name, value in new[part].items():
                if name not in FREE and (old := checkpoint.facts[part].get(name, usual.get(name))) != value:
                    raise HandloomError(
                        f"{self.folder}: was trained with {name} = {old}, and this would be {value}. "
                        f"To go on from it all the same, use --init {self.folder} with another -o."
                    )

    def restore(self, checkpoint: Checkpoint, model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
        parameters = dict(model.named_parameters())
        for key, tensor in load_file(_optimiser_file(checkpoint.path)).items():
            name, _, part = key.rpartition("/")
            on_device = parameters[name].device if optimiser.defaults["fused"] else "cpu"
            own = tensor.to(on_device, copy=True) if part == "step" else like(parameters[name], tensor)
            optimiser.state[parameters[name]][part] = own

    def save(
        self, step: int, model: Any, optimiser: torch.optim.Optimizer, facts: Mapping[str, Any], keep: int
    ) -> Path:
        path, (own_facts, attachments) = self.folder / NAME.format(step), model.facts()
        moments = {
            f"{name}/{part}": tensor
            for name, parameter in model.named_parameters()
            for part, tensor in optimiser.state.get(parameter, {}).items()
        }
        # The optimiser first, so that the newest checkpoint can always be resumed.
        self._write(_optimiser_file(path), moments, {})
        self._write(path, model.state_dict() | attachments, {**facts, **own_facts, "step": step})
        if self.ranks.rank == 0:
            stale = set(self.folder.glob("optimiser-*.safetensors")) - {_optimiser_file(path)}
            for old in (*stale, *checkpoints_in(self.folder)[:-keep]):
                old.unlink()
        return path

    def _write(self, path: Path, tensors: Mapping[str, torch.Tensor], facts: Mapping[str, Any]) -> None:
        gathered = ((name, whole(tensor)) for name, tensor in tensors.items())
        here = {name: tensor.cpu() for name, tensor in gathered if self.ranks.rank == 0}
        if self.ranks.rank == 0:
            save(path, here, facts)


@contextmanager
def open_run(out: Path, ranks: Ranks) -> Iterator[Run]:
    folder, refusal = out.expanduser(), None
    with ExitStack() as stack:
        if ranks.rank == 0:
            if folder.exists() and not (folder / MARK).exists() and (folder.is_file() or any(folder.iterdir())):
                refusal = "exists, and is no run of handloom. Choose another -o."
            else:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / MARK).touch()
                try:
                    stack.enter_context(FileLock(folder / ".lock").acquire(timeout=0))
                except Timeout:
                    refusal = "another run is writing it. Wait for that one, or choose another -o."
        if refusal := ranks.gather(refusal)[0]:
            raise HandloomError(f"{out}: {refusal}")
        for left in folder.glob(f"{PARTIAL}*") if ranks.rank == 0 else ():  # by a kill
            left.unlink()
        yield Run(folder, ranks)
