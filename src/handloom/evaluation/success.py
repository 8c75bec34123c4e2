"""SWAM's two measures. SR is the share of trials with all subtasks done, and PSR the share of subtasks done."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, harmonic_mean

MEAN = "(mean)"
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Outcome:
    task: str
    done: int
    subtasks: int
    labels: Mapping[str, str]  # to group by


@dataclass(frozen=True, kw_only=True)
class Score:
    group: Mapping[str, str]
    task: str
    trials: int
    sr: float
    sr_interval: tuple[float, float]
    psr: float
    psr_interval: tuple[float, float]


def interval(share: float, count: float) -> tuple[float, float]:
    """Wilson's, at 95%. A trial's subtasks hang together, so for PSR too each trial counts once."""
    middle, half = share + _Z**2 / (2 * count), _Z * (share * (1 - share) / count + (_Z / (2 * count)) ** 2) ** 0.5
    return max((middle - half) / (1 + _Z**2 / count), 0), min((middle + half) / (1 + _Z**2 / count), 1)


def _score(group: Mapping[str, str], name: str, tasks: Sequence[Sequence[Outcome]]) -> Score:
    """Tasks weigh the same, however often each was tried."""
    sr = fmean(fmean(each.done == each.subtasks for each in own) for own in tasks)
    psr = fmean(fmean(each.done / each.subtasks for each in own) for own in tasks)
    worth, trials = len(tasks) * harmonic_mean([len(own) for own in tasks]), sum(map(len, tasks))
    return Score(
        group=group,
        task=name,
        trials=trials,
        sr=sr,
        sr_interval=interval(sr, worth),
        psr=psr,
        psr_interval=interval(psr, worth),
    )


def scores(outcomes: Iterable[Outcome], by: Sequence[str]) -> list[Score]:
    """For each group: its tasks, and their mean if there are several."""
    groups: dict[tuple[str, ...], dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for each in outcomes:
        groups[tuple(each.labels[name] for name in by)][each.task].append(each)
    found = []
    for values, tasks in groups.items():
        group = dict(zip(by, values, strict=True))
        found += [_score(group, name, [own]) for name, own in tasks.items()]
        found += [_score(group, MEAN, list(tasks.values()))] * (len(tasks) > 1)
    return found
