"""Pickles of arrays and plain values, and nothing that could run code."""

import pickle
from typing import IO, Any

import numpy as np

from handloom.errors import BadInput

_ALLOWED = {("numpy", name): getattr(np, name) for name in ("ndarray", "dtype")}
_ALLOWED |= {
    (f"numpy.{package}.multiarray", name): getattr(np._core.multiarray, name)  # type: ignore[attr-defined]
    for package in ("core", "_core")  # NumPy 1 and 2
    for name in ("_reconstruct", "scalar")
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise BadInput("unsafe_pickle", f"is a pickle that calls {module}.{name}, so it was not opened.")
        return _ALLOWED[module, name]


def load_arrays(file: IO[bytes]) -> Any:
    try:
        return _ArraysOnly(file).load()
    except pickle.UnpicklingError as error:
        raise ValueError(error) from error
