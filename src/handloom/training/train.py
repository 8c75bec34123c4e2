"""`train`: a dataset or mixture in, a run out."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from handloom.errors import HandloomError
from handloom.files import Place
from handloom.progress import Progress, silent
from handloom.training.ranks import join_ranks
from handloom.training.run import open_run
from handloom.training.settings import Given
from handloom.training.trainer import Trained, Trainer

KINDS = ("vla", "wam")  # each a module with a `make_job`. Only one is imported, as `transformers` takes seconds


def train(
    kind: str,
    data: Place,
    out: Place,
    *,
    init: Place | None = None,
    config: Place | None = None,
    progress: Progress = silent,
    say: Callable[[str], None] = lambda line: None,
    **flags: Any,
) -> Trained:
    """Writes or resumes the run `out`. `flags` are settings, as in a config file."""
    if kind not in KINDS:
        raise HandloomError(f"There is no model {kind!r}. Choose {' or '.join(KINDS)}.")
    given = Given.read(config, flags)
    with join_ranks(given.values.get("device")) as ranks, open_run(Path(out), ranks) as run:
        job = import_module(f"handloom.training.{kind}").make_job(
            os.fspath(data), run, os.fspath(init) if init else None, given, silent if ranks.rank else progress
        )
        trainer = Trainer(job, run)
        if ranks.rank:
            return trainer.train(silent, lambda line: None)
        learning = sum(each.numel() for each in job.model.parameters() if each.requires_grad)
        place = ranks.device.type + f" x {ranks.count}" * (ranks.count > 1)
        say(f"{job.facts['preset']}: {learning / 1e6:,.1f}M weights, {len(job.samples.mixture):,} windows, on {place}")
        if len(sources := job.facts["sources"]) > 1:
            say(", ".join(f"{each['name']} {each['share']:.0%}" for each in sources))
        return trainer.train(progress, say)
