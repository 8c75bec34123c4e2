"""Action boundaries against the labels of a motion-capture set."""

import csv
from itertools import product
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from handloom.motion.actions import Rule, Strokes, cut_path, speed_minima

FPS, TOLERANCE_S = 30.0, 0.25
Hand = tuple[np.ndarray, np.ndarray]  # the path, and the labelled boundaries in seconds
GRID = [
    Strokes(smooth_s=smooth_s, min_peak_m_s=peak, edge=edge, join_s=join_s)
    for smooth_s, peak, edge, join_s in product(
        (0.1, 0.15, 0.2), (0.06, 0.09, 0.13), (0.3, 0.4, 0.5, 0.6), (0.3, 0.5, 0.7)
    )
]


def load(folder: Path, person: str) -> list[Hand]:
    labels = list(csv.DictReader((folder / "segments.csv").read_text().splitlines()))
    hands = []
    for path, (side, name) in product(sorted(folder.glob(f"{person}_take*.csv")), enumerate(("left", "right"))):
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        spans = [
            (int(r["start_frame"]), int(r["end_frame"])) for r in labels if (r["take"], r["hand"]) == (path.stem, name)
        ]
        if all(start < stop for start, stop in spans):  # one hand's labels hold a typo
            time_s = np.arange(0, table[-1, 1], 1 / FPS)
            position_m = np.column_stack([np.interp(time_s, table[:, 1], axis) for axis in table.T[2 + 3 * side :][:3]])
            hands.append((position_m, table[[start for start, _ in spans[1:]], 1]))
    return hands


def f1(hands: list[Hand], rule: Rule, skip_still: bool = True) -> float:
    hits = total = 0
    for position_m, true_s in hands:
        actions = cut_path(position_m, FPS, rule) if skip_still else rule(position_m, FPS)
        found_s = np.setdiff1d(actions, [0, len(position_m)]) / FPS
        near = csr_array(np.abs(found_s[:, None] - true_s) <= TOLERANCE_S)
        hits += int((maximum_bipartite_matching(near) >= 0).sum())
        total += len(found_s) + len(true_s)
    return 2 * hits / total


def run(data: Path) -> None:
    people = [load(data / "mocap", person) for person in ("s0", "s1")]
    chosen = [max(GRID, key=lambda rule: f1(other, rule)) for other in people[::-1]]
    rows = {
        "settings chosen on the other person": [f1(*pair) for pair in zip(people, chosen, strict=True)],
        "default settings": [f1(hands, Strokes()) for hands in people],
        "speed minima, as in the paper": [f1(hands, speed_minima, skip_still=False) for hands in people],
    }
    for name, (first, second) in rows.items():
        print(f"  {name:38} F1 {first:.2f} and {second:.2f}, mean {(first + second) / 2:.2f}")
