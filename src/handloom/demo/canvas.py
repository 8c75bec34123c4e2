"""A small ray caster with a depth buffer: rounded limbs and boxes over a background."""

from itertools import product

import cv2
import numpy as np

from handloom.geometry.lens import Lens
from handloom.geometry.poses import invert, transform

TO_LIGHT = np.array([-0.35, -0.88, -0.32], np.float32)
GRAIN_PX_PER_M = 2000
Colour = tuple[int, int, int]
_CORNERS = np.array(list(product((-1, 1), repeat=3)))


class Canvas:
    def __init__(self, lens: Lens, world_from_camera: np.ndarray, rays_world: np.ndarray) -> None:
        self.lens, self.rays = lens, rays_world
        self.camera_from_world, self.eye_m = invert(world_from_camera), world_from_camera[:3, 3]
        self.distance_m = np.full(rays_world.shape[:2], np.inf, np.float32)
        self.normal, self.colour = np.zeros_like(rays_world), np.zeros_like(rays_world)

    def limb(
        self, ends_m: np.ndarray, radii_m: tuple[float, float], colour: Colour, grain: np.ndarray, axes: np.ndarray
    ) -> None:
        """A ball swept along a line. `grain` is laid on along the two columns of `axes`, and moves with it."""
        window = self._window((ends_m[:, None] + max(radii_m) * _CORNERS).reshape(-1, 3))
        rays = self.rays[window].reshape(-1, 3)
        start, axis = (ends_m[0] - self.eye_m).astype(np.float32), (ends_m[1] - ends_m[0]).astype(np.float32)
        along_start, along_axis = rays @ start, rays @ axis
        share = (along_start * along_axis - start @ axis) / (axis @ axis - along_axis**2 + 1e-9)
        share = np.clip(share, 0, 1)
        centre, radius = start + share[:, None] * axis, radii_m[0] + share * (radii_m[1] - radii_m[0])
        nearest = along_start + share * along_axis
        inside = radius**2 - np.einsum("ni,ni->n", centre, centre) + nearest**2
        hit = np.flatnonzero(inside > 0)
        distance = nearest[hit] - np.sqrt(inside[hit])
        surface = rays[hit] * distance[:, None]
        texel = ((surface - start) @ axes * GRAIN_PX_PER_M).astype(int) % len(grain)
        shade = grain[texel[:, 0], texel[:, 1], None]
        self._paint(window, hit, distance, (surface - centre[hit]) / radius[hit, None], shade * colour)

    def box(self, centre_m: np.ndarray, half_m: np.ndarray, colour: Colour) -> None:
        window = self._window(centre_m + half_m * _CORNERS)
        rays = self.rays[window].reshape(-1, 3) + 1e-9
        middle, spread = (centre_m - self.eye_m) / rays, half_m / np.abs(rays)
        enter = middle - spread
        hit = np.flatnonzero(enter.max(1) < (middle + spread).min(1))
        normal = -np.sign(rays[hit]) * np.eye(3)[enter[hit].argmax(1)]
        self._paint(window, hit, enter[hit].max(1), normal, np.tile(colour, (len(hit), 1)))

    def over(self, background: np.ndarray) -> np.ndarray:
        covered = np.isfinite(self.distance_m)
        # Blurred normals melt the limbs into one skin.
        normal = cv2.GaussianBlur(self.normal, (0, 0), self.lens.fx / 220)[covered]
        normal /= np.linalg.norm(normal, axis=1, keepdims=True) + 1e-6
        facing = np.maximum(-np.einsum("ni,ni->n", normal, self.rays[covered]), 0)
        light = 0.3 + 0.42 * np.maximum(normal @ TO_LIGHT, 0) + 0.32 * facing
        # Red lasts longest in shade, as it does in skin.
        background[covered] = np.minimum(
            self.colour[covered] * light[:, None] ** np.array([0.85, 1.05, 1.1], "f4"), 255
        )
        return cv2.GaussianBlur(background, (0, 0), 0.7)

    def pixels(self, points_m: np.ndarray) -> np.ndarray:
        return self.lens.project(transform(self.camera_from_world, points_m))

    def _window(self, hull_m: np.ndarray) -> tuple[slice, slice]:
        pixels = np.clip(self.pixels(hull_m), 0, (self.lens.width, self.lens.height))
        (left, top), (right, bottom) = pixels.min(0).astype(int), pixels.max(0).astype(int) + 2
        return slice(top, bottom), slice(left, right)

    def _paint(
        self, window: tuple[slice, slice], hit: np.ndarray, distance: np.ndarray, normal: np.ndarray, colour: np.ndarray
    ) -> None:
        rows, columns = np.unravel_index(hit, self.distance_m[window].shape) if len(hit) else (hit, hit)
        front = (distance > 0) & (distance < self.distance_m[window][rows, columns])
        at = rows[front], columns[front]
        self.distance_m[window][at], self.normal[window][at] = distance[front], normal[front]
        self.colour[window][at] = colour[front]
