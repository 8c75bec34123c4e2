"""Numbers as the pages show them: places on a plot, and sizes of words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

CLOUD_WORDS, MAX_POINTS = 60, 200


def ranked(uses: Mapping[str, int]) -> list[tuple[int, int]]:
    counts = list(uses.values())
    ranks = np.unique(np.geomspace(1, len(counts), MAX_POINTS).round().astype(int)).tolist() if counts else []
    return [(rank, counts[rank - 1]) for rank in ranks]


def plot(lines: Sequence[Sequence[Sequence[float]]], log_y: bool) -> dict[str, Any]:
    """Points and ticks as shares of the plot's sides. x is logarithmic from 1."""
    xs, ys = ([point[axis] for line in lines for point in line] or [1] for axis in (0, 1))
    decades = [max(math.ceil(math.log10(max(*each, 1))), 1) for each in (xs, ys)]
    low, high = math.floor(10 * min(ys)) / 10, math.floor(10 * max(ys) + 1) / 10

    def place(x: float, y: float) -> tuple[float, float]:
        return math.log10(x) / decades[0], math.log10(y) / decades[1] if log_y else (y - low) / (high - low)

    x_ticks, y_ticks = ([(power / count, f"{10**power:,}") for power in range(count + 1)] for count in decades)
    return {
        "lines": [[place(*point) for point in line] for line in lines],
        "x_ticks": x_ticks,
        "y_ticks": y_ticks if log_y else [(share, f"{low + share * (high - low):.2f}") for share in (0, 0.5, 1)],
    }


def cloud(words: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str, int, float]]:
    """The commonest words by the alphabet, each with its kind, its count and its size from 0 to 1."""
    top = [
        (word, kind, count) for kind, own in words.items() for word, count in list(own["uses"].items())[:CLOUD_WORDS]
    ]
    top = sorted(top, key=lambda each: -each[2])[:CLOUD_WORDS]
    return [(*each, math.sqrt(each[2] / top[0][2])) for each in sorted(top)]
