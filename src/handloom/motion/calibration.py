"""Finds the lens: from the user, the camera's motion, the file's tags, the picture, or else a stated guess."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from handloom.errors import BadInput
from handloom.geometry.lens import FULL_FRAME_WIDTH_MM, Lens
from handloom.motion.bundle import LensBelief, adjust
from handloom.motion.camera import keyframes, reconstruct
from handloom.motion.observe import Observations, working_size
from handloom.motion.vanishing import focal_from_edges
from handloom.video.probe import Video
from handloom.video.read import read

# Along the long side: a phone's main camera, and something between that and an action camera.
GUESS_STILL_DEG, GUESS_MOVING_DEG = 70.0, 90.0
SPREAD = np.array([20.0, 0.1])  # of the field of view and the distortion, before any evidence
OVERCONFIDENCE = 3.0  # rolling shutters and stabilisers are not in the model
MIN_MATCHES, MAX_KEYFRAMES = 60, 80
MAX_FOV_DOUBT_DEG = 12.0


def guess(size: tuple[int, int], camera_moves: bool) -> Lens:
    half_rad = np.radians(GUESS_MOVING_DEG if camera_moves else GUESS_STILL_DEG) / 2
    return Lens.centred(*size, float(max(size) / 2 / np.tan(half_rad)))


def measure_lens(stretch: Observations, size: tuple[int, int], fov_deg: float | None) -> LensBelief:
    """What the liveliest part of one stretch says. With `fov_deg`, only the distortion is open."""
    keys = keyframes(stretch, size[0])
    if len(keys) > MAX_KEYFRAMES:
        start = int((keys[MAX_KEYFRAMES:] - keys[:-MAX_KEYFRAMES]).argmin())
        keys = keys[start : start + MAX_KEYFRAMES]
    prior = _prior(size, fov_deg)

    def refined(lens: Lens) -> tuple[float, Lens, np.ndarray]:
        scene, matches, _ = reconstruct(stretch, keys, lens)
        if len(matches.view) < MIN_MATCHES:
            return np.inf, lens, np.zeros((2, 2))
        precision = adjust(scene, matches, 1, len(keys), steps=3 if fov_deg else 7, prior=prior)
        errors = scene.errors(matches.point, scene.world_from_camera[matches.view], matches.pixel)
        return float(np.median(np.linalg.norm(errors, axis=1))), scene.lens, precision

    # A scene built on a poor guess can hold the lens near that guess, so start from a narrow and a wide one.
    starts = [prior.mean.tolist()] if fov_deg else [(guess(size, False).fov_deg, 0.0), (prior.mean[0] + 25, -0.05)]
    fits = sorted((refined(Lens.from_fov(*size, *start)) for start in starts), key=lambda fit: fit[0])
    (error, lens, precision), (other_error, other, _) = fits[0], fits[-1]
    if abs(lens.fov_deg - other.fov_deg) > 10 and other_error < 1.15 * error:
        precision = 0 * precision  # the pictures cannot tell them apart
    return LensBelief(np.array([lens.fov_deg, lens.distortion]), precision / OVERCONFIDENCE**2)


def _prior(size: tuple[int, int], fov_deg: float | None) -> LensBelief:
    if fov_deg is None:
        return LensBelief(np.array([guess(size, True).fov_deg, 0]), np.diag(SPREAD**-2))
    # No lens much wider than 120 degrees is a pinhole.
    distortion = float(np.interp(fov_deg, (120, 140), (0, -0.3)))
    return LensBelief(np.array([fov_deg, distortion]), np.diag([1e8, SPREAD[1] ** -2]))


def choose_lens(video: Video, beliefs: list[LensBelief], fov_deg: float | None, camera_moves: bool) -> tuple[Lens, str]:
    """The lens at the video's size, and where its focal length came from."""
    size = (video.width, video.height)
    prior = _prior(size, fov_deg)
    covariance = np.linalg.inv(prior.precision + sum(belief.precision for belief in beliefs))
    mean = prior.mean + covariance @ sum(
        (belief.precision @ (belief.mean - prior.mean) for belief in beliefs), np.zeros(2)
    )
    fov_doubt, distortion_doubt = np.sqrt(covariance.diagonal())
    # A distortion that is not clearly there is not worth bending the picture for.
    distortion = float(mean[1]) if mean[1] < -min(2 * distortion_doubt, 0.15) else 0.0
    if fov_deg is not None:
        return Lens.from_fov(*size, fov_deg, distortion), "user"
    if fov_doubt < MAX_FOV_DOUBT_DEG:
        measured_deg = mean[0] + covariance[0, 1] / covariance[1, 1] * (distortion - mean[1])
        return Lens.from_fov(*size, float(np.clip(measured_deg, 15, 170)), distortion), "motion"
    if focal_mm := _tagged_focal_mm(video):
        return Lens.centred(*size, max(size) * focal_mm / FULL_FRAME_WIDTH_MM), "metadata"
    frames = np.unique(np.linspace(0, min(len(video) - 1, 4 * video.fps), 3).astype(int))
    focals = [
        focal for picture in read(video, frames, working_size(video)) if (focal := focal_from_edges(picture.gray))
    ]
    if len(focals) > 1 and np.ptp(focals) < 0.1 * min(focals):
        return Lens.centred(*size, float(np.median(focals)) * size[0] / working_size(video)[0]), "picture"
    return guess(size, camera_moves), "guess"


def _tagged_focal_mm(video: Video) -> float | None:
    """Apple's `com.apple.quicktime.camera.focal_length.35mm_equivalent`, and tags named like it."""
    texts = [text.lower().removesuffix("mm").strip() for key, text in video.tags.items() if "35mm" in key.lower()]
    return next((float(text) for text in texts if text.replace(".", "", 1).isdecimal() and 8 < float(text) < 300), None)


class _CalibrationFile(BaseModel, extra="forbid", allow_inf_nan=False):
    width: PositiveInt
    height: PositiveInt
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    opencv: list[float] | None = None
    fisheye: tuple[float, float, float, float] | None = None


def read_calibration(path: Path, video: Video) -> Lens:
    """OpenCV's numbers, as the nearest lens of our model."""
    try:
        file = _CalibrationFile.model_validate(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            cause = ": ".join([*map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]])
        finding = f"has an unusable calibration, {path.name} ({cause}). Give JSON with width, height, fx, fy, cx, cy."
        raise BadInput("calibration", finding) from error
    if abs(file.width * video.height / (file.height * video.width) - 1) > 0.01:
        finding = f"is {video.width}x{video.height} upright, but {path.name} is for {file.width}x{file.height}."
        raise BadInput("calibration", f"{finding} Calibrate in the mode that you film in.")
    # OpenCV puts pixel centres on whole numbers.
    lens = Lens(width=file.width, height=file.height, fx=file.fx, fy=file.fy, cx=file.cx + 0.5, cy=file.cy + 0.5)
    angle = np.linspace(0.02, 1.55, 300)
    if file.fisheye:
        radius = angle * np.polyval([*file.fisheye[::-1], 1], angle**2)
    elif file.opencv:
        points = np.column_stack([np.zeros(300), np.tan(angle), np.ones(300)])
        terms = np.array([*file.opencv, *[0] * 8][:8]) * (1, 1, 0, 0, 1, 1, 1, 1)  # the radial ones
        radius = cv2.projectPoints(points, np.zeros(3), np.zeros(3), np.eye(3), terms)[0].reshape(-1, 2)[:, 1]
    else:
        return lens.resized(video.width, video.height)
    corner = np.hypot(file.width / file.fx, file.height / file.fy) / 2
    used = np.logical_and.accumulate((radius < corner) & (np.diff(radius, prepend=0) > 0))
    # In our model, radius / tan(angle) = zoom + distortion radius^2 / zoom.
    slope, zoom = np.polyfit(radius[used] ** 2, (radius / np.tan(angle))[used], 1).tolist()
    lens = replace(lens, fx=lens.fx * zoom, fy=lens.fy * zoom, distortion=slope * zoom)
    return lens.resized(video.width, video.height)
