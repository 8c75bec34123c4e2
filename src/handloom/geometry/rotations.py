"""The ways in which robots write a rotation."""

import re

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handloom.geometry.poses import nearest_rotation

_WIDTHS = {"wxyz": 4, "xyzw": 4, "axis_angle": 3, "matrix": 9, "6d": 6, "6d_rows": 6}
FORMATS = f"{', '.join(_WIDTHS)}, euler_xyz (about fixed axes, in any order), euler_XYZ (about moving axes)"


def width_of(format: str) -> int | None:
    """None for a format that does not exist."""
    is_euler = re.fullmatch(r"euler_([xyz]{3}|[XYZ]{3})", format) and not re.search(r"(.)\1", format[-3:])
    return 3 if is_euler else _WIDTHS.get(format)


def to_rotation(values: Float[np.ndarray, "row value"], format: str) -> Rotation:
    """Angles are radians. A matrix is written row by row; `6d` is its first two columns."""
    if format in ("wxyz", "xyzw"):
        return Rotation.from_quat(values, scalar_first=format == "wxyz")
    if format == "axis_angle":
        return Rotation.from_rotvec(values)
    if format.startswith("euler_"):
        return Rotation.from_euler(format.removeprefix("euler_"), values)
    if format != "matrix":
        values = np.hstack([values, np.cross(values[:, :3], values[:, 3:])])
    matrix = nearest_rotation(values.reshape(-1, 3, 3))
    return Rotation.from_matrix(matrix.swapaxes(1, 2) if format == "6d" else matrix)
