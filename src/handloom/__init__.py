"""Turns videos of human hands, and robot logs, into LeRobot datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from handloom.errors import HandloomError

if TYPE_CHECKING:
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

__all__ = [
    "Dataset",
    "HandloomError",
    "Mixture",
    "cache",
    "check",
    "convert",
    "curate",
    "estimate",
    "mix",
    "push",
    "track",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On first use, so that `handloom --help` need not wait for SciPy and FFmpeg.
    if name in __all__:
        module = f"loading.{name.lower()}" if name.istitle() else f"pipeline.{name}"
        return getattr(import_module(f"handloom.{module}"), name)
    raise AttributeError(f"module 'handloom' has no attribute {name!r}")
