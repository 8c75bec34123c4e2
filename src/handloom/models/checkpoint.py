"""A checkpoint is one safetensors file, whose header holds settings and statistics as JSON. Nothing is unpickled."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from handloom.errors import COPY_AGAIN, HandloomError
from handloom.files import as_json, atomic

FORMAT_VERSION = 1
NAME = "step-{:07d}.safetensors"


def checkpoints_in(run: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run.glob("step-[0-9]*.safetensors"))


def save(path: Path, tensors: Mapping[str, torch.Tensor], facts: Mapping[str, Any]) -> None:
    header = {"handloom": as_json({"format_version": FORMAT_VERSION, **facts})}
    with atomic(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            save_file({name: each.contiguous() for name, each in tensors.items()}, scratch, header)
        except SafetensorError as error:
            raise HandloomError(
                f"{path}: cannot be written ({error}). Mend that and run it again: it resumes."
            ) from error
        scratch.chmod(usual_mode)  # safetensors lets only the owner read
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())  # older ones are deleted next, so this one must outlast a power cut


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    facts: dict[str, Any]

    @classmethod
    def open(cls, place: str | os.PathLike[str], kind: str | None = None) -> Self:
        """A file, or the newest of a run."""
        path = Path(place).expanduser()
        if not (found := [path] if path.is_file() else checkpoints_in(path)):
            raise HandloomError(f"{place}: holds no checkpoint. Name a folder that `handloom train` has written.")
        try:
            with safe_open(found[-1], "pt") as file:
                facts = json.loads((file.metadata() or {})["handloom"])
        except (SafetensorError, KeyError, ValueError) as error:
            raise HandloomError(f"{found[-1]}: is damaged, or no checkpoint of handloom. {COPY_AGAIN}") from error
        if facts["format_version"] > FORMAT_VERSION:
            raise HandloomError(f"{found[-1]}: has a format that is newer than this handloom. Upgrade it.")
        if kind and facts.get("kind") != kind:
            raise HandloomError(f"{found[-1]}: holds no {kind} model. Name a run of `handloom train {kind}`.")
        return cls(found[-1], facts)

    def source(self, name: str | None, preference: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
        """The facts of a dataset that it was trained on: the one named, else the preferred with the largest share."""
        sources: dict[str, dict[str, Any]] = {each["name"]: each for each in self.facts["sources"]}
        if name is not None and name not in sources:
            remedy = f"Choose --source from {', '.join(sources)}."
            raise HandloomError(f"{self.path.parent}: was not trained on {name!r}. {remedy}")
        return sources[name] if name else max(sources.values(), key=lambda each: (preference(each), each["share"]))

    def tensors(self) -> dict[str, torch.Tensor]:
        return load_file(self.path)
