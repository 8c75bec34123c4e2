"""Poses against the pictures of a camera that really moves, and against an arm."""

import numpy as np
import pytest

import handloom
from handloom.pipeline import store
from tests import logs
from tests.datasets import STATE, frames, waves
from tests.footage import columns, records

FPS, ROWS = 30, 240


@pytest.fixture
def curate(tmp_path):
    def run(path, pictures, **flags):
        arrays = {"observations/qpos": path, "action": path, "observations/images/front": np.array(pictures)}
        if not (tmp_path / "episode_0.hdf5").exists():
            logs.write_hdf5(tmp_path / "episode_0.hdf5", arrays)
        summary = handloom.curate(tmp_path / "episode_0.hdf5", tmp_path / "out", workers=0, source_fps=FPS, **flags)
        return summary, np.flatnonzero(~columns(summary.out)["valid.state"][:, 1])

    return run


@pytest.mark.parametrize(("seed", "lag"), [(0, 0), (1, 0), (2, 4), (3, -6), (4, 12)])
def test_the_clock_offset_is_measured_and_can_be_undone(curate, monkeypatch, seed, lag):
    path = logs.wandering(seed, ROWS + 40, FPS)
    late, pictures = path[20 - lag :][:ROWS], logs.seen_from(path[20:][:ROWS])
    summary, masked = curate(late, pictures)
    assert records(summary.out, "sources")[0]["clock_offset_s"][1] == pytest.approx(lag / FPS, abs=0.02)
    assert ([each.rule for each in summary.rejections], len(masked)) == ((["clock_offset"], ROWS) if lag else ([], 0))
    summary, masked = curate(late, pictures, pose_delay_s=lag / FPS)
    assert records(summary.out, "sources")[0]["clock_offset_s"][1] == pytest.approx(0, abs=0.02)
    assert (len(masked), summary.episodes[0]["length"]) == (0, ROWS - abs(lag))
    monkeypatch.setattr(store.scores, "measure", None)
    assert not len(curate(late, pictures, limits={"clock_offset_s": 1})[1])


def test_drift_and_a_lost_track_are_masked_and_the_video_stays(curate):
    path = logs.wandering(0, ROWS, FPS)[np.r_[:100, [100] * 60, 100:180]]
    pictures, path = logs.seen_from(path), path.copy()
    path[:, 0] += 0.05 * np.clip(np.arange(ROWS) - 100, 0, 60) / FPS
    path[30:36], path[200, 1] = 1e9, 0.9
    summary, masked = curate(path, pictures, limits={"flaw_s": 3})  # so sudden a stop looks like a freeze
    found = {each.rule: each for each in summary.rejections}
    assert (found.keys(), summary.episodes[0]["length"]) == ({"sentinel", "drift", "position_jump"}, ROWS)
    assert (found["drift"].start_s, found["drift"].end_s, found["drift"].measured) == pytest.approx(
        (100 / FPS, 160 / FPS, 0.05), abs=0.25
    )
    assert set(masked) - set(range(92, 168)) == {*range(30, 36), 199, 200, 201}
    ours = columns(summary.out)
    assert np.abs(ours[STATE]).max() <= 1
    assert ours["valid.action"][28:30, 1].tolist() == [True, False]
    assert handloom.check(summary.out).status == 0


def test_what_the_robot_cannot_reach_or_keep_up_with_is_masked(curate, tmp_path):
    joints = 0.3 * waves(np.random.default_rng(0), ROWS, 6) + [0, 0.2, 0.2, 0, 0.8, 0]
    joints[:, 5] += 1.6 * np.clip((np.arange(ROWS) - 60) / 8, 0, 1)  # six radians a second
    position, rotation = logs.tip_pose(joints)
    position[:, 0] += 0.8 * np.sin(np.pi * np.clip((np.arange(ROWS) - 140) / 80, 0, 1)) ** 2
    flags = {"urdf": logs.write_urdf(tmp_path / "arm.urdf"), "limits": {"clock_offset_s": 9}}
    summary, masked = curate(np.hstack([position, rotation.as_quat()]), frames(0, ROWS), **flags)
    assert {each.rule for each in summary.rejections} == {"too_fast", "unreachable"}
    assert set(range(62, 67)) | set(range(165, 195)) <= set(masked) <= set(range(58, 71)) | set(range(140, 225))
    assert records(summary.out, "sources")[0]["reach_error_m"][1] > 0.3
