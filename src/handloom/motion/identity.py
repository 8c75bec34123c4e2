"""Decides, for each whole track, whether it is the person's left hand, their right, or neither."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Literal

import numpy as np
from scipy.special import logit

from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import AVERAGE, palm
from handloom.geometry.lens import Lens
from handloom.motion.follow import HAND_ROW
from handloom.motion.lift import lift
from handloom.motion.observe import Observations
from handloom.motion.shots import shots

View = Literal["auto", "first_person", "third_person"]
MIN_SIGHTINGS, MIN_MEAN_PRESENCE = 3, 0.7
REACH_M = 1.1
FACING_US = 0.5  # how far down the picture, out of one, fingers point when their arm comes from across the table


@dataclass(frozen=True)
class _Track:
    id: int
    rows: np.ndarray
    rightness: float  # log odds
    support: float
    within_reach: bool


@dataclass(frozen=True)
class Vote:
    """What one chunk makes of a track, and where the track is at each source frame."""

    track: int
    rightness: float
    support: float
    frames: np.ndarray
    pixels: np.ndarray


def votes(seen: Observations, lens: Lens) -> list[Vote]:
    """For the tracks that no cut interrupts."""
    tracks = _tracks(seen, lens)
    shot_starts = [start for start, _ in shots(seen)]
    return [
        Vote(t.id, t.rightness, t.support, seen.pictures["frame"][t.rows["row"]], t.rows["pixels"][:, [0, 9, 12]])
        for t in tracks
        if np.ptp(np.searchsorted(shot_starts, t.rows["row"], side="right")) == 0
    ]


def pool_votes(chunks: list[list[Vote]]) -> list[dict[int, float]]:
    """Each chunk's `rightness` by track, shared among the tracks that follow one hand through several chunks."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    by_key = {(index, vote.track): vote for index, chunk in enumerate(chunks) for vote in chunk}
    hands = DisjointSet(by_key)
    for index, neighbours in enumerate(pairwise(chunks)):
        for before, after in product(*neighbours):
            _, here, there = np.intersect1d(before.frames, after.frames, return_indices=True)
            if len(here) and _same_place(before.pixels[here], after.pixels[there]).mean() > 0.8:
                hands.merge((index, before.track), (index + 1, after.track))
    pooled: list[dict[int, float]] = [{} for _ in chunks]
    for hand in hands.subsets():
        rightness, support = np.array([(by_key[key].rightness, by_key[key].support) for key in sorted(hand)]).T
        for index, track in hand if len(hand) > 1 else ():
            pooled[index][track] = float(np.average(rightness, weights=support))
    return pooled


def assign_sides(
    shot: Observations, lens: Lens, view: View, camera_moves: bool, rightness: Mapping[int, float]
) -> list[np.ndarray]:
    """For each side, a `HAND_ROW` for every picture. Its `track` is 0 where that hand is absent."""
    tracks = [replace(track, rightness=rightness.get(track.id, track.rightness)) for track in _tracks(shot, lens)]
    reachable = [track for track in tracks if track.within_reach]
    if view == "first_person" or (view == "auto" and (camera_moves or reachable)):
        tracks = reachable
    sides = [np.zeros(len(shot.pictures), HAND_ROW) for _ in (LEFT, RIGHT)]
    tracks.sort(key=lambda track: -track.support * min(abs(track.rightness), 3))
    crowded_out = [track for track in tracks if not _place(track, sides[int(track.rightness > 0)])]
    # Two hands far apart that both look left are a left and a right, and the less convincing one gives way.
    for track in crowded_out:
        _place(track, sides[int(track.rightness <= 0)])
    for side, rows in enumerate(sides):
        # A left hand's back looks like a right hand's palm, with near and far exchanged.
        rows["depth_px"][misread(rows, side)] *= -1
    return sides


def misread(rows: np.ndarray, side: int) -> np.ndarray:
    return rows["seen"] & ((rows["right"] > 0.5) != side)


def _tracks(seen: Observations, lens: Lens) -> list[_Track]:
    pieces = np.split(seen.hands, np.flatnonzero(np.diff(seen.hands["track"])) + 1)
    return [track for rows in pieces if (track := _describe(rows, lens, len(seen.pictures)))]


def _describe(rows: np.ndarray, lens: Lens, count: int) -> _Track | None:
    seen = np.flatnonzero(rows["seen"])
    sightings = rows[seen]
    if len(seen) < MIN_SIGHTINGS or sightings["presence"].mean() < MIN_MEAN_PRESENCE:
        return None
    # Flow may bridge a stretch between two sightings, but reach only a little beyond the outer ones,
    # unless it is the shot that ends.
    rows = rows[max(seen[0] - 2, 0) if rows["row"][0] else 0 : seen[-1] + 3 if rows["row"][-1] < count - 1 else None]
    wrist = sightings["pixels"][:, 0]
    pointing = sightings["pixels"][:, 9] - wrist
    pointing /= np.linalg.norm(pointing, axis=1, keepdims=True)
    distance_m = np.linalg.norm(palm(lift(sightings, lens, AVERAGE)), axis=1)
    within_reach = bool(np.median(distance_m) < REACH_M and np.median(pointing[:, 1]) < FACING_US)
    odds = logit(np.clip(sightings["right"], 0.02, 0.98))
    rightness = float(np.average(odds, weights=sightings["presence"] ** 4))
    if within_reach:  # one's own right hand tends to lie to the right, and to point left
        rightness += float(np.clip(np.mean(6 * (wrist[:, 0] / lens.width - 0.5) - 1.5 * pointing[:, 0]), -2, 2))
    return _Track(int(rows["track"][0]), rows, rightness, float((sightings["presence"] ** 4).sum()), within_reach)


def _place(track: _Track, side: np.ndarray) -> bool:
    """Fills the side's free rows, unless another hand holds it for much of the track."""
    held = side[track.rows["row"]]
    taken = held["track"] > 0
    if (taken & ~_same_place(track.rows["pixels"], held["pixels"])).mean() > 0.4:
        return False
    side[track.rows["row"][~taken]] = track.rows[~taken]
    return True


def _same_place(pixels: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.linalg.norm(pixels - other, axis=2).mean(1) < 0.5 * np.ptp(pixels, axis=1).max(1)
