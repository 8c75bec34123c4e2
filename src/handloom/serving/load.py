"""Any run, ready to be served."""

import os

from handloom.judges.loading import best_device
from handloom.models.checkpoint import Checkpoint
from handloom.serving.server import Served


def load_served(run: str | os.PathLike[str], source: str | None = None) -> Served:
    fast = best_device().type == "cuda"
    if Checkpoint.open(run).facts.get("kind") == "wam":
        from handloom.serving.arms import ServedArms
        from handloom.serving.wam import WorldPolicy

        return ServedArms(WorldPolicy(run, source=source, fast=fast))
    from handloom.serving.hands import ServedHands
    from handloom.serving.vla import HandPolicy

    return ServedHands(HandPolicy(run, source=source, fast=fast))
