"""Judges a clip's scores: where it is cut, dark, covered, blurred, frozen or still."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import median_filter

from handloom.episode import runs
from handloom.quality.cameras import unchanged
from handloom.quality.limits import Limits
from handloom.quality.scores import Scores

FLICKER_S = 0.15  # a few good frames do not end a bad stretch
CUT_NEIGHBOURS = 3
MIN_CUT_LEVELS = 6
# The mean change from one frame to the next: of a frozen picture, at most; of one coded again; of one that moves.
IDENTICAL_LEVELS, REPEATED_LEVELS, MOVING_LEVELS = 0.08, 0.25, 0.5
CHANGED_LEVELS = 12
EVEN_LEVELS = 3


class Stretch(NamedTuple):
    start: int
    stop: int
    rule: str
    finding: str
    measured: float | None = None
    limit: float | None = None


def _changes(scores: Scores) -> Float[np.ndarray, " time"]:
    return np.concatenate([[0], np.abs(np.diff(scores.pixels.astype(np.int16), axis=0)).mean(1)])


def cuts(scores: Scores, fps: int, limits: Limits) -> list[int]:
    """The first row of each shot but the first. A cut changes the picture far more than the steps around it do."""
    changes = _changes(scores)
    fresh = np.flatnonzero(changes > REPEATED_LEVELS)  # footage of a low rate is often stored with repeated frames
    found = []
    for place in np.flatnonzero(changes[fresh] > MIN_CUT_LEVELS).tolist():
        row, near = int(fresh[place]), fresh[max(place - CUT_NEIGHBOURS, 0) : place + CUT_NEIGHBOURS + 1]
        others = changes[near[(near != row) & (np.abs(near - row) <= max(fps / 2, 1))]]
        found += [row] * bool(changes[row] > limits.cut_ratio * others.max(initial=0))
    return found


def is_placeholder(scores: Scores) -> bool:
    """No lens gives pictures of one even colour throughout. Recorders write them for a camera that is not there."""
    return bool(np.ptp(scores.pixels, axis=1).max() <= EVEN_LEVELS and scores.pixels.max() > EVEN_LEVELS)


def _lasting(flags: Bool[np.ndarray, " time"], fps: int, least_s: float) -> list[tuple[int, int]]:
    flags = flags.copy()
    for start, stop in runs(~flags):
        flags[start:stop] = stop - start <= FLICKER_S * fps and start > 0 and stop < len(flags)
    return [(start, stop) for start, stop in runs(flags) if stop - start >= min(least_s * fps, len(flags))]


def unseeable(scores: Scores, fps: int, limits: Limits) -> Iterator[Stretch]:
    """A dark picture has no detail either, and a covered one is not sharp, so the first cause counts."""
    explained = np.zeros(len(scores), bool)
    if (share := 1 - float(scores.lit.mean())) > limits.borders:
        yield Stretch(0, len(scores), "borders", f"is {share:.0%} black borders.", share, limits.borders)
    # Smooth surfaces score as low in focus as others do out of it, so a mild blur must stand out from its own video.
    sharpness = scores.sharpness
    blurred_below = float(
        np.clip(limits.blur_drop * np.quantile(sharpness, 0.8), limits.blur_sharpness, 1.6 * limits.blur_sharpness)
    )
    for rule, values, limit, words in (
        ("dark", scores.light, limits.dark_level, "is too dark"),
        ("occluded", scores.detail, limits.occluded_detail, "shows next to nothing: the lens may be covered"),
        ("blur", sharpness, blurred_below, "is blurred"),
    ):
        for start, stop in _lasting((values < limit) & ~explained, fps, limits.flaw_s):
            explained[start:stop] = True
            yield Stretch(start, stop, rule, f"{words}.", float(np.median(values[start:stop])), limit)


def frozen(scores: Scores, fps: int, limits: Limits) -> Iterator[Stretch]:
    """A scene comes to rest and starts again gradually. A stream that hangs stops in mid-motion, or jumps ahead."""
    changes, reach = _changes(scores), max(2, round(0.2 * fps))
    least = max(3, round(min(limits.flaw_s * fps, len(scores))))
    for first, last in unchanged(scores.thumbnails, least + 1):
        # A codec goes on refining a picture that stands, so only most steps are nothing.
        same = first + 1 + np.flatnonzero(changes[first + 1 : last] < IDENTICAL_LEVELS)
        if len(same) <= (last - first) / 2:
            continue
        sides = (
            changes[max(same[0] - reach, 1) : same[0]],
            changes[same[-1] + 2 :][:reach],
            changes[last + 1 :][:reach],
        )
        before, after, resumed = (float(np.median(each)) if len(each) else 0.0 for each in sides)
        jumps = min(before, resumed) > IDENTICAL_LEVELS / 2 and changes[last] > max(2 * MOVING_LEVELS, 4 * resumed)
        if jumps or max(before, after) > MOVING_LEVELS:
            yield Stretch(first + 1, last, "frozen", "repeats one picture.", (last - first - 1) / fps, limits.flaw_s)


def never_changes(scores: Scores) -> bool:
    return len(scores) > 10 and bool(unchanged(scores.thumbnails, len(scores)))


def activity(scores: Scores, fps: int, start: int, stop: int) -> Float[np.ndarray, " time"]:
    """The share of the picture that changes within a second, around each row of one shot."""
    pixels, lag = scores.pixels[start:stop].astype(np.int16), min(fps, stop - start - 1)
    if lag < 1:
        return np.ones(stop - start)
    # Half a second too, or a motion that returns each second would not show.
    shares = [
        np.pad((np.abs(pixels[step:] - pixels[:-step]) > CHANGED_LEVELS).mean(1), (step // 2, step - step // 2), "edge")
        for step in {lag, max(lag // 2, 1)}
    ]
    return np.max(shares, 0)


def still(
    scores: Scores, fps: int, limits: Limits, shot: tuple[int, int], rule: str, limit: float
) -> Iterator[Stretch]:
    # A boat that drifts by does not make a view come alive for a moment.
    shares = median_filter(
        activity(scores, fps, *shot), min(round(min(limits.still_s, 60) * fps), shot[1] - shot[0]) | 1
    )
    for start, stop in _lasting(shares < limit, fps, limits.still_s):
        measured = float(np.median(shares[start:stop]))
        yield Stretch(shot[0] + start, shot[0] + stop, rule, "shows next to no motion.", measured, limit)
