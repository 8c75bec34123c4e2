"""The camera model: a pinhole with one radial term. Axes are x right, y down, z forward."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float

FULL_FRAME_WIDTH_MM = 36.0
MAX_PINHOLE_FOV_DEG = 120.0  # a wider pinhole spends most of its pixels on the rim


@dataclass(frozen=True, kw_only=True)
class Lens:
    """The division model: a pixel at `p` focal lengths from the centre sees along (p, 1 + distortion |p|^2).

    Distortion is 0 for a pinhole and about -1/3 for an equidistant fisheye. Pixel (0, 0) covers the square from
    (0, 0) to (1, 1), so that the middle of a picture is at half its size.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: float = 0.0

    @classmethod
    def centred(cls, width: int, height: int, focal_px: float, distortion: float = 0.0) -> Self:
        return cls(
            width=width, height=height, fx=focal_px, fy=focal_px, cx=width / 2, cy=height / 2, distortion=distortion
        )

    @classmethod
    def from_fov(cls, width: int, height: int, fov_deg: float, distortion: float = 0.0) -> Self:
        """`fov_deg` is the angle between the left and right edges."""
        half = np.radians(fov_deg) / 2
        edge = 2 * np.sin(half) / (np.cos(half) + np.sqrt(np.cos(half) ** 2 - 4 * distortion * np.sin(half) ** 2))
        return cls.centred(width, height, float(width / 2 / edge), distortion)

    @property
    def fov_deg(self) -> float:
        x, _, z = self.rays(np.array([[0.0, self.cy], [self.width, self.cy]])).T
        return float(np.degrees(np.diff(np.arctan2(x, z))[0]))

    @property
    def matrix(self) -> Float[np.ndarray, "3 3"]:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def resized(self, width: int, height: int) -> Self:
        x, y = width / self.width, height / self.height
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y)

    def rays(self, pixels: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, "*batch 3"]:
        """Unit vectors."""
        plane = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        rays = np.concatenate([plane, 1 + self.distortion * (plane**2).sum(-1, keepdims=True)], -1)
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)

    def project(self, points: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
        """A point that the lens cannot see lands far outside the picture."""
        return points[..., :2] / self._depth(points)[0] * (self.fx, self.fy) + (self.cx, self.cy)

    def project_with_jacobian(
        self, points: Float[np.ndarray, "*batch 3"]
    ) -> tuple[Float[np.ndarray, "*batch 2"], Float[np.ndarray, "*batch 2 3"]]:
        depth, root = self._depth(points)
        plane = points[..., :2] / depth
        depth_by_point = np.concatenate([-2 * self.distortion * points[..., :2], depth], -1) / root
        jacobian = -plane[..., None] * depth_by_point[..., None, :]
        jacobian[..., 0, 0] += 1
        jacobian[..., 1, 1] += 1
        jacobian *= ((self.fx, self.fy) / depth)[..., None]
        return plane * (self.fx, self.fy) + (self.cx, self.cy), jacobian

    def _depth(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What x and y are divided by: z for a pinhole."""
        x, y, z = points[..., :1], points[..., 1:2], points[..., 2:]
        root = np.sqrt(np.maximum(z * z - 4 * self.distortion * (x * x + y * y), 1e-12))
        return np.maximum((z + root) / 2, 1e-6), root

    def pinhole(self) -> Self:
        """The undistorted lens of the same size that keeps the ends of the long axis in view."""
        if self.distortion == 0:
            return self
        edge = max(self.width / self.fx, self.height / self.fy) / 2
        half_fov = min(np.arctan2(edge, 1 + self.distortion * edge**2), np.radians(MAX_PINHOLE_FOV_DEG) / 2)
        return self.centred(self.width, self.height, float(max(self.width, self.height) / 2 / np.tan(half_fov)))

    def pixel_grid(self) -> Float[np.ndarray, "height width 2"]:
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), -1) + 0.5
