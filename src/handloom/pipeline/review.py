"""The stages that judge pictures. They only mark flaws, on a whole input; `CutOut` then acts on the marks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from jaxtyping import Int

from handloom.episode import Episode, Flaw, Rejection, runs
from handloom.lerobot.channels import side_of
from handloom.pipeline.store import StoreEmbeddings, StoreScores
from handloom.quality import content, footage
from handloom.quality.footage import Stretch
from handloom.quality.likeness import signature
from handloom.quality.limits import Limits

GOOD = -1
KIND_EVERY_S, KIND_WINDOW_S = 4, 20
SCENE_EVERY_S = 2
FINDINGS = {
    "animation": "is animated.",
    "television": "is television.",
    "screen": "is a screen recording.",
    "unsuitable": "is unsuitable.",
    "static": "shows next to no motion.",
    "no_action": "shows nothing being done.",
    "occluded": "shows a covered lens.",
}


def main_camera(episode: Episode) -> str:
    return min(episode.clips, key=lambda name: bool(side_of(name)) or "wrist" in name)


def marked(episode: Episode, stretches: Iterable[Stretch], camera: str | None = None) -> Episode:
    prefix = f"{camera} " if camera and len(episode.clips) > 1 else ""
    flaws = [
        Flaw(episode.time_s(each.start), episode.time_s(each.stop), each.rule, prefix + each.finding, *each[4:])
        for each in stretches
    ]
    return replace(episode, origin={**episode.origin, "flaws": (*episode.origin.get("flaws", ()), *flaws)})


def verdicts(episode: Episode) -> Int[np.ndarray, " time"]:
    """For each row, the number of the first flaw that was found in it."""
    numbers = np.full(len(episode), GOOD)
    for number, flaw in reversed(list(enumerate(episode.origin.get("flaws", ())))):
        numbers[episode.row_at(flaw.start_s) : episode.row_at(flaw.end_s)] = number
    return numbers


def shots(episode: Episode) -> list[tuple[int, int]]:
    return list(pairwise(sorted({0, len(episode), *map(episode.row_at, episode.origin.get("cuts_s", ()))})))


def windows(start: int, stop: int, most: float) -> list[tuple[int, int]]:
    """Of equal length."""
    return list(
        pairwise(np.linspace(start, stop, 1 + int(np.ceil((stop - start) / most))).round().astype(int).tolist())
    )


@dataclass(frozen=True)
class MarkUnseeable:
    """A wrist camera is often pressed against what it holds, so it counts only if it is bad nearly throughout."""

    scores: StoreScores
    limits: Limits
    of_arms: bool

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        for camera in episode.clips:
            scores, is_main = self.scores(episode, camera), camera == main_camera(episode)
            if self.of_arms and footage.is_placeholder(scores):
                continue
            found = list(footage.unseeable(scores, episode.fps, self.limits))
            if not is_main and sum(each.stop - each.start for each in found) < 0.9 * len(episode):
                found = []
            episode = marked(episode, found, camera)
            if is_main:
                facts: dict[str, object] = {"borders": 1 - float(scores.lit.mean())}
                if not self.of_arms:  # an arm's log is one take, and its static camera always looks the same
                    cuts_s = [episode.time_s(row) for row in footage.cuts(scores, episode.fps, self.limits)]
                    facts |= {"cuts_s": cuts_s, "signature": signature(scores)}
                episode = replace(episode, origin={**episode.origin, **facts})
        yield episode


@dataclass(frozen=True)
class MarkStill:
    """After the review of content, as a cartoon or a screen is often still too, and that is the better reason."""

    scores: StoreScores
    limits: Limits
    recipe: str

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        if not episode.clips:
            yield episode
            return
        limits, camera = self.limits, main_camera(episode)
        scores = self.scores(episode, camera)
        found = list(footage.frozen(scores, episode.fps, limits))
        if self.recipe in ("general", "ego"):  # for arms the poses say what moves
            rule, limit = (
                ("static", limits.static_share) if self.recipe == "general" else ("no_action", limits.idle_share)
            )
            found += [
                each
                for shot in shots(episode)
                for each in footage.still(scores, episode.fps, limits, shot, rule, limit)
            ]
        elif not footage.is_placeholder(scores) and not side_of(camera) and footage.never_changes(scores):
            found.append(Stretch(0, len(episode), "frozen", "shows one picture throughout."))
        yield marked(episode, found, camera)


@dataclass(frozen=True)
class MarkContent:
    scores: StoreScores
    embeddings: StoreEmbeddings
    limits: Limits
    recipe: str

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        if not episode.clips or footage.is_placeholder(self.scores(episode, main_camera(episode))):
            yield episode
        else:
            yield marked(episode, list(self._kinds(episode) if self.recipe == "general" else self._scenes(episode)))

    def _shares(
        self, episode: Episode, kinds: Mapping[str, tuple[str, ...]], parts: list[tuple[int, int]], every_s: float
    ) -> list[dict[str, np.ndarray] | None]:
        """For each part, by rule. None for a part that is lost already, or too short to have a glimpse."""
        scores, good = self.scores(episode, main_camera(episode)), verdicts(episode) == GOOD
        chosen = [
            scores.glimpses_in(start, stop, int(np.ceil((stop - start) / episode.fps / every_s)))
            * bool(good[start:stop].any())
            for start, stop in parts
        ]
        if not any(chosen):
            return [None] * len(parts)
        shares = content.shares(
            self.embeddings.matcher, kinds, self.embeddings(scores, [n for own in chosen for n in own])
        )
        edges = pairwise(np.cumsum([0, *map(len, chosen)]).tolist())
        return [
            {rule: each[start:stop] for rule, each in shares.items()} if start < stop else None for start, stop in edges
        ]

    def _kinds(self, episode: Episode) -> Iterator[Stretch]:
        parts = [part for shot in shots(episode) for part in windows(*shot, KIND_WINDOW_S * episode.fps)]
        found = self._shares(episode, content.GENERAL, parts, KIND_EVERY_S)
        if not (seen := [each for each in found if each]):
            return
        overall = {rule: np.concatenate([each[rule] for each in seen]).mean() for rule in seen[0]}
        for part, own in zip(parts, found, strict=True):
            # The whole video has a say, as a cartoon's close-up of the sky is a cartoon still.
            shares = {rule: float(np.append(own[rule] if own else [], usual).mean()) for rule, usual in overall.items()}
            if own:  # one such picture is enough
                shares["unsuitable"] = max(shares["unsuitable"], float(own["unsuitable"].max()) ** 2)
            rule = max(shares, key=shares.__getitem__)
            if (share := sum(shares.values())) > self.limits.content_share:
                yield Stretch(*part, rule, FINDINGS[rule], share, self.limits.content_share)

    def _scenes(self, episode: Episode) -> Iterator[Stretch]:
        kinds = content.FIRST_PERSON if self.recipe == "ego" else content.ROBOT
        every_s = SCENE_EVERY_S if self.recipe == "ego" else KIND_EVERY_S
        parts = windows(0, len(episode), every_s * episode.fps)
        found, limit = self._shares(episode, kinds, parts, every_s), self.limits.scene_share
        for rule in [rule for rule in kinds if rule != content.KEEP]:
            shares = np.array([own[rule][0] if own else 0 for own in found])
            for first, last in runs(shares > limit):
                if last - first >= min(2, len(parts)):  # hands leave the view for a moment in any task
                    measured = float(shares[first:last].mean())
                    yield Stretch(parts[first][0], parts[last - 1][1], rule, FINDINGS[rule], measured, limit)


def _rejection(episode: Episode, flaw: Flaw, start: int, stop: int) -> Rejection:
    return episode.reject(flaw.rule, flaw.finding, start, stop, measured=flaw.measured, limit=flaw.limit)


@dataclass(frozen=True)
class CutOut:
    """A bad stretch costs only itself. A cut ends an episode."""

    limits: Limits

    def __call__(self, episode: Episode) -> Iterator[Episode | Rejection]:
        numbers, flaws = verdicts(episode), episode.origin.get("flaws", ())
        rules = np.array([flaw.rule for flaw in flaws] + [""])[numbers]
        for start, stop in runs(numbers != GOOD, np.append(False, rules[1:] != rules[:-1])):
            yield _rejection(episode, flaws[numbers[start]], start, stop)
        rest = replace(episode, origin={**episode.origin, "flaws": ()})
        for start, stop in runs(
            numbers == GOOD, np.isin(np.arange(len(episode)), [start for start, _ in shots(episode)])
        ):
            if stop - start < min(self.limits.shortest_s * episode.fps, len(episode)):
                amounts = {"measured": (stop - start) / episode.fps, "limit": self.limits.shortest_s}
                yield episode.reject(
                    "too_short", "is too short between a cut or a flaw and the next.", start, stop, **amounts
                )
            else:
                yield rest.slice(start, stop)


@dataclass(frozen=True)
class KeepWhole:
    """A robot's episode stays or goes as one. The flaws of one that stays are recorded with it."""

    limits: Limits

    def __call__(self, episode: Episode) -> Iterator[Episode | Rejection]:
        numbers = verdicts(episode)
        if (numbers != GOOD).mean() > self.limits.bad_share:
            yield _rejection(
                episode, episode.origin["flaws"][np.bincount(numbers[numbers != GOOD]).argmax()], 0, len(episode)
            )
        else:
            yield episode
