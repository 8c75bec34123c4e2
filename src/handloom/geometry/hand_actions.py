"""VITRA's 51 values for one hand, all in one camera. Rotations are extrinsic xyz Euler angles."""

import warnings

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

WRIST_VALUES, FINGER_VALUES = 6, 45
HAND_VALUES = WRIST_VALUES + FINGER_VALUES


def to_euler(rotation: Float[np.ndarray, "*batch 3 3"]) -> Float[np.ndarray, "*batch 3"]:
    with warnings.catch_warnings(action="ignore"):  # at gimbal lock, the angles still give the rotation
        return Rotation.from_matrix(rotation.reshape(-1, 3, 3)).as_euler("xyz").reshape(rotation.shape[:-1])


def hand_state(
    camera_from_wrist: Float[np.ndarray, "*batch 4 4"], fingers_rad: Float[np.ndarray, "*batch 45"]
) -> Float[np.ndarray, "*batch 51"]:
    return np.concatenate([camera_from_wrist[..., :3, 3], to_euler(camera_from_wrist[..., :3, :3]), fingers_rad], -1)


def hand_step(
    before: Float[np.ndarray, "*batch 4 4"],
    after: Float[np.ndarray, "*batch 4 4"],
    fingers_rad: Float[np.ndarray, "*batch 45"],
) -> Float[np.ndarray, "*batch 51"]:
    """The wrist's shift and turn along the camera's axes, and the fingers as they are afterwards."""
    turn = after[..., :3, :3] @ before[..., :3, :3].swapaxes(-1, -2)
    return np.concatenate([after[..., :3, 3] - before[..., :3, 3], to_euler(turn), fingers_rad], -1)


def follow_steps(
    start: Float[np.ndarray, "hand 4 4"], steps: Float[np.ndarray, "step hand 51"]
) -> Float[np.ndarray, "time hand 4 4"]:
    """The wrists before and after each step."""
    turns = Rotation.from_euler("xyz", steps[..., 3:WRIST_VALUES].reshape(-1, 3)).as_matrix()
    wrists = np.tile(start, (len(steps) + 1, 1, 1, 1))
    wrists[1:, :, :3, 3] += steps[..., :3].cumsum(0)
    for step, turn in enumerate(turns.reshape(len(steps), -1, 3, 3)):
        wrists[step + 1, :, :3, :3] = turn @ wrists[step, :, :3, :3]
    return wrists
