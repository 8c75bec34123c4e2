"""Single sightings in 3D, and the skeleton that they agree on."""

import numpy as np
from jaxtyping import Float

from handloom.geometry.arms import RIGHT
from handloom.geometry.hand import ANGLES, AVERAGE, KNUCKLES, MIRROR, PARENTS, Skeleton
from handloom.geometry.lens import Lens
from handloom.geometry.poses import nearest_rotation

_SIZE_PAIRS = np.array([(0, 5), (0, 9), (0, 13), (0, 17), (5, 17), (0, 2), (5, 6), (9, 10), (13, 14), (2, 3)]).T


def size(joints: Float[np.ndarray, "*batch 21 3"]) -> Float[np.ndarray, "*batch"]:
    """A sum of lengths that hardly change as the fingers move."""
    return np.linalg.norm(joints[..., _SIZE_PAIRS[0], :] - joints[..., _SIZE_PAIRS[1], :], axis=-1).sum(-1)


def skeleton_size(skeleton: Skeleton) -> float:
    return float(size(skeleton.joints(np.zeros((1, ANGLES)), RIGHT))[0])


def lift(sightings: np.ndarray, lens: Lens, skeleton: Skeleton) -> Float[np.ndarray, "sighting 21 3"]:
    """Joints in the camera's frame, at the distance where they have the skeleton's size."""
    pixels = sightings["pixels"].astype(float)
    centre = pixels.mean(1, keepdims=True)
    rad_per_px = np.linalg.norm(lens.rays(centre + np.eye(2)) - lens.rays(centre), axis=-1).mean(1, keepdims=True)
    depth_px = sightings["depth_px"] - sightings["depth_px"].mean(1, keepdims=True)
    joints = lens.rays(pixels) * (1 + depth_px * rad_per_px)[..., None]
    return joints * (skeleton_size(skeleton) / size(joints))[:, None, None]


def palm_rotation(joints: Float[np.ndarray, "time 21 3"], side: int) -> Float[np.ndarray, "time 3 3"]:
    """Turns the wrist's frame into that of `joints`."""
    rigid = [*KNUCKLES, 1]
    model = AVERAGE.joints(np.zeros((1, 21)), side)[0, rigid]
    return nearest_rotation(joints[:, rigid].swapaxes(1, 2) @ (model - model.mean(0)))


def in_wrist_frame(joints: Float[np.ndarray, "time 21 3"], side: int) -> Float[np.ndarray, "time 21 3"]:
    """As a right hand, whichever it is."""
    return (joints - joints[:, :1]) @ palm_rotation(joints, side) * MIRROR[side]


def measure_skeleton(local: Float[np.ndarray, "time 21 3"], trust: float = 1.0) -> Skeleton:
    """The median proportions of hands `in_wrist_frame`, `trust` of the way from the average hand's."""
    if not len(local):
        return AVERAGE
    bases_m = np.median(local[:, 1::4], 0)
    lengths_m = np.median(np.linalg.norm(local - local[:, PARENTS], axis=-1), 0)[1:].reshape(5, 4)[:, 1:]
    return Skeleton(
        AVERAGE.bases_m + trust * (bases_m - AVERAGE.bases_m),
        AVERAGE.lengths_m + trust * (lengths_m - AVERAGE.lengths_m),
    )
