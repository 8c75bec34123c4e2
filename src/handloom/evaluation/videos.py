"""A prediction, drawn on its picture."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from handloom.drawing.overlays import SIDE_COLOURS, draw_label, draw_path, draw_skeleton
from handloom.geometry.arms import SIDES
from handloom.geometry.hand import AVERAGE, Skeleton, palm
from handloom.loading.moment import Moment
from handloom.serving.vla import Prediction
from handloom.video.images import Rgb
from handloom.video.read import scaled
from handloom.video.write import FromRgb, write

SHORT_SIDE_PX, FPS = 540, 10  # in slow motion
HOLD = 5  # frames at each end


def write_prediction(path: Path, rgb: Rgb, now: Moment, prediction: Prediction, skeleton: Skeleton = AVERAGE) -> None:
    """The first sample's hands, and the palm's path of every sample."""
    size = scaled(rgb.shape[1::-1], SHORT_SIDE_PX / min(rgb.shape[:2]))
    still = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if size[0] < rgb.shape[1] else cv2.INTER_CUBIC)
    lens, joints, sides = (
        now.lens.resized(*size),
        prediction.joints_m(skeleton),
        np.flatnonzero(prediction.acting).tolist(),
    )
    for line, side in enumerate(sides):
        for path_m in palm(joints[:, :, side]):
            draw_path(still, lens.project(path_m))
        draw_label(still, f"{SIDES[side].capitalize()}: {now.captions[side]}", line, SIDE_COLOURS[side])

    def frames() -> Iterator[Rgb]:
        for step in np.arange(-HOLD, joints.shape[1] + HOLD).clip(0, joints.shape[1] - 1):
            frame = still.copy()
            for side in sides:
                draw_skeleton(frame, lens.project(joints[0, step, side]), side)
            yield frame

    write(path, map(FromRgb(), frames()), FPS)
