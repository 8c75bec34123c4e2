"""What lies where, and how it looks. A seed gives the same places in both variants."""

import colorsys
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from handloom.evaluation.sim.model import BLOCKS, CLUTTER, MAX_HALF_M, TEXTURE_PX

VARIANTS = {"C2C": "clean", "C2R": "random"}  # by the name of the test
HUES = {"red": 0.0, "green": 1 / 3, "blue": 0.62}
APART_M = 0.1  # leaves room for the open fingers
FIELD_M = np.array([[0.04, 0.36], [0.2, 0.64]])  # of the blocks, within the right arm's reach
PLATES_M = np.array([[-0.09, 0.38], [-0.02, 0.62]])  # beyond them, where that arm does not hide it
STARTS_M = np.array([[[-0.28, 0.45, 0.12], [-0.23, 0.55, 0.18]], [[0.2, 0.4, 0.12], [0.28, 0.6, 0.18]]])


@dataclass(frozen=True, kw_only=True)
class Layout:
    goal: int  # the block that the instruction names
    blocks_m: Float[np.ndarray, "block 2"]
    yaws_rad: Float[np.ndarray, " block"]
    plate_m: Float[np.ndarray, " 2"]
    starts_m: Float[np.ndarray, "2 3"]
    halves_m: Float[np.ndarray, " block"]
    colours: Float[np.ndarray, "block 3"]
    plate_colour: Float[np.ndarray, " 3"]
    table: UInt8[np.ndarray, "y x 3"]
    clutter: Float[np.ndarray, "thing 8"]  # x, y, three sizes, colour
    light: Float[np.ndarray, "2 3"]  # direction and colour
    camera_m: Float[np.ndarray, "2 3"]  # where it is, and what it looks at
    fov_deg: float  # vertical

    def colour(self, shift: int = 0) -> str:
        return list(HUES)[(self.goal + shift) % BLOCKS]


def draw_layout(rng: np.random.Generator, variant: str) -> Layout:
    while True:
        places_m = np.vstack([rng.uniform(FIELD_M[0], FIELD_M[1], (BLOCKS, 2)), rng.uniform(*PLATES_M)])
        if np.linalg.norm(places_m - places_m[:, None], axis=2)[np.triu_indices(BLOCKS + 1, 1)].min() > APART_M:
            break
    clean = Layout(
        goal=int(rng.integers(BLOCKS)),
        blocks_m=places_m[:-1],
        yaws_rad=rng.uniform(-0.25, 0.25, BLOCKS),
        plate_m=places_m[-1],
        starts_m=rng.uniform(STARTS_M[:, 0], STARTS_M[:, 1]),
        halves_m=np.full(BLOCKS, 0.018),
        colours=np.array([colorsys.hsv_to_rgb(hue, 0.9, 0.95) for hue in HUES.values()]),
        plate_colour=np.ones(3),
        table=np.full((TEXTURE_PX, TEXTURE_PX, 3), 90, np.uint8),
        clutter=np.zeros((0, 8)),
        light=np.array([[0.2, 0.4, -1], [0.5, 0.5, 0.5]]),
        camera_m=np.array([[-0.1, 0.5, 0.47], [0.05, 0.5, 0]]),
        fov_deg=42,
    )
    return clean if variant == "clean" else _randomised(clean, rng)


def _randomised(clean: Layout, rng: np.random.Generator) -> Layout:
    """A block's colour still goes by its name, and nothing else on the table is a block or a plate."""

    def muted(count: int) -> np.ndarray:
        return np.array([colorsys.hsv_to_rgb(*each) for each in rng.uniform((0, 0, 0.2), (1, 0.5, 0.7), (count, 3))])

    cells, things_m = int(rng.choice([2, 4, 16, 32])), np.vstack([clean.blocks_m, clean.plate_m])
    smoothing = (cv2.INTER_NEAREST, cv2.INTER_CUBIC)[rng.integers(2)]
    shares = cv2.resize(rng.random((cells, cells)), (TEXTURE_PX, TEXTURE_PX), interpolation=smoothing).clip(0, 1)
    places_m = rng.uniform(PLATES_M[0] - 0.07, FIELD_M[1] + 0.05, (20 * CLUTTER, 2))
    places_m = places_m[np.linalg.norm(places_m[:, None] - things_m, axis=2).min(1) > APART_M][:CLUTTER]
    shades = rng.uniform((-0.05, 0.65, 0.65), (0.05, 1, 1), (BLOCKS, 3)) + [(hue, 0, 0) for hue in HUES.values()]
    return replace(
        clean,
        halves_m=rng.uniform(0.015, MAX_HALF_M, BLOCKS),
        colours=np.array([colorsys.hsv_to_rgb(hue % 1, *rest) for hue, *rest in shades]),
        plate_colour=rng.uniform(0.8, 1, 3),
        table=(255 * np.dstack([shares, 1 - shares]) @ muted(2)).astype(np.uint8),
        clutter=np.hstack([places_m, rng.uniform(0.008, 0.022, (len(places_m), 3)), muted(len(places_m))]),
        light=np.array([[*rng.uniform(-0.8, 0.8, 2), -1], rng.uniform(0.3, 0.7) * rng.uniform(0.8, 1.2, 3)]),
        camera_m=clean.camera_m + rng.uniform(-1, 1, (2, 3)) * [[0.02], [0.01]],
        fov_deg=clean.fov_deg + rng.uniform(-1, 1),
    )
