"""A hand and its forearm, as rounded limbs."""

from collections.abc import Iterator

import numpy as np

from handloom.demo import textures
from handloom.demo.canvas import Canvas, Colour
from handloom.geometry.hand import MIRROR

SKIN, NAIL, SLEEVE = (232, 178, 150), (240, 200, 190), (70, 96, 130)
_FINGER_RADII_M = 1e-3 * np.array(
    [[19, 13, 10.5, 8.5], [11.5, 9.5, 8.3, 7], [11.5, 9.7, 8.4, 7.2], [11, 9.2, 8, 6.8], [10, 8.2, 7.2, 6.2]]
)
Limb = tuple[np.ndarray, tuple[float, float], Colour]


def skin_grain(rng: np.random.Generator) -> np.ndarray:
    return 1 + 0.016 * textures.noise(rng, (256, 256), (8, 8)) + 0.012 * textures.noise(rng, (256, 256), (24, 24))


def draw_hand(
    canvas: Canvas, joints: np.ndarray, side: int, elbow_m: np.ndarray, grain: np.ndarray, paint: Colour | None = None
) -> list[Limb]:
    """`paint` covers all of it, as on a robot."""
    axes = np.linalg.qr(np.column_stack([joints[9] - joints[0], joints[5] - joints[17]]))[0]
    axes *= np.sign((joints[[9, 5]] - joints[[0, 17]]) @ axes).diagonal()
    limbs = list(_limbs(joints, side, elbow_m))
    for ends_m, radii_m, colour in limbs:
        canvas.limb(ends_m, radii_m, paint or colour, grain, axes)
    return limbs


def _limbs(joints: np.ndarray, side: int, elbow_m: np.ndarray) -> Iterator[Limb]:
    across = joints[5] - joints[17]
    back = np.cross(across, joints[9] - joints[0]) * MIRROR[side, 0]
    back /= np.linalg.norm(back)
    toward_elbow = elbow_m - joints[0]
    toward_elbow /= np.linalg.norm(toward_elbow)
    for finger, radii_m in enumerate(_FINGER_RADII_M.tolist()):
        chain = joints[1 + 4 * finger : 5 + 4 * finger].copy()
        tip = (chain[3] - chain[2]) / np.linalg.norm(chain[3] - chain[2])
        chain[3] -= 0.5 * radii_m[3] * tip
        root = joints[0] + (0.2 - 0.1 * finger) * across
        yield np.array([root, chain[0]]), (0.018, radii_m[0] + 0.001), SKIN
        for bone in range(3):
            yield chain[bone : bone + 2], (radii_m[bone], radii_m[bone + 1]), SKIN
        up = (back if finger else back + 20 * across) - tip * (back @ tip)
        nail = chain[3] + 0.0028 * up / np.linalg.norm(up)
        yield np.array([nail - 0.005 * tip, nail]), (0.72 * radii_m[3],) * 2, NAIL
    yield np.array([joints[2], (2 * joints[5] + joints[0]) / 3]), (0.011, 0.013), SKIN  # the web of the thumb
    for offset in (-0.13 * across, 0.13 * across):
        yield joints[0] + offset + np.outer([0, 0.13], toward_elbow), (0.019, 0.028), SKIN
    yield joints[0] + np.outer([0.15, 0.32], toward_elbow), (0.04, 0.047), SLEEVE
