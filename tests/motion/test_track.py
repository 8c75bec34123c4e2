"""The real nets, on the rendered scene whose truth is known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import handloom
from handloom.demo.script import ERRANDS
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import palm
from handloom.geometry.lens import Lens
from handloom.geometry.poses import exp, invert, log, pose
from handloom.motion import track as tracker
from handloom.motion.settings import Tracking
from handloom.video.probe import probe
from tests.footage import SCENE, encode, palm_steps, pictures, true_track

TRUTH = true_track(SCENE)
TRIPOD = replace(SCENE, liveliness=0.0, start_s=0.2, end_s=3.4)


def track(path, **flags):
    (tracked,) = handloom.track(path, path.parent / "tracks", workers=0, **flags).tracked
    return dict(np.load(tracked.path))


def palm_error_m(found, truth):
    return np.linalg.norm(palm(found["joints_camera"]) - palm(truth["joints_camera"]), axis=2)[found["valid"]]


def camera_errors(found, true_cameras):
    """Over one second: degrees and metres."""
    ours, theirs = (invert(poses[:-30]) @ poses[30:] for poses in (found["world_from_camera"], true_cameras))
    turn = log(ours[:, :3, :3] @ theirs[:, :3, :3].swapaxes(1, 2))
    return np.degrees(np.linalg.norm(turn, axis=1)).mean(), np.linalg.norm((ours - theirs)[:, :3, 3], axis=1).mean()


@pytest.fixture(scope="module")
def found(scene_track):
    return dict(np.load(scene_track))


@pytest.fixture(scope="module")
def frames(scene_video):
    return pictures(scene_video)


def test_hands_are_where_they_truly_are(found):
    assert found["valid"].mean() > 0.95
    assert palm_error_m(found, TRUTH).mean() < 0.045
    ours, theirs = (palm_steps(motion["joints_camera"], motion["world_from_camera"], 16) for motion in (found, TRUTH))
    assert np.nanmean(np.linalg.norm(ours - theirs, axis=2)) < 0.018
    assert np.nanmean(np.linalg.norm(ours, axis=2)) / np.linalg.norm(theirs, axis=2).mean() == pytest.approx(
        1, abs=0.15
    )


def test_the_camera_and_its_lens_are_found(found):
    degrees, metres = camera_errors(found, TRUTH["world_from_camera"])
    assert degrees < 0.3
    assert metres < 0.008
    assert found["intrinsics"][0, 0] == pytest.approx(SCENE.lens.fx, rel=0.05)
    assert (found["focal_source"], found["scale_source"], found["distortion"]) == ("motion", "hands", 0)


def test_each_reach_carry_and_retreat_is_one_action(found):
    for errand in ERRANDS:
        own = found["segments"][found["segments"][:, 0] == errand.side, 1:] / 30
        assert own == pytest.approx(np.reshape(errand.times_s, (3, 2)), abs=0.35)


def test_bones_never_change(found):
    joints = found["joints_camera"][found["valid"]]
    assert np.ptp(np.linalg.norm(joints[:, 9] - joints[:, 10], axis=1)) < 1e-9


@pytest.mark.parametrize("side", [LEFT, RIGHT])
def test_a_lone_hand_fills_its_own_columns_and_a_tripod_stands_still(tmp_path, side):
    replace(TRIPOD, sides=(side,), end_s=1.4).film(tmp_path / "one.mp4")
    found = track(tmp_path / "one.mp4", fov=90)
    assert found["valid"][:, side].mean() > 0.9
    assert not found["valid"][:, 1 - side].any()
    assert np.allclose(found["world_from_camera"], np.eye(4))
    assert not found["camera_moves"]


def test_a_carry_of_twenty_centimetres_at_two_resolutions(tmp_path):
    scene = replace(TRIPOD, lens=Lens.from_fov(960, 540, 70), start_s=1.0)
    rendered = [scene.render(time_s) for time_s in scene.time_s]
    paths = []
    for width in (640, 1920):
        resized = (cv2.resize(rgb, (width, width * 9 // 16), interpolation=cv2.INTER_AREA) for rgb in rendered)
        found = track(encode(tmp_path / f"{width}.mp4", resized))
        assert found["focal_source"] == "guess"
        assert found["intrinsics"][0, 0] == pytest.approx(scene.lens.fx * width / 960)
        paths.append(found["joints_camera"][:, RIGHT, 0])
    true_m = np.linalg.norm(np.subtract(*true_track(scene)["joints_camera"][[64, 28], RIGHT, 0]))
    assert true_m == pytest.approx(0.2, abs=0.05)
    for path in paths:
        assert np.linalg.norm(path[64] - path[28]) == pytest.approx(true_m, rel=0.2)
    assert np.nanmean(np.linalg.norm(paths[0] - paths[1], axis=1)) < 0.04


@pytest.mark.parametrize(("fov_deg", "distortion"), [(60, 0), (120, 0), (140, -0.3)])
def test_lenses_from_narrow_to_fisheye(tmp_path, fov_deg, distortion):
    scene = replace(SCENE, lens=Lens.from_fov(640, 360, fov_deg, distortion), liveliness=1.5, end_s=5.0)
    scene.film(tmp_path / "clip.mp4")
    found = track(tmp_path / "clip.mp4")
    assert found["intrinsics"][0, 0] == pytest.approx(scene.lens.fx, rel=0.1)
    assert found["distortion"] == pytest.approx(distortion, abs=0.05)


def test_a_camera_that_only_turns_does_not_wander(tmp_path, frames):
    narrow = Lens.from_fov(480, 270, 60)
    turns = exp(0.13 * np.sin(np.outer(np.arange(90) / 30, (1.1, 2.0, 0.7))) * (0.5, 1, 0.5))
    warps = (narrow.matrix @ turn.T @ np.linalg.inv(SCENE.lens.matrix) for turn in turns)
    found = track(encode(tmp_path / "pan.mp4", (cv2.warpPerspective(frames[0], h, (480, 270)) for h in warps)), fov=60)
    degrees, metres = camera_errors(found, pose(turns, np.zeros((90, 3))))
    assert degrees < 0.3
    assert metres < 0.004


@pytest.mark.parametrize("elsewhere", [True, False])
def test_nothing_is_tracked_across_a_cut(tmp_path, frames, elsewhere):
    later = [np.ascontiguousarray(rgb[::-1, ::-1, ::-1]) if elsewhere else rgb for rgb in frames[180:220]]
    found = track(encode(tmp_path / "edit.mp4", frames[40:80] + later), fov=90)
    assert np.flatnonzero(found["broken"]).tolist() == [40]
    assert not any(start < 40 < stop for _, start, stop in found["segments"])


def test_a_covered_lens_gives_invalid_rows(tmp_path, frames):
    fade = np.clip(np.abs(np.arange(120) - 60) / 5 - 3, 0, 1)
    dark = [(rgb * share).astype(np.uint8) for rgb, share in zip(frames[:120], fade, strict=True)]
    found = track(encode(tmp_path / "covered.mp4", dark), fov=90)
    assert not found["valid"][48:73].any()
    assert not found["valid_camera"][48:73].any()
    assert found["valid"][:35].mean() > 0.9
    assert found["valid_camera"][85:].all()


def test_blur_is_survived(tmp_path, frames):
    blurred = [cv2.blur(rgb, (15, 3)) if 40 <= row < 60 else rgb for row, rgb in enumerate(frames[:100])]
    found = track(encode(tmp_path / "blur.mp4", blurred), fov=90)
    assert found["valid_camera"].all()
    assert camera_errors(found, TRUTH["world_from_camera"][:100])[0] < 0.5


def test_sixty_frames_a_second_and_repeated_frames_give_smooth_rows(tmp_path, frames):
    found = track(encode(tmp_path / "fast.mp4", [rgb for rgb in frames[:120:2] for _ in range(4)], fps=60), fov=90)
    assert found["timestamp_s"] == pytest.approx(np.arange(240) / 60)
    steps_m = np.linalg.norm(np.diff(palm(found["joints_camera"])[140:170, RIGHT], axis=0), axis=1)
    assert 0.001 < steps_m.min() <= steps_m.max() < 0.012


def test_hands_from_across_the_table_are_not_the_wearers(tmp_path, frames):
    facing = [np.ascontiguousarray(rgb[::-1, ::-1]) for rgb in frames[:45]]
    assert not track(encode(tmp_path / "other.mp4", facing), fov=90)["valid"].any()
    found = track(tmp_path / "other.mp4", fov=90, view="third_person")
    assert found["valid"].mean() > 0.8
    assert np.nanmean(palm(found["joints_camera"])[:, RIGHT, 0]) < 0


def test_chunks_join_without_a_seam(tmp_path, scene_video, found, monkeypatch):
    monkeypatch.setattr(tracker, "CHUNK_S", 2.5)
    monkeypatch.setattr(tracker, "OVERLAP_S", 0.6)
    video = probe(scene_video)
    assert tracker._chunk_count(video) == 4
    motion = tracker.track(video, Tracking(fov=90), tmp_path)
    assert len(motion) == len(video)
    assert motion.valid.mean() > 0.95
    assert not motion.broken.any()
    ours = palm_steps(motion.joints_camera, motion.world_from_camera, 1)
    errors_m = np.linalg.norm(ours - palm_steps(TRUTH["joints_camera"], TRUTH["world_from_camera"], 1), axis=2)
    assert errors_m[motion.valid[1:] & motion.valid[:-1]].max() < 0.012
    assert camera_errors(vars(motion), TRUTH["world_from_camera"])[0] < 0.4


def test_a_stated_hand_length_sets_the_scale(scene_video, found, tmp_path):
    (tracked,) = handloom.track(scene_video, tmp_path, hand_length_m=0.12).tracked
    small = np.load(tracked.path)
    usual_m = np.linalg.norm(found["bases_m"][2]) + found["lengths_m"][2].sum()
    ratio = np.nanmedian(small["joints_camera"][..., 2] / found["joints_camera"][..., 2])
    assert ratio == pytest.approx(0.12 / usual_m, rel=0.05)


@pytest.mark.parametrize("count", [1, 2, 20])
def test_a_clip_without_hands_still_has_a_row_for_each_frame(tmp_path, count):
    found = track(encode(tmp_path / "wall.mp4", [np.full((48, 64, 3), 128, np.uint8)] * count))
    assert found["joints_camera"].shape == (count, 2, 21, 3)
    assert found["segments"].shape == (0, 3)
    assert not found["valid"].any()
    assert found["intrinsics"][:2, 2].tolist() == [32, 24]
    assert found["scale_source"] == "unknown"
