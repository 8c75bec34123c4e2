"""The hand skeleton, in VITRA's conventions.

The 21 joints are the wrist, then four for each finger from thumb to little. In the right hand's own frame the fingers
point along -x, the thumb is on the +z side and the palm faces -y. A left hand is the right one with x negated, so equal
finger angles give mirrored hands.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handloom.geometry.poses import exp, skew

FINGERS = ("thumb", "index", "middle", "ring", "little")
JOINT_NAMES = ("wrist", *(f"{finger}_{part}" for finger in FINGERS for part in ("1", "2", "3", "tip")))
PARENTS = np.array([0, *(0 if joint % 4 == 1 else joint - 1 for joint in range(1, 21))])
PALM = [0, 2, 5, 9, 13, 17]  # VITRA's palm point is their mean
KNUCKLES = [0, 5, 9, 13, 17]  # with the wrist: the part that does not bend
TIPS = [4, 8, 12, 16, 20]
VITRA_FINGERS = [1, 2, 4, 3, 0]
MIRROR = np.array([[-1.0, 1, 1], [1, 1, 1]])  # by side

# An average adult, flat. Headings turn each finger in the palm's plane, from -x toward the thumb.
BASES_M = 1e-3 * np.array([[-24, -14, 27], [-87, -4, 21], [-91, -1, -2], [-83, -4, -22], [-71, -9, -40]], float)
LENGTHS_M = 1e-3 * np.array([[35, 30, 29], [37, 23, 23], [39, 25, 25], [35, 24, 24], [27, 19, 21]], float)
_HEADINGS = np.radians([45, 2, -7, -14, -33])
_ALONG = np.stack([-np.cos(_HEADINGS), np.zeros(5), np.sin(_HEADINGS)], 1)
_BACK = np.tile([0.0, 1, 0], (5, 1))
_BACK[0] = exp(_ALONG[0] * np.radians(-60)) @ _BACK[0]  # the thumb's nail faces sideways, so it bends across the palm
_BEND = np.cross(_BACK, _ALONG)

# Each finger is a chain of five hinges: spread and bend at its first joint and at its second, then bend at its third.
# Only the thumb spreads at its second joint.
HINGE_AXES = np.stack([_BACK, _BEND, _BACK, _BEND, _BEND], 1)
_HINGE_JOINT = np.array([0, 0, 1, 1, 2])
_FREE = np.array([[True] * 5] + [[True, True, False, True, True]] * 4)
ANGLES = int(_FREE.sum())
_FINGER_OF_ANGLE, _HINGE_OF_ANGLE = np.nonzero(_FREE)
_PIVOT = 1 + 4 * _FINGER_OF_ANGLE + _HINGE_JOINT[_HINGE_OF_ANGLE]
_MOVES = (np.arange(21)[:, None] > _PIVOT) & (np.arange(21)[:, None] <= 4 + 4 * _FINGER_OF_ANGLE)  # joint by angle
_K = skew(HINGE_AXES)


def _by_angle(thumb_deg: list[int], finger_deg: list[int], spread_deg: list[int]) -> np.ndarray:
    return np.radians([*thumb_deg, *(angle for spread in spread_deg for angle in (spread, *finger_deg))])


LOWER_RAD = _by_angle([-60, -35, -25, -25, -30], [-30, -5, -10], [-25, -20, -20, -20])
UPPER_RAD = _by_angle([30, 60, 25, 70, 90], [95, 115, 90], [30, 25, 30, 50])
RELAXED_RAD = _by_angle([-20, 10, 0, 15, 15], [25, 35, 20], [0, 2, 6, 18])


@dataclass(frozen=True, eq=False)
class Skeleton:
    """One person's right hand: where each finger starts, and the lengths of its three bones."""

    bases_m: Float[np.ndarray, "5 3"]
    lengths_m: Float[np.ndarray, "5 3"]

    @cached_property
    def bone_lengths_m(self) -> Float[np.ndarray, "20"]:
        """From each joint but the wrist to its parent."""
        return np.column_stack([np.linalg.norm(self.bases_m, axis=1), self.lengths_m]).ravel()

    @property
    def length_m(self) -> float:
        """From the wrist to the tip of the middle finger."""
        return float(self.bone_lengths_m[8:12].sum())

    def scaled(self, factor: float) -> "Skeleton":
        return Skeleton(self.bases_m * factor, self.lengths_m * factor)

    def joints(self, angles_rad: Float[np.ndarray, "time 21"], side: int) -> Float[np.ndarray, "time 21 3"]:
        """In the wrist's frame."""
        return self._joints(_chain(angles_rad)) * MIRROR[side]

    def joints_with_jacobian(
        self, angles_rad: Float[np.ndarray, "time 21"], side: int
    ) -> tuple[Float[np.ndarray, "time 21 3"], Float[np.ndarray, "time 21 3 21"]]:
        chain = _chain(angles_rad)
        joints = self._joints(chain)
        axes = (chain @ HINGE_AXES[..., None])[..., 0][:, _FREE]
        moved, angle = np.nonzero(_MOVES)
        jacobian = np.zeros((len(joints), 21, ANGLES, 3))
        jacobian[:, moved, angle] = np.cross(axes[:, angle], joints[:, moved] - joints[:, _PIVOT[angle]]) * MIRROR[side]
        return joints * MIRROR[side], jacobian.swapaxes(2, 3)

    def posed(self, fingers_rad: Float[np.ndarray, "*batch 2 45"]) -> Float[np.ndarray, "*batch 2 21 3"]:
        """Both hands from VITRA's angles, each in its wrist's frame."""
        local = Rotation.from_euler("xyz", fingers_rad.reshape(-1, 3)).as_matrix().reshape(-1, 5, 3, 3, 3)
        bones = local[:, np.argsort(VITRA_FINGERS)]
        for bone in (1, 2):
            bones[:, :, bone] = bones[:, :, bone - 1] @ bones[:, :, bone]
        joints = self._ends(bones @ _FLAT_FROM_VITRA_ZERO.swapaxes(2, 3))
        return joints.reshape(*fingers_rad.shape[:-1], 21, 3) * MIRROR[:, None]

    def _joints(self, chain: np.ndarray) -> np.ndarray:
        return self._ends(chain[:, :, [1, 3, 4]])

    def _ends(self, turns: np.ndarray) -> np.ndarray:
        """From the rotation of each bone."""
        bones = (turns @ _ALONG[:, None, :, None])[..., 0] * self.lengths_m[..., None]
        bases = np.broadcast_to(self.bases_m[:, None], (len(turns), 5, 1, 3))
        fingers = np.concatenate([bases, bones], 2).cumsum(2).reshape(-1, 20, 3)
        return np.concatenate([np.zeros((len(turns), 1, 3)), fingers], 1)


AVERAGE = Skeleton(BASES_M, LENGTHS_M)


def _hinges(angles_rad: np.ndarray) -> np.ndarray:
    full = np.zeros((len(angles_rad), 5, 5, 1, 1))
    full[:, _FREE, 0, 0] = angles_rad
    return np.eye(3) + np.sin(full) * _K + (1 - np.cos(full)) * (_K @ _K)


def _chain(angles_rad: np.ndarray) -> np.ndarray:
    """The rotation, in the wrist's frame, after each hinge of each finger."""
    chain = _hinges(angles_rad)
    for hinge in range(1, 5):
        chain[:, :, hinge] = chain[:, :, hinge - 1] @ chain[:, :, hinge]
    return chain


def _flat_from_vitra_zero() -> np.ndarray:
    """With all of VITRA's angles at zero, fingers are not quite straight. This turns each such bone onto ours."""
    heading = np.radians([[50, 35, 40], [5, 0, 0], [-10, -10, -5], [-15, -20, -20], [-35, -35, -30]])
    dip = np.radians([[0, 10, 10], *[[-5, 5, -5]] * 4])
    zero = np.stack([-np.cos(heading) * np.cos(dip), -np.sin(dip), np.sin(heading) * np.cos(dip)], 2)
    roll = np.radians([-25, 0, 0, 0, 0])[:, None] * _ALONG
    axis = np.cross(zero, _ALONG[:, None])
    sine = np.linalg.norm(axis, axis=2, keepdims=True)
    return exp(roll)[:, None] @ exp(axis / sine * np.arcsin(sine))


_FLAT_FROM_VITRA_ZERO = _flat_from_vitra_zero()


def vitra_angles(angles_rad: Float[np.ndarray, "time 21"]) -> Float[np.ndarray, "time 15 3"]:
    """Each joint's rotation against its parent as extrinsic xyz Euler angles: index, middle, little, ring, thumb."""
    bones = _chain(angles_rad)[:, :, [1, 3, 4]] @ _FLAT_FROM_VITRA_ZERO
    bones[:, :, 1:] = bones[:, :, :-1].swapaxes(3, 4) @ bones[:, :, 1:]
    local = bones[:, VITRA_FINGERS]
    return Rotation.from_matrix(local.reshape(-1, 3, 3)).as_euler("xyz").reshape(-1, 15, 3)


def palm(joints: Float[np.ndarray, "*batch 21 3"]) -> Float[np.ndarray, "*batch 3"]:
    return joints[..., PALM, :].mean(-2)


def opening(joints: Float[np.ndarray, "*batch 21 3"]) -> Float[np.ndarray, "*batch"]:
    """The gap from the thumb's tip to those of the index and middle fingers: 0 in a pinch, 1 in a flat hand."""
    gap = np.linalg.norm(joints[..., [8, 12], :] - joints[..., 4:5, :], axis=-1).mean(-1)
    palm_length = np.linalg.norm(joints[..., 9, :] - joints[..., 0, :], axis=-1)
    return np.clip((gap / palm_length - 0.25) / 0.9, 0, 1)
