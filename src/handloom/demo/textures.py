"""Procedural pictures for the demo's surfaces, as RGB."""

import cv2
import numpy as np

from handloom.demo.script import PLATE_M

PX_PER_M = 800
TABLE_CORNER_M = np.array([-1.3, -0.3])  # x and z
WALL_Z_M = 0.8


def noise(rng: np.random.Generator, shape: tuple[int, int], grain_px: tuple[int, int]) -> np.ndarray:
    coarse = rng.standard_normal((shape[0] // grain_px[0] + 2, shape[1] // grain_px[1] + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def table(rng: np.random.Generator) -> np.ndarray:
    shape = (round((WALL_Z_M - TABLE_CORNER_M[1]) * PX_PER_M), round(-2 * TABLE_CORNER_M[0] * PX_PER_M))
    rings = np.sin(np.arange(shape[0])[:, None] / 3.5 + 4 * noise(rng, shape, (70, 330)))
    shade = 1 + 0.06 * rings + 0.05 * noise(rng, shape, (3, 30)) + 0.035 * noise(rng, shape, (5, 6))
    shade[::130] = shade[1::130] = 0.55  # seams between planks
    picture = np.clip(shade[..., None] * (124, 92, 66), 0, 255).astype(np.uint8)

    def at(x_m: float, z_m: float) -> list[int]:
        return ((np.array([x_m, z_m]) - TABLE_CORNER_M) * PX_PER_M).astype(int).tolist()

    for row, column in np.ndindex(9, 13):  # a checked mat
        x_m, z_m = -0.6 + 0.022 * column, 0.5 + 0.022 * row
        blue = 30 * (row % 2 + column % 2)
        cv2.rectangle(picture, at(x_m, z_m), at(x_m + 0.022, z_m + 0.022), (215 - 2 * blue, 220 - blue, 225), -1)
    cv2.rectangle(picture, at(0.36, 0.4), at(0.52, 0.62), (232, 230, 220), -1)  # a note
    for z_m in np.arange(0.43, 0.6, 0.018):
        for x_m in np.arange(0.375, 0.49, 0.032):
            cv2.line(picture, at(x_m, z_m), at(x_m + rng.uniform(0.01, 0.027), z_m), (70, 75, 110), 3)
    for radius_m, grey in ((0.088, 70), (0.085, 236), (0.062, 205), (0.058, 226)):
        cv2.circle(picture, at(*PLATE_M[::2]), round(radius_m * PX_PER_M), (grey,) * 3, -1, cv2.LINE_AA)
    return cv2.GaussianBlur(picture, (0, 0), 0.9)


def wall(rng: np.random.Generator) -> np.ndarray:
    """Tiles, in a picture that repeats."""
    tiles = rng.uniform(0.86, 1, (8, 8)).repeat(80, 0).repeat(80, 1)
    tiles[np.arange(640) % 80 < 4] = tiles[:, np.arange(640) % 80 < 4] = 0.6
    return cv2.GaussianBlur((tiles[..., None] * (196, 214, 212)).astype(np.uint8), (0, 0), 1.2)
