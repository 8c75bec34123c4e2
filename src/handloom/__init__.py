"""Turns videos of human hands, and robot logs, into LeRobot datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from handloom.errors import HandloomError

if TYPE_CHECKING:
    from handloom.evaluation.predict import predict
    from handloom.evaluation.sim.measure import eval_sim
    from handloom.evaluation.sim.record import sim
    from handloom.loading.dataset import Dataset
    from handloom.loading.mixture import Mixture
    from handloom.pipeline.cache import cache
    from handloom.pipeline.check import check
    from handloom.pipeline.convert import convert
    from handloom.pipeline.curate import curate
    from handloom.pipeline.estimate import estimate
    from handloom.pipeline.mix import mix
    from handloom.pipeline.push import push
    from handloom.pipeline.track import track
    from handloom.reporting.build import report
    from handloom.serving.vla import HandPolicy
    from handloom.serving.wam import WorldPolicy
    from handloom.training.train import train

__all__ = ["Dataset", "HandPolicy", "HandloomError", "Mixture", "cache", "check", "convert", "curate", "estimate"]
__all__ += ["WorldPolicy", "eval_sim", "mix", "predict", "push", "report", "sim", "track", "train"]
__version__ = "0.1.0"
_HOMES = {"Dataset": "loading.dataset", "Mixture": "loading.mixture", "HandPolicy": "serving.vla"}
_HOMES |= {"predict": "evaluation.predict", "train": "training.train", "WorldPolicy": "serving.wam"}
_HOMES |= {"sim": "evaluation.sim.record", "eval_sim": "evaluation.sim.measure", "report": "reporting.build"}


def __getattr__(name: str) -> Any:
    # On first use, so that `handloom --help` need not wait for SciPy and FFmpeg.
    if name in __all__:
        return getattr(import_module(f"handloom.{_HOMES.get(name, f'pipeline.{name}')}"), name)
    raise AttributeError(f"module 'handloom' has no attribute {name!r}")
