"""Judges a clip's scores: where it is cut, dark, covered, blurred, frozen or still."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

from handloom.episode import runs
from handloom.quality.cameras import unchanged
from handloom.quality.limits import Limits
from handloom.quality.scores import Scores

FLICKER_S = 0.15  # a few good frames do not end a bad stretch
CUT_NEIGHBOURS = 3
MIN_CUT_LEVELS = 6
MOVING_LEVELS = 0.5  # the mean change from one frame to the next of a picture that is clearly live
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


def cuts(scores: Scores, limits: Limits) -> list[int]:
    """The first row of each shot but the first. A cut changes the picture far more than the steps around it do."""
    changes = _changes(scores)
    around = sliding_window_view(np.pad(changes, CUT_NEIGHBOURS), 2 * CUT_NEIGHBOURS + 1)
    others = np.delete(around, CUT_NEIGHBOURS, 1).max(1)
    return np.flatnonzero((changes > MIN_CUT_LEVELS) & (changes > limits.cut_ratio * others)).tolist()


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
    for rule, values, limit, words in (
        ("dark", scores.light, limits.dark_level, "is too dark"),
        ("occluded", scores.detail, limits.occluded_detail, "shows next to nothing: the lens may be covered"),
        ("blur", scores.sharpness, limits.blur_sharpness, "is blurred"),
    ):
        for start, stop in _lasting((values < limit) & ~explained, fps, limits.flaw_s):
            explained[start:stop] = True
            yield Stretch(start, stop, rule, f"{words}.", float(np.median(values[start:stop])), limit)


def frozen(scores: Scores, fps: int, limits: Limits) -> Iterator[Stretch]:
    """A scene comes to rest gradually. A stream that hangs stops in mid-motion, and jumps ahead after."""
    changes, reach = _changes(scores), max(2, round(0.2 * fps))
    for start, stop in unchanged(scores.thumbnails, max(3, round(limits.flaw_s * fps)) + 1):
        before, inside = changes[max(start - reach + 1, 1) : start + 1], changes[start + 1 : stop]
        sides = [np.median(each) for each in (before, changes[stop : stop + reach]) if len(each)]
        if sides and max(sides) > MOVING_LEVELS and np.median(inside) < 0.1 * max(sides):
            yield Stretch(start + 1, stop, "frozen", "repeats one picture.", (stop - start) / fps, limits.flaw_s)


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
    shares = activity(scores, fps, *shot)
    for start, stop in _lasting(shares < limit, fps, limits.still_s):
        measured = float(np.median(shares[start:stop]))
        yield Stretch(shot[0] + start, shot[0] + stop, rule, "shows next to no motion.", measured, limit)
