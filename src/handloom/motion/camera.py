"""The camera's path through one shot, from the background's corners."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import gaussian_filter1d

from handloom.geometry.lens import Lens
from handloom.geometry.poses import blend, identity, nearest_rotation
from handloom.motion.bundle import Matches, Scene, adjust, move, robust_weights
from handloom.motion.observe import Observations

MIN_SHARED = 8  # corners that two pictures must share, or the camera is lost between them
NOISE, STILL_DRIFT, KEYFRAME_FLOW = 0.001, 0.002, 0.07  # shares of the picture's width
KEYFRAME_EVERY = 10
LEAN = 0.7  # the bottom of the picture is nearer than its top
GROW_BY, WINDOW, WIDE_WINDOW = 6, 12, 40


@dataclass(frozen=True)
class CameraPath:
    """One stretch in which the camera was never lost. Lengths are in the scene's own unit."""

    world_from_camera: Float[np.ndarray, "row 4 4"]
    trusted: Bool[np.ndarray, " row"]
    features: np.ndarray  # the sights of points that held still
    nearness: Float[np.ndarray, " feature"]  # from the camera of that sight


def _by_row(seen: Observations) -> list[np.ndarray]:
    return np.split(seen.features, np.searchsorted(seen.features["row"], np.arange(1, len(seen.pictures))))


def _shared(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, here, there = np.intersect1d(first["track"], second["track"], assume_unique=True, return_indices=True)
    return first["pixel"][here].astype(float), second["pixel"][there].astype(float)


def is_still(shot: Observations, width: int) -> bool:
    """Whether most of the background stays put. Before a blank wall nothing shows otherwise."""
    rows = _by_row(shot)
    drift = []
    for row in range(1, len(rows)):
        before, after = _shared(rows[max(0, row - 30)], rows[row])
        if len(before) >= MIN_SHARED:
            drift.append(np.quantile(np.linalg.norm(after - before, axis=1), 0.4))
        elif len(rows[max(0, row - 30)]) >= 4 * MIN_SHARED:
            drift.append(np.inf)
    return not drift or bool(np.quantile(drift, 0.98, method="lower") < STILL_DRIFT * width)


def unbroken(shot: Observations) -> Iterator[tuple[int, int]]:
    """The ranges of rows in which each picture shares enough corners with the next."""
    _, first_sight = np.unique(shot.features["track"], return_index=True)
    continued = np.bincount(np.delete(shot.features["row"], first_sight), minlength=len(shot.pictures))
    return pairwise([*np.flatnonzero(continued < MIN_SHARED).tolist(), len(shot.pictures)])


def keyframes(stretch: Observations, width: int) -> Int[np.ndarray, " view"]:
    rows, keys = _by_row(stretch), [0]
    for row in range(1, len(rows)):
        before, after = _shared(rows[keys[-1]], rows[row])
        if len(before) < max(MIN_SHARED, 0.5 * len(rows[keys[-1]])) and keys[-1] < row - 1:
            keys.append(row - 1)
            before, after = _shared(rows[row - 1], rows[row])
        far = np.median(np.linalg.norm(after - before, axis=1)) > KEYFRAME_FLOW * width and row - keys[-1] > 2
        if far or row - keys[-1] >= KEYFRAME_EVERY or row == len(rows) - 1:
            keys.append(row)
    return np.array(keys)


def reconstruct(stretch: Observations, keys: np.ndarray, lens: Lens) -> tuple[Scene, Matches, np.ndarray]:
    """Builds the scene up a few keyframes at a time. Also returns the track that each point came from."""
    sights = stretch.features[np.isin(stretch.features["row"], keys)]
    view = np.searchsorted(keys, sights["row"])
    tracks, first, point = np.unique(sights["track"], return_index=True, return_inverse=True)
    pixel, time_s = sights["pixel"].astype(float), stretch.pictures["time_s"][keys]
    scene = Scene(lens, time_s, identity(len(keys)), view[first], pixel[first], *np.ones((2, len(tracks))))
    matches = Matches(view, point, pixel, sights["trust"])[np.argsort(point, kind="stable")]
    matches = matches[matches.view > scene.first_view[matches.point]]
    rows = np.split(sights, np.searchsorted(view, np.arange(1, len(keys))))
    cameras = scene.world_from_camera
    for start in range(1, len(keys), GROW_BY):
        stop = min(start + GROW_BY, len(keys))
        for key in range(start, stop):
            cameras[key] = cameras[key - 1]
            cameras[key, :3, :3] = cameras[key, :3, :3] @ _turn(*map(lens.rays, _shared(rows[key - 1], rows[key])))
        _guess_nearness(scene, matches.point[matches.view == start - 1], start - 1, stop)
        _adjust_window(scene, matches, max(1, stop - WINDOW), stop, steps=5)
    return scene, matches, tracks


def follow_camera(stretch: Observations, lens: Lens) -> CameraPath | None:
    """None if no point of the scene can be followed."""
    keys = keyframes(stretch, lens.width)
    scene, matches, tracks = reconstruct(stretch, keys, lens)
    if len(matches.view) < MIN_SHARED:
        return None
    for start in range(1, max(2, len(keys) - WIDE_WINDOW // 2), WIDE_WINDOW // 2):
        _adjust_window(scene, matches, start, min(start + WIDE_WINDOW, len(keys)), steps=4)

    errors = scene.errors(matches.point, scene.world_from_camera[matches.view], matches.pixel)
    misses = np.linalg.norm(matches.trust @ errors[..., None], axis=(1, 2))
    worst = np.full(len(tracks), np.nan)
    np.fmax.at(worst, matches.point, misses)
    steady = worst <= max(4 * NOISE * lens.width, np.nanquantile(worst, 0.7))
    features = stretch.features[np.isin(stretch.features["track"], tracks[steady])]
    sights = Matches(features["row"], np.searchsorted(tracks, features["track"]), features["pixel"], features["trust"])
    cameras, trusted = _place_all(scene, keys, sights, stretch.pictures["time_s"])
    toward = scene.directions(sights.point, cameras[sights.view])[1]
    return CameraPath(cameras, trusted, features, scene.nearness[sights.point] / np.linalg.norm(toward, axis=1))


def _guess_nearness(scene: Scene, known: np.ndarray, view: int, stop: int) -> None:
    """New points are put near the plane through the known ones. The first lean like a table or a floor.

    A flat scene has two explanations that fit its pictures equally well, and the lean picks the likely one.
    """
    fresh = np.flatnonzero((scene.first_view >= view) & (scene.first_view < stop))
    rays = scene.directions(fresh, scene.world_from_camera[[view]])[0]
    plane, usual = scene.world_from_camera[view, :3, :3] @ (0, LEAN, 1), 1.0
    if len(known) >= MIN_SHARED:
        toward = scene.directions(known, scene.world_from_camera[[view]])[1]
        length = np.linalg.norm(toward, axis=1)
        usual = float(np.median(scene.nearness[known] / length))
        nearness = np.clip(scene.nearness[known] / length, usual / 3, 3 * usual)
        plane = np.linalg.lstsq(toward / length[:, None], nearness)[0]
    scene.nearness[fresh] = scene.guessed_nearness[fresh] = np.clip(rays @ plane, usual / 2, 2 * usual)


def _adjust_window(scene: Scene, matches: Matches, start: int, stop: int, steps: int) -> None:
    matches = matches[(matches.view < stop) & (matches.view >= start - WIDE_WINDOW)]
    matches = matches[np.isin(matches.point, matches.point[matches.view >= start])]
    if len(matches.view):
        adjust(scene, matches, start, stop, steps=steps)


def _turn(rays_before: np.ndarray, rays_after: np.ndarray) -> np.ndarray:
    """`before_from_after`, as if the camera had only turned."""
    weights = np.ones(len(rays_before))
    if len(weights) < 3:
        return np.eye(3)
    for _ in range(4):
        turn = nearest_rotation((rays_before * weights[:, None]).T @ rays_after)
        misses = np.linalg.norm(rays_before - rays_after @ turn.T, axis=1)
        weights = 1 / (1 + (misses / (np.median(misses) + 1e-6)) ** 2) ** 2
    return turn


def _place_all(scene: Scene, keys: np.ndarray, sights: Matches, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every picture's pose, against the finished scene."""
    count, noise_px = len(time_s), NOISE * scene.lens.width
    position = np.interp(time_s, time_s[keys], np.arange(len(keys)))
    before = np.minimum(position.astype(int), len(keys) - 2)
    cameras = blend(scene.world_from_camera[before], scene.world_from_camera[before + 1], position - before)
    bounds = 2 * np.searchsorted(sights.view, np.arange(count + 1))
    for free in (6, 6, 3):
        if free == 3:
            # A small shift looks much like a small turn, so single pictures jitter along that trade. Heads do not.
            padded = np.pad(cameras[:, :3, 3], ((8, 8), (0, 0)), "reflect", reflect_type="odd")
            cameras[:, :3, 3] = gaussian_filter1d(padded, 0.05 / np.median(np.diff(time_s)), axis=0)[8:-8]
        errors, by_pose, _ = scene.linearised(sights.point, cameras[sights.view], sights.pixel)
        rows = sights.trust @ np.concatenate([by_pose[..., :free], errors[..., None]], 2)
        rows *= np.sqrt(robust_weights(rows[..., -1], sights.view, noise_px))[:, None, None]
        rows = rows.reshape(-1, free + 1)
        normal = np.array([rows[a:b, :free].T @ rows[a:b] for a, b in pairwise(bounds)])
        damping = np.diag([1e2, 1e2, 1e2, 1e4, 1e4, 1e4][:free])
        step = -np.linalg.solve(normal[..., :free] + damping, normal[..., free:])[..., 0]
        move(cameras, np.pad(step, ((0, 0), (0, 6 - free))))
    close = np.linalg.norm(scene.errors(sights.point, cameras[sights.view], sights.pixel), axis=1) < 5 * noise_px
    return cameras, np.bincount(sights.view, close, count) >= MIN_SHARED
