"""Rigid poses as 4x4 matrices, batched over any leading axes. `a_from_b` maps points in b to points in a."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handloom.geometry.arms import continuous


def pose(
    rotation: Float[np.ndarray, "*batch 3 3"], position_m: Float[np.ndarray, "*batch 3"]
) -> Float[np.ndarray, "*batch 4 4"]:
    matrix = np.zeros((*rotation.shape[:-2], 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = rotation, position_m, 1
    return matrix


def identity(count: int) -> Float[np.ndarray, "time 4 4"]:
    return np.tile(np.eye(4), (count, 1, 1))


def invert(a_from_b: Float[np.ndarray, "*batch 4 4"]) -> Float[np.ndarray, "*batch 4 4"]:
    rotation = a_from_b[..., :3, :3].swapaxes(-1, -2)
    return pose(rotation, -(rotation @ a_from_b[..., :3, 3:])[..., 0])


def transform(
    a_from_b: Float[np.ndarray, "*#batch 4 4"], points_b: Float[np.ndarray, "*#batch point 3"]
) -> Float[np.ndarray, "*batch point 3"]:
    return points_b @ a_from_b[..., :3, :3].swapaxes(-1, -2) + a_from_b[..., None, :3, 3]


def exp(rotvec: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3 3"]:
    return Rotation.from_rotvec(rotvec.reshape(-1, 3)).as_matrix().reshape(*rotvec.shape, 3)


def log(rotation: Float[np.ndarray, "*batch 3 3"]) -> Float[np.ndarray, "*batch 3"]:
    return Rotation.from_matrix(rotation.reshape(-1, 3, 3)).as_rotvec().reshape(rotation.shape[:-1])


def skew(vector: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3 3"]:
    """The matrix of `np.cross(vector, ...)`."""
    matrix = np.zeros((*vector.shape, 3))
    matrix[..., [2, 0, 1], [1, 2, 0]] = vector
    matrix[..., [1, 2, 0], [2, 0, 1]] = -vector
    return matrix


def nearest_rotation(matrix: Float[np.ndarray, "*batch 3 3"]) -> Float[np.ndarray, "*batch 3 3"]:
    u, _, vt = np.linalg.svd(matrix)
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[..., None]
    return u @ vt


def blend(
    first: Float[np.ndarray, "time 4 4"], second: Float[np.ndarray, "time 4 4"], share: Float[np.ndarray, " time"]
) -> Float[np.ndarray, "time 4 4"]:
    """`share` of the way from `first` to `second`, by the shortest turn."""
    turn = log(second[:, :3, :3] @ first[:, :3, :3].swapaxes(1, 2))
    shift = second[:, :3, 3] - first[:, :3, 3]
    return pose(exp(share[:, None] * turn) @ first[:, :3, :3], first[:, :3, 3] + share[:, None] * shift)


def to_xyz_wxyz(poses: Float[np.ndarray, "time 4 4"]) -> Float[np.ndarray, "time 7"]:
    quat_wxyz = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True, scalar_first=True)
    return np.concatenate([poses[:, :3, 3], continuous(quat_wxyz)], 1)


def from_xyz_wxyz(rows: Float[np.ndarray, "time 7"]) -> Float[np.ndarray, "time 4 4"]:
    return pose(Rotation.from_quat(rows[:, 3:], scalar_first=True).as_matrix(), rows[:, :3])


def arm_poses(arms: Float[np.ndarray, "time 16"]) -> Float[np.ndarray, "time 2 4 4"]:
    return from_xyz_wxyz(arms.reshape(-1, 8)[:, :7]).reshape(-1, 2, 4, 4)


def arm_values(
    poses: Float[np.ndarray, "time 2 4 4"], gripper: Float[np.ndarray, "time 2"]
) -> Float[np.ndarray, "time 16"]:
    return np.column_stack([part for side in range(2) for part in (to_xyz_wxyz(poses[:, side]), gripper[:, side])])


def moved_arms(
    new_from_old: Float[np.ndarray, "#time #side 4 4"], arms: Float[np.ndarray, "time 16"]
) -> Float[np.ndarray, "time 16"]:
    return arm_values(new_from_old @ arm_poses(arms), arms[:, 7::8])
