"""Bundle adjustment: camera poses, the distance of each scene point and, on request, the lens."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, sparse

from handloom.geometry.lens import Lens
from handloom.geometry.poses import exp

MIN_NOISE = 0.00007  # of a followed corner, as a share of the picture's width
DRIFT_KEPT = 0.6  # the share of a corner's error that is still there at the next keyframe
MIN_NEARNESS, NEARNESS_SPREAD = 0.02, 0.5  # as shares of a point's first guess
CRAMPED = 0.3  # scene depths: a camera that roams less than this needs the priors
SPEED_SPREAD = 0.1  # scene depths a second, for such a camera
OCCAM = 0.2  # robust weights stand for about five times the true variance
_SHIFTS = [3, 4, 5, 9, 10, 11, 15, 16, 17]  # the translations among the slopes by three poses


@dataclass
class Scene:
    """Lengths are in an unknown unit, near the scene's depth. A point lies on the ray where it was first seen."""

    lens: Lens
    time_s: Float[np.ndarray, " view"]
    world_from_camera: Float[np.ndarray, "view 4 4"]
    first_view: Int[np.ndarray, " point"]
    first_pixel: Float[np.ndarray, "point 2"]
    nearness: Float[np.ndarray, " point"]  # one over the distance, so that far points are harmless
    guessed_nearness: Float[np.ndarray, " point"]

    def directions(self, point: np.ndarray, world_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In world axes: each point's first ray, and its position from the given camera times its nearness."""
        first = self.world_from_camera[self.first_view[point]]
        rays = np.einsum("nij,nj->ni", first[:, :3, :3], self.lens.rays(self.first_pixel[point]))
        return rays, rays + self.nearness[point, None] * (first[:, :3, 3] - world_from_camera[:, :3, 3])

    def errors(self, point: np.ndarray, world_from_camera: np.ndarray, pixel: np.ndarray) -> np.ndarray:
        toward = np.einsum("nji,nj->ni", world_from_camera[:, :3, :3], self.directions(point, world_from_camera)[1])
        return self.lens.project(toward) - pixel

    def linearised(
        self, point: np.ndarray, world_from_camera: np.ndarray, pixel: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The errors, and their slopes by the pose that sees the point and by its first pose and nearness."""
        rays, toward = self.directions(point, world_from_camera)
        rotation = world_from_camera[:, :3, :3]
        projected, slope = self.lens.project_with_jacobian(np.einsum("nji,nj->ni", rotation, toward))
        slope = slope @ rotation.swapaxes(1, 2)
        by_shift = slope * self.nearness[point, None, None]
        baseline = self.world_from_camera[self.first_view[point], :3, 3] - world_from_camera[:, :3, 3]
        by_pose = np.concatenate([np.cross(slope, toward[:, None]), -by_shift], 2)
        by_first = np.concatenate([np.cross(rays[:, None], slope), by_shift, slope @ baseline[..., None]], 2)
        return projected - pixel, by_pose, by_first


@dataclass(frozen=True)
class Matches:
    """Later sights of the scene's points."""

    view: Int[np.ndarray, " match"]
    point: Int[np.ndarray, " match"]
    pixel: Float[np.ndarray, "match 2"]
    trust: Float[np.ndarray, "match 2 2"]

    def __getitem__(self, keep: np.ndarray) -> "Matches":
        return Matches(self.view[keep], self.point[keep], self.pixel[keep], self.trust[keep])


@dataclass(frozen=True)
class LensBelief:
    """A Gaussian over the horizontal field of view in degrees and the distortion."""

    mean: Float[np.ndarray, "2"]
    precision: Float[np.ndarray, "2 2"]


def robust_weights(errors: np.ndarray, view: np.ndarray, noise_px: float) -> np.ndarray:
    """Cauchy weights, wide where a view's errors are large, so that a poor first guess can recover."""
    size = np.linalg.norm(errors, axis=1)
    typical = np.exp(np.bincount(view, np.log(size + 0.1 * noise_px)) / np.maximum(np.bincount(view), 1))
    return 1 / (np.maximum(1.5 * typical, noise_px)[view] ** 2 + size**2)


def move(world_from_camera: np.ndarray, step: np.ndarray) -> None:
    world_from_camera[:, :3, :3] = exp(step[:, :3]) @ world_from_camera[:, :3, :3]
    world_from_camera[:, :3, 3] += step[:, 3:]


def adjust(
    scene: Scene, matches: Matches, start: int, stop: int, *, steps: int, prior: LensBelief | None = None
) -> Float[np.ndarray, "2 2"]:
    """Moves views `start` to `stop` and the points of `matches`. With a `prior`, the lens too.

    `matches` are sorted by point and view. Returns the precision that they give the lens.
    """
    points, slot = np.unique(matches.point, return_inverse=True)
    size, count = 6 * (stop - start), len(slot)
    # Columns: the free poses, the lens, then a dump for the poses that stay.
    views = np.column_stack([np.roll(matches.view, 1), matches.view, scene.first_view[matches.point]]) - start
    columns = np.where(views[..., None] >= 0, 6 * views[..., None] + np.arange(6), size + 2).reshape(count, 18)
    columns = np.column_stack([columns, np.tile([size, size + 1], (count, 1))])
    coupling_cells = (slot[:, None] * (size + 3) + columns).ravel()
    shifts = (6 * np.arange(stop - start) + 3)[:, None] + np.arange(3)
    guess = scene.guessed_nearness[points]
    cramped = _cramped(scene.world_from_camera[:stop], float(np.median(scene.nearness[points])))
    occam, guess_weight = OCCAM * cramped, max(cramped, 0.03) / (NEARNESS_SPREAD * guess) ** 2
    lens_precision = np.zeros((2, 2))
    for _ in range(steps):
        slopes, by_nearness, errors = _weighted_rows(scene, matches, slot, with_lens=prior is not None)
        stiffness = np.bincount(slot, (by_nearness**2).sum(1)) + guess_weight
        hessian, gradient = _normal_equations(slopes, errors, columns, size + 2)

        # Free depths can soak up noise if the camera pretends to have moved, and a narrow lens makes that cheap.
        # Integrating the depths out, instead of taking their best values, charges for it: this is that term's slope.
        nearness = scene.nearness[points]
        doubt = np.sqrt(occam / stiffness)[slot, None]
        parallax = slopes[..., _SHIFTS] * (doubt / nearness[slot, None])[..., None]
        curvature, slope = _normal_equations(parallax, by_nearness * doubt, columns[:, _SHIFTS], size + 2)
        hessian, gradient = hessian + curvature, gradient + slope
        # On its own it would also shrink the whole path, which no picture can show: the points pull back.
        charge = occam * (1 - guess_weight / stiffness) * nearness / (nearness**2 + 1 / stiffness)
        if prior:
            gradient[size] -= charge @ nearness * np.radians(1) / np.sin(np.radians(scene.lens.fov_deg))

        slowness = _slowness(scene, slice(start - 1, stop)) * max(cramped, 0.01)
        for axis in range(3):
            hessian[np.ix_(shifts[:, axis], shifts[:, axis])] += slowness[1:, 1:]
        gradient[shifts] += slowness[1:] @ scene.world_from_camera[start - 1 : stop, :3, 3]
        hessian[np.diag_indices(size)] += 1.0

        # Each point has one unknown, so eliminating them is a division.
        coupling = np.einsum("nki,nk->ni", slopes, by_nearness).ravel()
        coupling = np.bincount(coupling_cells, coupling, len(points) * (size + 3)).reshape(len(points), -1)[:, :-1]
        pull = np.bincount(slot, (by_nearness * errors).sum(1)) + guess_weight * (nearness - guess) + charge
        coupling = coupling / np.sqrt(stiffness)[:, None]
        pull /= np.sqrt(stiffness)
        hessian -= coupling.T @ coupling
        gradient -= coupling.T @ pull

        lens = np.array([scene.lens.fov_deg, scene.lens.distortion])
        hessian[size:, size:] += prior.precision if prior else np.eye(2)
        if prior:
            gradient[size:] += prior.precision @ (lens - prior.mean)
        factor = linalg.cholesky(hessian, lower=True, check_finite=False)
        step = -linalg.cho_solve((factor, True), gradient, check_finite=False)
        move(scene.world_from_camera[start:stop], step[:size].reshape(-1, 6))
        change = -(pull + coupling @ step) / np.sqrt(stiffness)
        scene.nearness[points] = np.maximum(nearness + change, MIN_NEARNESS * guess)
        if prior:
            scene.lens = _lens(scene.lens, lens + np.clip(step[size:], (-10, -0.05), (10, 0.05)))
            lens_precision = factor[size:, size:] @ factor[size:, size:].T - prior.precision
    return lens_precision


def _cramped(world_from_camera: np.ndarray, nearness: float) -> float:
    """Falls from one to zero as the camera roams: it then sees depth for itself, and priors would bend its path."""
    turned, moved = np.linalg.norm(np.ptp(world_from_camera[:, :3, 2:], axis=0), axis=0)
    return float(np.exp(-(((moved * nearness + 0.5 * turned) / CRAMPED) ** 2)))


def _normal_equations(
    slopes: np.ndarray, errors: np.ndarray, columns: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each match has two rows, whose slopes stand in its `columns`. Column `size` is dropped."""
    starts = columns.shape[1] * np.arange(errors.size + 1)
    jacobian = sparse.csr_array((slopes.ravel(), columns.repeat(2, 0).ravel(), starts), (errors.size, size + 1))
    return (jacobian.T @ jacobian).toarray()[:size, :size], (jacobian.T @ errors.ravel())[:size]


def _weighted_rows(
    scene: Scene, matches: Matches, slot: np.ndarray, with_lens: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slopes by the previous, own and first pose and the lens; slopes by nearness; errors."""
    errors, by_pose, by_first = scene.linearised(matches.point, scene.world_from_camera[matches.view], matches.pixel)
    by_lens = _lens_slopes(scene, matches, errors) if with_lens else np.zeros((len(slot), 2, 2))
    shared = np.concatenate([by_first[..., :6], by_lens, by_first[..., 6:], errors[..., None]], 2)
    # A followed corner drifts, so its errors are alike from view to view. Only the part that is new counts.
    kept = DRIFT_KEPT * (np.diff(slot, prepend=-1) == 0)[:, None, None]
    parts = [-kept * np.roll(by_pose, 1, 0), by_pose, shared - kept * np.roll(shared, 1, 0)]
    rows = matches.trust @ np.concatenate(parts, 2)
    weights = robust_weights(rows[..., -1], matches.view, MIN_NOISE * scene.lens.width)
    # A point that often misses its mark is moving, and its near misses are no evidence either.
    hits = 1 - weights * (rows[..., -1] ** 2).sum(1)
    rows *= np.sqrt(weights * (np.bincount(slot, hits) / np.bincount(slot))[slot])[:, None, None]
    return rows[..., :20], rows[..., 20], rows[..., 21]


def _slowness(scene: Scene, views: slice) -> np.ndarray:
    """A prior on the camera's speed that lets go once the pictures insist."""
    time_s = scene.time_s[views]
    speed = np.diff(np.eye(len(time_s)), axis=0) / (np.diff(time_s)[:, None] * SPEED_SPREAD)
    return speed.T @ (speed / (1 + ((speed @ scene.world_from_camera[views, :3, 3]) ** 2).sum(1, keepdims=True)))


def _lens(like: Lens, values: np.ndarray) -> Lens:
    fov_deg = float(np.clip(values[0], 15, 170))
    # Past this much pincushion no lens has that field of view.
    distortion = float(np.clip(values[1], -0.6, min(0.2, 0.2 / np.tan(np.radians(fov_deg) / 2) ** 2)))
    return Lens.from_fov(like.width, like.height, fov_deg, distortion)


def _lens_slopes(scene: Scene, matches: Matches, errors: np.ndarray) -> np.ndarray:
    lens, cameras = scene.lens, scene.world_from_camera[matches.view]
    nudged = [
        Lens.from_fov(lens.width, lens.height, lens.fov_deg - fov, lens.distortion - distortion)
        for fov, distortion in 1e-5 * np.eye(2)
    ]
    moved = [replace(scene, lens=other).errors(matches.point, cameras, matches.pixel) for other in nudged]
    return (errors[..., None] - np.stack(moved, 2)) / 1e-5
