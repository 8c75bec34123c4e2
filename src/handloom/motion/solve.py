"""From one chunk's observations to its camera path and hands."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from handloom.episode import runs
from handloom.geometry.hand import KNUCKLES, Skeleton
from handloom.geometry.lens import Lens
from handloom.geometry.poses import invert, transform
from handloom.motion.camera import CameraPath, follow_camera, is_still, unbroken
from handloom.motion.fit import fit_hand
from handloom.motion.identity import REACH_M, View, assign_sides
from handloom.motion.observe import Observations
from handloom.motion.result import Motion
from handloom.motion.scale import metres_from_hands
from handloom.motion.shots import shots

MIN_STRETCH_ROWS = 3
MAX_GAP_S = 0.25  # the longest stretch without any evidence that a hand is bridged across
MAX_UNSEEN_S = 0.5  # the furthest that a valid row may be from a sighting that agrees with the fit
MAX_MISS = 0.3  # of a sighting that agrees, as a share of the hand's extent in the picture
MAX_SPEED_M_S = 4.0
MIN_RUN_S = 0.3
ASSUMED_DEPTH_M = 1.0

DepthScale = Callable[[CameraPath, np.ndarray], float]


@dataclass(frozen=True, kw_only=True)
class Solver:
    """What holds for the whole video. `lens` has the working size."""

    lens: Lens
    skeleton: Skeleton
    view: View
    camera_moves: bool
    depth_scale: DepthScale | None = None
    given_cameras: np.ndarray | None = None  # by source frame

    def __call__(self, seen: Observations, rightness: Mapping[int, float]) -> Motion:
        parts: list[Motion] = []
        for start, stop in shots(seen):
            shot = seen.slice(start, stop)
            sides = assign_sides(shot, self.lens, self.view, self.camera_moves, rightness)
            for first, last, part in self._cameras(shot, sides):
                part.broken[0] = bool(parts)
                if parts:  # the world carries on from where the camera last was
                    part.world_from_camera[:] = parts[-1].world_from_camera[-1] @ part.world_from_camera
                for side, rows in enumerate(sides):
                    self._add_hand(part, rows[first:last], side)
                parts.append(part)
        return Motion.concatenate(parts)

    def _cameras(self, shot: Observations, sides: list[np.ndarray]) -> Iterator[tuple[int, int, Motion]]:
        whole = Motion.empty(shot.pictures["time_s"], self.skeleton, self.lens)
        if self.given_cameras is not None:
            given = self.given_cameras[shot.pictures["frame"]]
            whole.world_from_camera[:], whole.valid_camera[:] = invert(given[0]) @ given, True
            yield 0, len(whole), replace(whole, scale_source="given")
            return
        if is_still(shot, self.lens.width):
            whole.valid_camera[:] = True
            source = "hands" if any(rows["seen"].any() for rows in sides) else "unknown"
            yield 0, len(whole), replace(whole, scale_source=source)
            return
        followed = [(start, stop) for start, stop in unbroken(shot) if stop - start >= MIN_STRETCH_ROWS]
        lost = np.ones(len(whole), bool)
        for start, stop in followed:
            lost[start:stop] = False
        for start, stop in sorted(followed + runs(lost)):
            part = whole[start:stop]
            if not lost[start] and (path := follow_camera(shot.slice(start, stop), self.lens)):
                sightings = np.concatenate([rows[start:stop][rows["seen"][start:stop]] for rows in sides])
                sightings["row"] -= start
                metres, source = self._metres(path, sightings, shot.pictures["frame"][start:stop])
                part.world_from_camera[:], part.valid_camera[:] = path.world_from_camera, path.trusted
                part.world_from_camera[:, :3, 3] *= metres
                part.world_from_camera[:] = invert(part.world_from_camera[0]) @ part.world_from_camera
                part = replace(part, scale_source=source)
            yield start, stop, part

    def _metres(self, path: CameraPath, sightings: np.ndarray, frames: np.ndarray) -> tuple[float, str]:
        found = {"hands": metres_from_hands(path, sightings, self.lens, self.skeleton)}
        if self.depth_scale:
            found["depth model"] = self.depth_scale(path, frames)
        known = {source: metres for source, metres in found.items() if metres}
        if not known:
            return ASSUMED_DEPTH_M * float(np.median(path.nearness)), "unknown"
        return float(np.exp(np.mean(np.log(list(known.values()))))), " and ".join(known)

    def _add_hand(self, part: Motion, rows: np.ndarray, side: int) -> None:
        for start, stop in _bridged(rows, part.timestamp_s):
            run, time_s, cameras = rows[start:stop], part.timestamp_s[start:stop], part.world_from_camera[start:stop]
            if run["seen"].sum() < 2:
                continue
            hand = fit_hand(run, time_s, cameras, self.lens, self.skeleton, side)
            part.camera_from_wrist[start:stop, side] = wrists = invert(cameras) @ hand.world_from_wrist
            part.angles_rad[start:stop, side] = hand.angles_rad
            pixels = self.lens.project(transform(wrists, self.skeleton.joints(hand.angles_rad, side)))
            part.valid[start:stop, side] = self._believable(run, time_s, pixels, hand.centre_m)
            if self.view == "first_person" or (self.view == "auto" and self.camera_moves):
                # A half-hidden hand is drawn too small, and so placed out of reach.
                part.valid[start:stop, side] &= np.linalg.norm(wrists[:, :3, 3], axis=1) < REACH_M

    def _believable(self, rows: np.ndarray, time_s: np.ndarray, pixels: np.ndarray, centre_m: np.ndarray) -> np.ndarray:
        miss = np.linalg.norm(pixels - rows["pixels"], axis=2).mean(1) / np.ptp(pixels, axis=1).max(1)
        agreeing_s = time_s[rows["seen"] & (miss < MAX_MISS)]
        valid = np.abs(time_s[:, None] - agreeing_s).min(1, initial=np.inf) < MAX_UNSEEN_S
        valid &= (time_s > agreeing_s.min(initial=np.inf) - MAX_GAP_S) & (
            time_s < agreeing_s.max(initial=-np.inf) + MAX_GAP_S
        )
        centre_px = pixels[:, KNUCKLES[1:]].mean(1)
        valid &= ((centre_px > 0) & (centre_px < (self.lens.width, self.lens.height))).all(1)
        valid &= np.linalg.norm(np.gradient(centre_m, time_s, axis=0), axis=1) < MAX_SPEED_M_S
        for start, stop in runs(valid):
            valid[start:stop] = time_s[stop - 1] - time_s[start] >= MIN_RUN_S
        return valid


def _bridged(rows: np.ndarray, time_s: np.ndarray) -> list[tuple[int, int]]:
    """The ranges in which one hand is followed, across gaps that it could plausibly have crossed."""
    present = np.flatnonzero(rows["track"])
    if not len(present):
        return []
    pixels, gap_s = rows["pixels"][present], np.diff(time_s[present])
    jump = np.linalg.norm(np.diff(pixels, axis=0), axis=2).mean(1) / np.ptp(pixels[1:], axis=1).max(1)
    other_track = np.diff(rows["track"][present]) != 0
    ends = other_track & ((gap_s > MAX_GAP_S) | (jump > 0.7 + 6 * gap_s))
    return [(int(run[0]), int(run[-1]) + 1) for run in np.split(present, 1 + np.flatnonzero(ends))]
