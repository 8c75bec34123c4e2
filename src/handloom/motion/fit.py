"""One hand's motion in the world, from what the net saw and how the picture moved."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from handloom.geometry.hand import KNUCKLES, RELAXED_RAD, Skeleton
from handloom.geometry.lens import Lens
from handloom.geometry.poses import invert, nearest_rotation, transform
from handloom.motion.flow import FLOW_POINTS, ON_PALM
from handloom.motion.lift import lift, palm_rotation, size, skeleton_size
from handloom.motion.solver import SIZE, HandMotion, Normal, refine

# Noise, as lengths on the hand. The net's is set wide because it errs alike in neighbouring joints and frames.
ACROSS_M, DEPTH_M = 0.006, 0.02
PALM_FLOW_M, FINGER_FLOW_M = 0.0003, 0.002
FLOW_SLIP = 0.05  # flow also errs by this share of itself
MISREAD = 0.05  # the least trust, in a sighting that took the hand for the other one
STEPS = 8


@dataclass(frozen=True)
class _Evidence:
    rows: np.ndarray
    lens: Lens
    camera_from_world: np.ndarray
    seen: np.ndarray
    lifted: np.ndarray
    trust: np.ndarray
    px_per_m: np.ndarray

    def __call__(self, normal: Normal, joints: np.ndarray, slopes: np.ndarray, slack: float) -> None:
        count, rotation = len(joints), self.camera_from_world[:, None, :3, :3]
        points = FLOW_POINTS @ transform(self.camera_from_world, joints)
        pixels, by_point = self.lens.project_with_jacobian(points)
        point_slopes = (FLOW_POINTS @ slopes.reshape(count, 21, -1)).reshape(count, -1, 3, SIZE)
        pixel_slopes = by_point @ rotation @ point_slopes
        self._add_sightings(normal, points, pixels, pixel_slopes, slopes, slack)
        self._add_flow(normal, pixels, pixel_slopes, slack)

    def _add_sightings(
        self,
        normal: Normal,
        points: np.ndarray,
        pixels: np.ndarray,
        pixel_slopes: np.ndarray,
        slopes: np.ndarray,
        slack: float,
    ) -> None:
        seen = self.seen
        noise_px = (ACROSS_M * self.px_per_m[seen])[:, None, None]
        sight = self.lifted.mean(1)
        sight /= np.linalg.norm(sight, axis=1, keepdims=True)
        depth = (points[seen, :21] - self.lifted) @ sight[..., None]
        depth_slopes = (sight[:, None] @ self.camera_from_world[seen, :3, :3])[:, None] @ slopes[seen]
        # The net sees depth within the hand only, so the mean is left out.
        depth, depth_slopes = ((part - part.mean(1, keepdims=True)) / DEPTH_M for part in (depth, depth_slopes))
        errors = np.concatenate([(pixels[seen, :21] - self.rows["pixels"][seen]) / noise_px, depth], 2)
        all_slopes = np.concatenate([pixel_slopes[seen, :21] / noise_px[..., None], depth_slopes], 2)
        squares = (errors**2).sum(2) / slack**2
        # A sighting may be wrong in one finger, or as a whole.
        root = np.sqrt(self.trust[:, None] / (1 + squares / 4) / (1 + np.median(squares, 1, keepdims=True) / 2))
        errors, all_slopes = errors * root[..., None], all_slopes * root[..., None, None]
        normal.add(seen, errors.reshape(-1, 63), all_slopes.reshape(-1, 63, SIZE))

    def _add_flow(self, normal: Normal, pixels: np.ndarray, pixel_slopes: np.ndarray, slack: float) -> None:
        flow_px = self.rows["flow_px"][:-1]
        sure, flow_px = np.isfinite(flow_px[..., 0]), np.nan_to_num(flow_px)
        noise_m = np.full(len(FLOW_POINTS), FINGER_FLOW_M)
        noise_m[ON_PALM] = PALM_FLOW_M
        noise_px = np.hypot(noise_m * self.px_per_m[:-1, None], FLOW_SLIP * np.linalg.norm(flow_px, axis=2))
        errors = np.diff(pixels, axis=0) - flow_px
        root = sure / np.sqrt(noise_px**2 + (errors**2).sum(2) / slack**2) / slack
        slopes = np.concatenate([-pixel_slopes[:-1], pixel_slopes[1:]], 3) * root[..., None, None]
        width = 2 * len(FLOW_POINTS)
        normal.add(
            np.arange(len(errors)), (errors * root[..., None]).reshape(-1, width), slopes.reshape(-1, width, 2 * SIZE)
        )


def fit_hand(
    rows: np.ndarray,
    time_s: Float[np.ndarray, " time"],
    world_from_camera: Float[np.ndarray, "time 4 4"],
    lens: Lens,
    skeleton: Skeleton,
    side: int,
) -> HandMotion:
    """`rows` are consecutive `HAND_ROW` records, at least two of them seen."""
    seen = np.flatnonzero(rows["seen"])
    lifted = lift(rows[seen], lens, skeleton)
    trust = rows["presence"][seen] ** 2 * np.maximum(np.abs(rows["right"][seen] - (1 - side)) ** 2, MISREAD)
    # When the net cannot make out a hand's depth it draws a stunted one, in metres and in pixels alike.
    trust *= np.minimum(size(rows["shape_m"][seen]) / skeleton_size(skeleton), 1) ** 3
    trust *= np.clip(np.gradient(time_s[seen]) / 0.1, 1, 2)  # a rarer look stands for more time
    centre = lifted[:, KNUCKLES].mean(1)

    def nearby(values: np.ndarray, spread_s: float, agreement: np.ndarray | float = 1.0) -> np.ndarray:
        weights = trust * agreement / (1 + ((time_s[:, None] - time_s[seen]) / spread_s) ** 2) ** 3
        return np.tensordot(weights / weights.sum(1, keepdims=True), values, 1)

    direction = nearby(centre / np.linalg.norm(centre, axis=1, keepdims=True), 0.08)
    centre = direction * np.exp(nearby(np.log(np.linalg.norm(centre, axis=1)), 0.6))[:, None]
    # A few flipped sightings in a row would start the hand on a somersault that the fit cannot undo.
    turns, agreement = world_from_camera[seen, :3, :3] @ palm_rotation(lifted, side), np.ones(len(seen))
    for spread_s in (2.0, 1.0, 0.5):
        rotation = nearest_rotation(nearby(turns, spread_s, agreement))
        agreement = 1 / (1 + ((turns - rotation[seen]) ** 2).sum((1, 2))) ** 3
    hand = HandMotion(
        skeleton,
        side,
        transform(world_from_camera, centre[:, None])[:, 0],
        rotation,
        np.tile(RELAXED_RAD, (len(rows), 1)),
    )
    px_per_m = np.linalg.norm(lens.project_with_jacobian(centre)[1], axis=2).mean(1)
    evidence = _Evidence(rows, lens, invert(world_from_camera), seen, lifted, trust, px_per_m)
    refine(hand, time_s, world_from_camera[:, :3, 3], evidence, STEPS)
    return hand
