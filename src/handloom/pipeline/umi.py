"""The stages that hold a hand-held gripper's poses against its pictures, and against a robot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from handloom.episode import Episode, Rejection, runs
from handloom.geometry.arms import SIDES
from handloom.geometry.poses import from_xyz_wxyz, invert
from handloom.lerobot.channels import side_of
from handloom.lerobot.layout import ARM_SIZE, STATE, VALID_STATE
from handloom.pipeline.arms import is_posed, masking
from handloom.pipeline.executor import Workers
from handloom.pipeline.store import StoreScores
from handloom.quality.clock import clock_offset_s, drift_m_s
from handloom.quality.limits import Limits
from handloom.sources.arms import chain_of
from handloom.sources.mapping import Model

SPEED_OVER_S = 0.1  # a tracker's jitter would otherwise count as speed


def _poses(episode: Episode, side: str) -> np.ndarray:
    """xyz and wxyz, NaN where invalid."""
    arm = SIDES.index(side)
    return np.where(episode.columns[VALID_STATE][:, [arm]], episode.columns[STATE][:, arm * ARM_SIZE :][:, :7], np.nan)


def _present(episode: Episode) -> list[str]:
    valid = episode.columns[VALID_STATE]
    return [side for arm, side in enumerate(SIDES) if is_posed(episode) and valid[:, arm].any()]


def _recorded(episode: Episode, name: str, side: str, value: float | None) -> Episode:
    values = [
        value if each == side else old for each, old in zip(SIDES, episode.origin.get(name, [None] * 2), strict=True)
    ]
    return replace(episode, origin={**episode.origin, name: values})


@dataclass(frozen=True)
class JudgeAgainstPictures:
    scores: StoreScores
    limits: Limits

    def __call__(self, episode: Episode) -> Iterator[Episode | Rejection]:
        sides, limits = _present(episode), self.limits
        for side in sides:
            alone = len(sides) == len(episode.clips) == 1
            if not (camera := next((name for name in episode.clips if alone or side_of(name) == side), None)):
                continue
            scores, poses = self.scores(episode, camera), _poses(episode, side)
            drift = drift_m_s(scores.thumbnails, poses, episode.fps)
            episode = _recorded(episode, "drift_m_s", side, float(drift.max()))
            for start, stop in runs(drift > limits.drift_m_s):
                worst, bad = float(drift[start:stop].max()), np.zeros(len(episode), bool)
                bad[start:stop], finding = True, f"the pose moves {100 * worst:.1f} cm/s while the picture is still."
                episode, records = masking(episode, side, bad, "drift", finding, measured=worst, limit=limits.drift_m_s)
                yield from records
            offset_s = clock_offset_s(scores.motion, poses, episode.fps)
            episode = _recorded(episode, "clock_offset_s", side, offset_s)
            if offset_s is not None and abs(offset_s) > limits.clock_offset_s:
                finding = f"the poses lag the pictures by {offset_s:.3f} s. If all do, add that to pose_delay_s."
                amounts = {"measured": offset_s, "limit": limits.clock_offset_s}
                episode, records = masking(
                    episode, side, np.ones(len(episode), bool), "clock_offset", finding, **amounts
                )
                yield from records
        yield episode


def _follow(model: Model, world_from_tool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return chain_of(model).follow(invert(from_xyz_wxyz(np.array([model.base], float))) @ world_from_tool)


@dataclass(frozen=True)
class JudgeReach:
    """Whether the robot could reach each pose, and get there in time."""

    models: Mapping[str, Model]
    limits: Limits
    workers: Workers

    def __call__(self, episode: Episode) -> Iterator[Episode | Rejection]:
        limits, count = self.limits, len(episode)
        for side in [side for side in _present(episode) if side in self.models]:
            poses = _poses(episode, side)
            rows = np.flatnonzero(np.isfinite(poses[:, 0]))
            joints_rad, misses = self.workers.run(_follow, self.models[side], from_xyz_wxyz(poses[rows]))
            miss_m, miss_deg, speed = np.zeros((3, count))
            miss_m[rows], miss_deg[rows] = misses[:, 0], np.degrees(misses[:, 1])
            half = max(1, round(SPEED_OVER_S * episode.fps / 2))
            before, after = (np.clip(np.arange(len(rows)) + step, 0, len(rows) - 1) for step in (-half, half))
            steps_rad = np.abs(joints_rad[after] - joints_rad[before]).max(1)
            speed[rows] = steps_rad * episode.fps / np.maximum(rows[after] - rows[before], 1)
            episode = _recorded(episode, "reach_error_m", side, float(miss_m.max()))
            episode = _recorded(episode, "joint_speed_rad_s", side, float(speed.max()))
            for rule, measured, limit, words in (
                ("unreachable", miss_m, limits.reach_m, "the robot misses the position by up to {:.3f} m."),
                ("unreachable", miss_deg, limits.reach_deg, "the robot misses the rotation by up to {:.0f} degrees."),
                ("too_fast", speed, limits.joint_speed_rad_s, "a joint would have to turn at up to {:.1f} rad/s."),
            ):
                amounts = {"measured": float(measured.max()), "limit": limit}
                episode, records = masking(
                    episode, side, measured > limit, rule, words.format(measured.max()), **amounts
                )
                yield from records
        yield episode
