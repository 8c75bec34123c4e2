"""Open-loop error on held-out video, beside two predictions that need no model."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from handloom.errors import HandloomError
from handloom.geometry.hand import AVERAGE, TIPS
from handloom.geometry.hand_actions import follow_steps, hand_step
from handloom.geometry.poses import invert, log, transform
from handloom.loading.hands import HandWindow, has_hands
from handloom.loading.mixfile import Mix
from handloom.loading.mixture import Mixture
from handloom.loading.moment import Moment
from handloom.loading.source import Source
from handloom.progress import Progress, silent
from handloom.serving.vla import HandPolicy
from handloom.video.images import Rgb

MEASURES = ("wrist_mm", "wrist_deg", "fingertips_mm")


@dataclass(frozen=True)
class Case:
    rgb: Rgb
    truth: Moment
    earlier: np.ndarray  # each wrist one step before, in this camera; where that is unknown, as it is now
    source: str


@dataclass(frozen=True)
class Offline:
    windows: int
    errors: dict[str, dict[str, float]]  # by predictor and measure, over all valid steps


def cases(policy: HandPolicy, data: str | os.PathLike[str], count: int, *, everything: bool) -> Iterator[Case]:
    """From the videos that training holds out, or with `everything` from all of them."""
    mix, window = Mix.open(data), HandWindow(steps=policy.model.settings.chunk, hand=policy.hand)
    if policy.hand and all(map(has_hands, mix.sources)):
        raise HandloomError(f"{data}: has human hands, and the run a robot's. Give the robot's data, or --source.")
    sources = [replace(each, held=each.held | everything) for each in mix.sources]
    if not any(each.held.any() for each in sources):
        raise HandloomError(f"{data}: has too few videos to hold one out. If the run has not seen it, add --all.")
    mix = Mix(mix.file.model_copy(update={"fps": policy.fps}), sources)
    mixture, rng = Mixture(mix, window, split="validation", statistics=[]), np.random.default_rng(0)
    for position in range(min(count, len(mixture))):
        source, row = mixture.place(position)
        truth = window.moment(source, row, rng)[0]
        if (acts := truth.valid[0] & truth.valid[1]).any():
            captions = tuple(text if acts[side] else None for side, text in enumerate(truth.captions))
            truth = replace(truth, captions=captions, valid=np.logical_and.accumulate(truth.valid))
            yield Case(window.frame(source, row), truth, _earlier(window, source, row, truth), source.listing.name)


def _earlier(window: HandWindow, source: Source, row: int, truth: Moment) -> np.ndarray:
    back, now = max(1, round(source.step)), truth.camera_from_wrist[0]
    if row - back < source.index.episode_at(row)[1]:
        return now
    stretch = window.rig(source.listing).stretch(source, slice(row - back, row + 1))
    before, after = stretch.camera_from_wrist[[0, -1]]
    # Through the wrist's own frame, as the stretch is in the earlier camera.
    return np.where(stretch.valid_action[:-1].min(0)[:, None, None], now @ invert(after) @ before, now)


def _errors(truth: Moment, wrists: np.ndarray, fingers_rad: np.ndarray) -> np.ndarray:
    """For each valid step of each hand, and each measure."""
    true_wrists = truth.camera_from_wrist
    tips, true_tips = (
        transform(poses, AVERAGE.posed(angles))[..., TIPS, :]
        for poses, angles in ((wrists, fingers_rad), (true_wrists, truth.fingers_rad))
    )
    errors = [
        1000 * np.linalg.norm((wrists - true_wrists)[..., :3, 3], axis=-1),
        np.degrees(np.linalg.norm(log((invert(wrists) @ true_wrists)[..., :3, :3]), axis=-1)),
        1000 * np.linalg.norm(tips - true_tips, axis=-1).mean(-1),
    ]
    return np.stack(errors, -1)[1:][truth.valid[1:]]


def offline(
    policy: HandPolicy,
    data: str | os.PathLike[str],
    *,
    windows: int = 500,
    everything: bool = False,
    guidance: float | None = None,
    progress: Progress = silent,
) -> Offline:
    errors: dict[str, list[np.ndarray]] = defaultdict(list)
    for number, case in enumerate(cases(policy, data, windows, everything=everything)):
        truth, now = case.truth, case.truth.camera_from_wrist[0]
        own = policy.predict(case.rgb, truth, seed=number, guidance=guidance, source=case.source)
        fingers = truth.fingers_rad[[0] * len(truth.valid)]
        last_step = hand_step(case.earlier, now, fingers[0])
        guesses = {
            "the run": (own.camera_from_wrist[0], own.fingers_rad[0]),
            "never moves": (np.tile(now, (len(fingers), 1, 1, 1)), fingers),
            "constant velocity": (follow_steps(now, np.tile(last_step, (len(fingers) - 1, 1, 1))), fingers),
        }
        for name, guess in guesses.items():
            errors[name].append(_errors(truth, *guess))
        progress("Predicting", number + 1, windows)
    if not errors:
        raise HandloomError(f"{data}: has no held-out window in which a hand acts. Give more windows, or add --all.")
    means = {name: np.concatenate(each).mean(0).tolist() for name, each in errors.items()}
    return Offline(
        len(errors["the run"]), {name: dict(zip(MEASURES, each, strict=True)) for name, each in means.items()}
    )
