"""The hand VLA's window: one frame, both hands' state, and their next steps in that frame's camera."""

from dataclasses import dataclass

import numpy as np

from handloom.errors import HandloomError
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import MIRROR
from handloom.geometry.poses import blend, transform
from handloom.geometry.rates import throughout
from handloom.lerobot import layout
from handloom.lerobot.hand_layout import HAND_FEATURES
from handloom.lerobot.normalise import Normaliser
from handloom.lerobot.schema import size_of
from handloom.lerobot.selection import column_of
from handloom.lerobot.stats import Stats
from handloom.loading.augment import Change
from handloom.loading.frames import Size
from handloom.loading.handmap import HandMap
from handloom.loading.mixfile import Listing
from handloom.loading.moment import Moment
from handloom.loading.rigs import HumanRig, RobotRig
from handloom.loading.source import Sample, Source
from handloom.video.images import Rgb

READ_SHORT_SIDE_PX = 360  # more than the model sees, so that a crop of it is still sharp
PATH_S = 10  # of a robot's episode; a person's actions last at most as long
_KEPT_IN_VIEW_M = np.array([[-0.06, 0, 0], [-0.14, -0.04, 0.02]]) * MIRROR[:, None]  # the palm, and what it grasps


@dataclass(frozen=True, kw_only=True)
class HandWindow:
    """A hand's steps count while its caption holds, so a hand without one is not trained on."""

    steps: int = 16
    side_px: int = 224
    augment: bool = False
    hand: HandMap | None = None  # for the sources that have no tracked hands

    def rig(self, listing: Listing) -> HumanRig | RobotRig:
        return RobotRig(self.hand) if self.hand and not has_hands(listing) else HumanRig()

    def sizes(self, listing: Listing) -> dict[str, Size]:
        if not has_hands(listing):
            joints = [column_of(side.joints) for side in self.hand.sides if side] if self.hand else []
            if not (self.hand and listing.features.keys() & set(joints)):
                raise HandloomError(
                    f"{listing.root}: has neither tracked hands nor {' or '.join(joints) or 'a map of a robot hand'}. "
                    "Curate videos with the recipe hands, or say with --hand FILE.toml where a robot's hand is."
                )
            if not (self.hand.fov or layout.INTRINSICS in listing.features):
                raise HandloomError(f"{listing.root}: does not state its lens. Give `fov` in the file of --hand.")
        return read_sizes(listing)

    def starts(self, source: Source, episodes: np.ndarray) -> np.ndarray:
        return self.rig(source.listing).starts(source, episodes)

    def normaliser(self, stats: Stats) -> Normaliser:
        return Normaliser.from_moments(stats)

    def frame(self, source: Source, row: int) -> Rgb:
        return next(source.pictures[source.listing.views["head"]].read(np.array([row])))

    def sample(self, source: Source, row: int, rng: np.random.Generator, *, pictures: bool = True) -> Sample:
        moment, path_m = self.moment(source, row, rng)
        change = Change.none(moment.lens, self.side_px)
        if self.augment:  # a robot's mirror image is no robot that it will meet
            change = Change.draw(moment, path_m, self.side_px, rng, flips=has_hands(source.listing))
        sample = change.moment(moment).sample()
        if pictures:
            sample["image"] = change.picture(self.frame(source, row), moment.lens).transpose(2, 0, 1)
        return sample

    def moment(self, source: Source, row: int, rng: np.random.Generator) -> tuple[Moment, np.ndarray]:
        """With the acting hands' path until their captions end."""
        rig, (_, first, length) = self.rig(source.listing), source.index.episode_at(row)
        times = (np.arange(self.steps + 1) * source.step).round(6)  # in rows; a slower source's lie between two
        captions = rig.captions(source, row)
        stops = np.array([min(each[0], first + length - 1) - row if each else 0 for each in captions])
        reach = max(np.ceil(times[-1]), min(stops.max(), PATH_S * source.index.fps) * self.augment)
        last = min(int(reach), first + length - 1 - row)
        stretch = rig.stretch(source, slice(row, row + last + 1))
        before, after = (side(times).astype(int).clip(max=last) for side in (np.floor, np.ceil))
        wrists, fingers, share = stretch.camera_from_wrist, stretch.targets_rad, times % 1
        on_path = stretch.valid_state & (np.arange(last + 1)[:, None] <= stops) & (stops > 0)
        path_m = transform(wrists, _KEPT_IN_VIEW_M[None])[on_path].reshape(-1, 3)
        if share.any():
            wrists = np.stack([blend(wrists[before, side], wrists[after, side], share) for side in (LEFT, RIGHT)], 1)
        fingers = fingers[before] + share[:, None, None] * (fingers[after] - fingers[before])
        stepped = throughout(stretch.valid_action, before[:-1], np.maximum(after[1:] - 1, before[:-1]))
        moment = Moment(
            lens=rig.lens(source, row),
            camera_from_wrist=wrists if share.any() else wrists[before],
            fingers_rad=fingers,
            valid=np.vstack([stretch.valid_state[0], stepped & (times[1:, None] <= stops)]),
            captions=tuple(each and each[1][rng.integers(len(each[1]))] for each in captions),
            known_fingers=rig.known,
        )
        return moment, path_m


def read_sizes(listing: Listing) -> dict[str, Size]:
    if "head" not in listing.views:
        raise HandloomError(f"{listing.root}: has no head camera. Name one under `cameras` in a mixture.")
    size = size_of(listing.features[camera := listing.views["head"]])
    width, height = (round(side * min(1, READ_SHORT_SIDE_PX / min(size))) for side in size)
    return {camera: (width, height)}


def has_hands(listing: Listing) -> bool:
    return listing.recipe is not None and HAND_FEATURES.keys() <= listing.features.keys()
