"""The hand VLA's window: one frame, both hands' state, and their next steps in that frame's camera."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from handloom.errors import HandloomError
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand_actions import HAND_VALUES, hand_state, hand_step
from handloom.geometry.lens import Lens
from handloom.geometry.poses import arm_poses, blend, from_xyz_wxyz, invert
from handloom.geometry.rates import throughout
from handloom.lerobot import layout
from handloom.lerobot.hand_layout import HAND_FEATURES, hands_task
from handloom.lerobot.normalise import Normaliser
from handloom.lerobot.schema import size_of
from handloom.lerobot.stats import Stats
from handloom.loading.frames import Size
from handloom.loading.mixfile import Listing
from handloom.loading.source import Sample, Source

READ_SHORT_SIDE_PX = 360  # more than the model sees, so that a crop of it is still sharp


@dataclass(frozen=True, kw_only=True)
class Moment:
    """What is known at one frame, in its camera. Entry 0 is the present."""

    lens: Lens
    camera_from_wrist: Float[np.ndarray, "time 2 4 4"]
    fingers_rad: Float[np.ndarray, "time 2 45"]
    valid: Bool[np.ndarray, "time 2"]  # of the state, then of each step
    captions: tuple[str | None, ...]

    def sample(self) -> Sample:
        wrists, mask = self.camera_from_wrist, self.valid.repeat(HAND_VALUES, 1)
        return {
            "state": hand_state(wrists[0], self.fingers_rad[0]).ravel(),
            "state_mask": mask[0],
            "action": hand_step(wrists[:-1], wrists[1:], self.fingers_rad[1:]).reshape(mask[1:].shape),
            "action_mask": mask[1:],
            "fov": 2 * np.arctan([self.lens.width / self.lens.fx / 2, self.lens.height / self.lens.fy / 2], dtype="f"),
            "task": hands_task(*self.captions),
        }


@dataclass(frozen=True, kw_only=True)
class HandWindow:
    """A hand's steps count while its caption holds, so a hand without one is not trained on."""

    steps: int = 16
    side_px: int = 224

    def sizes(self, listing: Listing) -> dict[str, Size]:
        if not has_hands(listing):
            raise HandloomError(f"{listing.root}: has no tracked hands. Make it with `handloom curate --recipe hands`.")
        size = size_of(listing.features[camera := listing.views["head"]])
        width, height = (round(side * min(1, READ_SHORT_SIDE_PX / min(size))) for side in size)
        return {camera: (width, height)}

    def starts(self, source: Source, episodes: np.ndarray) -> np.ndarray:
        covered, firsts = source.spans.covered(), source.index.episodes[:, 1]
        return covered[np.isin(firsts[np.searchsorted(firsts, covered[:, 0], side="right") - 1], episodes[:, 1])]

    def normaliser(self, stats: Stats) -> Normaliser:
        return Normaliser.from_moments(stats)

    def sample(self, source: Source, row: int, rng: np.random.Generator, *, pictures: bool = True) -> Sample:
        sample = self.moment(source, row, rng).sample()
        if pictures:
            rgb = next(source.pictures[source.listing.views["head"]].read(np.array([row])))
            sample["image"] = cv2.resize(rgb, (self.side_px,) * 2, interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
        return sample

    def moment(self, source: Source, row: int, rng: np.random.Generator) -> Moment:
        _, first, length = source.index.episode_at(row)
        times = (np.arange(self.steps + 1) * source.step).round(6)  # in rows; a slower source's lie between two
        rows = slice(row, min(row + int(np.ceil(times[-1])) + 1, first + length))
        last = rows.stop - row - 1
        before, after = (side(times).astype(int).clip(max=last) for side in (np.floor, np.ceil))
        cameras = from_xyz_wxyz(source.numbers(layout.CAMERA_POSE, rows))
        wrists = (invert(cameras[0]) @ cameras)[:, None] @ arm_poses(source.numbers(layout.STATE, rows))
        fingers = source.numbers(layout.FINGER_ANGLES, rows).reshape(last + 1, 2, -1).astype(float)
        if (share := times % 1).any():
            between = [blend(wrists[before, side], wrists[after, side], share) for side in (LEFT, RIGHT)]
            wrists = np.stack(between, 1)
        else:
            wrists = wrists[before]
        spans = [source.spans.at(row, side) for side in (LEFT, RIGHT)]
        stops = np.array([min(span[0] - row, last) if span else 0 for span in spans])
        stepped = throughout(source.valid("action", rows), before[:-1], np.maximum(after[1:] - 1, before[:-1]))
        size, intrinsics = size_of(source.index.features[source.listing.views["head"]]), layout.INTRINSICS
        fx, fy, cx, cy = source.index.arrays[intrinsics][row].tolist()
        return Moment(
            lens=Lens(width=size[0], height=size[1], fx=fx, fy=fy, cx=cx, cy=cy),
            camera_from_wrist=wrists,
            fingers_rad=fingers[before] + share[:, None, None] * (fingers[after] - fingers[before]),
            valid=np.vstack([source.valid("state", rows)[0], stepped & (times[1:, None] <= stops)]),
            captions=tuple(span and _wording(span[1], rng) for span in spans),
        )


def has_hands(listing: Listing) -> bool:
    is_ours = (listing.root / layout.RUN_FILE).exists()
    return is_ours and "head" in listing.views and HAND_FEATURES.keys() <= listing.features.keys()


def _wording(span: Sample, rng: np.random.Generator) -> str:
    wordings = [span["caption"], *(span["rephrasings"] or ())]
    return str(wordings[rng.integers(len(wordings))])
