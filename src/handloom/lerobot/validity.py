"""The flags by which a dataset says which of its rows to believe."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool

from handloom.geometry.arms import SIDES
from handloom.lerobot.channels import role_of, side_of, words
from handloom.lerobot.layout import VALID_ACTION, VALID_CAMERA, VALID_STATE, Features

SWAM_FLAGS = ("slam_diagnostics_valid_mask.", "width_valid_mask.")  # its own loader drops a row if any is false


def flag_columns(features: Features) -> list[str]:
    return [
        name
        for name, feature in features.items()
        if "valid" in words(name)
        and name != VALID_CAMERA
        and not name.startswith(("annotation.", "source."))
        and feature["dtype"].startswith(("bool", "int", "uint"))
        and feature["shape"] in ([1], [2])
    ]


def valid_arms(
    numbers: Callable[[str], np.ndarray], rows: int, columns: list[str], role: str
) -> Bool[np.ndarray, "row 2"]:
    """A flag that names no side holds for both."""
    valid = np.ones((rows, 2), bool)
    for name in columns:
        own_role = {VALID_STATE: "state", VALID_ACTION: "action"}.get(name) or role_of(name)
        if own_role in (role, None):
            side = None if name.startswith(SWAM_FLAGS) else side_of(name)
            sides = [SIDES.index(side)] if side else [0, 1]
            valid[:, sides] &= (numbers(name) > 0)[:, : len(sides)]
    return valid
