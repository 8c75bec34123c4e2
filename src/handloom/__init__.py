"""Turns videos of human hands into LeRobot datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from handloom.errors import HandloomError

if TYPE_CHECKING:
    from handloom.pipeline.curate import curate
    from handloom.pipeline.track import track

__all__ = ["HandloomError", "curate", "track"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On first use, so that `handloom --help` need not wait for SciPy and FFmpeg.
    if name in __all__:
        return getattr(import_module(f"handloom.pipeline.{name}"), name)
    raise AttributeError(f"module 'handloom' has no attribute {name!r}")
