"""HaWoR, the estimator of VITRA's paper, for users who hold its licence and MANO's.

Our tracker still finds the hands, tells left from right and follows the camera. HaWoR then poses each hand.
"""

from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from handloom.episode import Clip, runs
from handloom.errors import HandloomError
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import MIRROR
from handloom.judges.loading import best_device
from handloom.motion.given import fit_joints
from handloom.motion.observe import working_size
from handloom.motion.result import Motion
from handloom.video.probe import Video

WEIGHTS, MANO_FILES = "hawor.safetensors", ("MANO_RIGHT.safetensors", "MANO_RIGHT.pkl")
WINDOW = 16  # frames that the model sees together
BOX_MARGIN = 1.2  # it was trained on boxes round the skin, and we have joints


def check_hawor(folder: Path | None) -> None:
    _model(folder)


def _model(folder: Path | None) -> Any:
    mano = next((folder / name for name in MANO_FILES if folder and (folder / name).is_file()), None)
    if folder is None or mano is None or not (folder / WEIGHTS).is_file():
        raise HandloomError(
            f"--hands hawor: set `hawor` in the config to a folder with {WEIGHTS} and {' or '.join(MANO_FILES)}. "
            "docs/motion.md says how to make them."
        )
    return _load(folder / WEIGHTS, mano)


@cache
def _load(weights: Path, mano: Path) -> Any:
    try:
        from egovision.models.hand import HaWoRModel
    except ImportError as error:
        raise HandloomError('--hands hawor: needs an extra. In the checkout: pip install ".[research]"') from error
    try:
        model = HaWoRModel.from_pretrained(weights, mano_right=mano, device=str(best_device()), chunk_size=WINDOW)
    except Exception as error:  # the package raises whatever its readers do
        cause = str(error).strip().splitlines()[0]
        raise HandloomError(
            f"{weights.parent}: HaWoR cannot load these files ({cause}). See docs/motion.md."
        ) from error
    model.module.eval()
    return model


def refit_from_folder(folder: Path | None, video: Video, motion: Motion) -> Motion:
    return refit_with_hawor(_model(folder), video, motion)


def refit_with_hawor(model: Any, video: Video, motion: Motion) -> Motion:
    clip = Clip(video=video, frames=np.arange(len(video)), lens=motion.lens, canvas=working_size(video))
    lens, joints = clip.pinhole, np.full((len(motion), 2, 21, 3), np.nan)
    pixels = lens.project(motion.joints_camera)
    for side in (LEFT, RIGHT):
        # It knows right hands only. A left one is shown in a mirror, and the answer mirrored back.
        flip = -1 if side == LEFT else 1
        centre_px = np.array([lens.width - lens.cx if side == LEFT else lens.cx, lens.cy])
        seen_px = (pixels[:, side] - (lens.cx, lens.cy)) * (flip, 1) + centre_px
        middle, half = (seen_px.min(1) + seen_px.max(1)) / 2, BOX_MARGIN * np.ptp(seen_px, axis=1) / 2
        boxes = np.hstack([middle - half, middle + half])
        for start, stop in runs(motion.valid[:, side], motion.broken):
            pictures = clip.read(np.arange(start, stop))
            for first in range(start, stop, WINDOW):
                frames = np.array([picture.rgb[:, ::flip] for picture in islice(pictures, WINDOW)])
                rows = slice(first, first + len(frames))
                found = model.module.inference(boxes[rows], lens.fx, centre_px, frames, model.device)
                joints[rows, side] = np.asarray(found["pred_joints_camera"]) * MIRROR[side]
    return fit_joints(motion, joints)
