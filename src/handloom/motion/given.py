"""Motion that another tool measured: a `track` file, or MegaSaM's camera file."""

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from handloom.arrays import open_npz
from handloom.episode import nearest_valid, runs
from handloom.errors import BadInput
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import AVERAGE, KNUCKLES, RELAXED_RAD
from handloom.geometry.lens import Lens
from handloom.geometry.poses import identity, invert, nearest_rotation, pose, transform
from handloom.motion.lift import in_wrist_frame, measure_skeleton, palm_rotation
from handloom.motion.result import Motion
from handloom.motion.solver import SIZE, HandMotion, Normal, refine
from handloom.video.probe import Video

ENDINGS = (".npz", "_sgd_cvd_hr.npz", "_droid.npz")  # the last two are MegaSaM's
NOISE_M = 0.001
BLOCK_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class Given:
    lens: Lens
    world_from_camera: Float[np.ndarray, "time 4 4"]
    valid_camera: Bool[np.ndarray, " time"]
    broken: Bool[np.ndarray, " time"]
    joints_camera: Float[np.ndarray, "time 2 21 3"] | None  # NaN where unknown


def find_given(folder: Path, name: str) -> Path:
    paths = [folder / f"{name}{ending}" for ending in ENDINGS]
    if found := next((path for path in paths if path.is_file()), None):
        return found
    raise BadInput("motion", f"has no {name}.npz in the folder {folder.name}. Add it, or leave out --motion.")


def read_given(path: Path, video: Video) -> Given:
    try:
        with open_npz(path) as file:
            return _parse(file, video)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput("motion", f"has an unusable motion file, {path.name}: {error}. See docs/format.md.") from error


def _parse(file: np.lib.npyio.NpzFile, video: Video) -> Given:
    def array(name: str, *shape: int, default: float | None = None) -> np.ndarray:
        if name not in file and default is None:
            raise ValueError(f"it lacks {name}")
        found = file[name].astype(float) if name in file else np.full(shape, default)
        if found.shape != shape:
            raise ValueError(f"{name} has shape {found.shape}, and {len(video)} frames need {shape}")
        return found

    count, megasam = len(video), "cam_c2w" in file
    cameras = array("cam_c2w" if megasam else "world_from_camera", count, 4, 4)
    (fx, _, cx), (_, fy, cy), _ = array("intrinsic" if megasam else "intrinsics", 3, 3).tolist()
    if not (np.isfinite([fx, fy, cx, cy]).all() and min(fx, fy, cx, cy) > 1):
        raise ValueError("its intrinsics are not in pixels")
    # MegaSaM works on a smaller picture, with the principal point in its middle.
    width, height = (round(2 * cx), round(2 * cy)) if megasam else (video.width, video.height)
    lens = Lens(
        width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, distortion=float(array("distortion", default=0))
    )
    known = np.isfinite(cameras).all((1, 2))
    cameras[~known] = np.eye(4)
    joints = None
    if not megasam:
        valid = array("valid", count, 2).astype(bool)
        joints = np.where(valid[..., None, None], array("joints_camera", count, 2, 21, 3), np.nan)
        palms_m = np.linalg.norm(joints[:, :, 9] - joints[:, :, 0], axis=-1)
        if np.isfinite(palms_m).any() and not 0.03 < (palm_m := np.nanmedian(palms_m)) < 0.2:
            raise ValueError(f"its palms are {palm_m:.3g} long, so its joints are not in metres")
    return Given(
        lens=lens.resized(video.width, video.height),
        world_from_camera=pose(nearest_rotation(cameras[:, :3, :3]), cameras[:, :3, 3]),
        valid_camera=known & array("valid_camera", count, default=1).astype(bool),
        broken=array("broken", count, default=0).astype(bool) | np.diff(known, prepend=known[0]),
        joints_camera=joints,
    )


def fit_joints(motion: Motion, joints_camera: Float[np.ndarray, "time 2 21 3"]) -> Motion:
    """`motion` with its hands replaced by one skeleton, fitted to 3D joints that are NaN where unknown."""
    valid = np.isfinite(joints_camera).all((2, 3))
    local = [in_wrist_frame(joints_camera[valid[:, side], side], side) for side in (LEFT, RIGHT)]
    fitted = Motion.empty(motion.timestamp_s, measure_skeleton(np.concatenate(local)), motion.lens)
    for side in (LEFT, RIGHT):
        for start, stop in runs(valid[:, side], motion.broken | (np.arange(len(motion)) % BLOCK_ROWS == 0)):
            cameras = motion.world_from_camera[start:stop]
            target = transform(cameras, joints_camera[start:stop, side])
            angles = np.tile(RELAXED_RAD, (stop - start, 1))
            hand = HandMotion(fitted.skeleton, side, target[:, KNUCKLES].mean(1), palm_rotation(target, side), angles)
            refine(hand, motion.timestamp_s[start:stop], cameras[:, :3, 3], _Targets(target), steps=10)
            fitted.camera_from_wrist[start:stop, side] = invert(cameras) @ hand.world_from_wrist
            fitted.angles_rad[start:stop, side] = hand.angles_rad
    hands = {name: getattr(fitted, name) for name in ("camera_from_wrist", "angles_rad", "skeleton")}
    return replace(motion, valid=valid, **hands)


@dataclass(frozen=True)
class _Targets:
    joints_world: np.ndarray

    def __call__(self, normal: Normal, joints: np.ndarray, slopes: np.ndarray, slack: float) -> None:
        errors = (joints - self.joints_world).reshape(-1, 63)
        normal.add(np.arange(len(joints)), errors / NOISE_M, slopes.reshape(-1, 63, SIZE) / NOISE_M)


def from_poses(
    world_from_camera: Float[np.ndarray, "time 4 4"],
    joints_world: Float[np.ndarray, "time 2 21 3"],
    lens: Lens,
    fps: int,
) -> Motion:
    """Of a recording that has both, with NaN where it does not."""
    known = np.isfinite(world_from_camera).all((1, 2))
    cameras = world_from_camera[nearest_valid(known)] if known.any() else identity(len(known))
    cameras = pose(nearest_rotation(cameras[:, :3, :3]), cameras[:, :3, 3])
    motion = replace(
        Motion.empty(np.arange(len(known)) / fps, AVERAGE, lens),
        world_from_camera=cameras,
        valid_camera=known,
        focal_source="source",
        scale_source="source",
        camera_moves=bool(np.ptp(cameras, axis=0).max() > 0.01),
    )
    joints = transform(invert(cameras)[:, None], joints_world)
    palms_m = np.linalg.norm(joints[:, :, 9] - joints[:, :, 0], axis=-1)
    usable = known[:, None] & (palms_m > 0.03) & (palms_m < 0.2)  # a lost hand is often all zeros
    return fit_joints(motion, np.where(usable[..., None, None], joints, np.nan)) if usable.any() else motion
