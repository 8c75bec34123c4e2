"""Success against steps, as a picture."""

from pathlib import Path

import numpy as np

from handloom.evaluation.success import Score
from handloom.files import atomic


def plot(path: Path, scores: list[Score], label: str) -> None:
    from matplotlib.figure import Figure

    conditions = list(dict.fromkeys(each.group["condition"] for each in scores))
    figure = Figure((1 + 4 * len(conditions), 3.5), layout="constrained")
    for axes, condition in zip(figure.subplots(1, len(conditions), squeeze=False)[0], conditions, strict=True):
        for task in dict.fromkeys(each.task for each in scores):
            own = [each for each in scores if (each.task, each.group["condition"]) == (task, condition)]
            steps, percent = (
                [int(each.group["steps"]) for each in own],
                100 * np.array([(each.sr, *each.sr_interval) for each in own]),
            )
            axes.plot(steps, percent[:, 0], marker="o", label=task)
            axes.fill_between(steps, *percent[:, 1:].T, alpha=0.15)
        axes.set(title=condition, xlabel=label, ylabel="Success rate, % (95% interval)", ylim=(-2, 102))
        axes.legend()
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=130)
