"""What the hand VLA knows of one frame, and the same as another camera at the same place would see it."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from handloom.geometry.hand_actions import FINGER_VALUES, WRIST_VALUES, hand_state, hand_step
from handloom.geometry.lens import Lens
from handloom.lerobot.hand_tasks import hands_task
from handloom.video.images import Rgb


@dataclass(frozen=True, kw_only=True)
class Moment:
    """In the frame's camera. Entry 0 is the present."""

    lens: Lens
    camera_from_wrist: Float[np.ndarray, "time 2 4 4"]
    fingers_rad: Float[np.ndarray, "time 2 45"]
    valid: Bool[np.ndarray, "time 2"]  # of the state, then of each step
    captions: tuple[str | None, ...]
    known_fingers: Bool[np.ndarray, " 45"] = field(default_factory=lambda: np.ones(FINGER_VALUES, bool))

    def sample(self) -> dict[str, Any]:
        wrists, known = self.camera_from_wrist, np.concatenate([np.ones(WRIST_VALUES, bool), self.known_fingers])
        mask = (self.valid[..., None] & known).reshape(len(wrists), -1)
        return {
            "state": hand_state(wrists[0], self.fingers_rad[0]).ravel(),
            "state_mask": mask[0],
            "action": hand_step(wrists[:-1], wrists[1:], self.fingers_rad[1:]).reshape(mask[1:].shape),
            "action_mask": mask[1:],
            "fov": 2 * np.arctan([self.lens.width / self.lens.fx / 2, self.lens.height / self.lens.fy / 2], dtype="f"),
            "task": hands_task(*self.captions),
        }


def squashed(half_width: float, half_height: float, side_px: int) -> Lens:
    """A square picture of any view, with the principal point in its middle. The halves are tangents."""
    half_px = side_px / 2
    return Lens(
        width=side_px, height=side_px, fx=half_px / half_width, fy=half_px / half_height, cx=half_px, cy=half_px
    )


def whole_view(lens: Lens, side_px: int) -> Lens:
    return squashed(lens.width / lens.fx / 2, lens.height / lens.fy / 2, side_px)


def warp(rgb: Rgb, lens: Lens, new_lens: Lens, new_from_old: Float[np.ndarray, "3 3"]) -> UInt8[np.ndarray, "y x 3"]:
    """`rgb` may be `lens`'s picture at another size."""
    lens = lens.resized(*rgb.shape[1::-1])
    shrinks = int(np.clip(np.ceil(max(lens.fx / new_lens.fx, lens.fy / new_lens.fy) / 1.5), 1, 3))  # or it would alias
    large = new_lens.resized(shrinks * new_lens.width, shrinks * new_lens.height)
    to_corner = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # OpenCV puts pixels' centres on whole numbers
    old_from_new = np.linalg.solve(to_corner, lens.matrix) @ new_from_old.T @ np.linalg.solve(large.matrix, to_corner)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    seen = cv2.warpPerspective(rgb, old_from_new, (large.width, large.height), None, flags, cv2.BORDER_REPLICATE)
    return cv2.resize(seen, (new_lens.width, new_lens.height), interpolation=cv2.INTER_AREA) if shrinks > 1 else seen
