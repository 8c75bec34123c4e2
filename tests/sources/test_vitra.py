import json

import cv2
import numpy as np
import pytest

import handloom
from handloom.geometry.poses import from_xyz_wxyz, invert, transform
from handloom.pipeline.curate import NothingKept
from tests.footage import columns, labelled_clip, numbers, pictures, records, video_of


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_equal(ours[key], theirs[key])
    elif isinstance(theirs, np.ndarray):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.abs(ours - theirs).max() < 1e-5
    else:
        assert ours == theirs


def test_the_real_episode_comes_back_as_it_was(data, tmp_path):
    root = handloom.curate(data / "vitra", tmp_path / "out", workers=0).out
    assert handloom.check(root).status == 0
    exported = handloom.convert(
        handloom.convert(root, tmp_path / "v3", format="v3.0").out, tmp_path / "back", format="vitra"
    )
    (ours,), (theirs,) = exported.out.rglob("*.npy"), (data / "vitra").glob("*.npy")
    assert_equal(np.load(ours, allow_pickle=True).item(), np.load(theirs, allow_pickle=True).item())
    assert ours.name == theirs.name.replace("example", "000000")


def test_its_joints_land_on_the_hand(data, tmp_path):
    root = handloom.curate(data / "vitra", tmp_path / "out", workers=0).out
    ours = columns(root)
    joints = transform(
        invert(from_xyz_wxyz(ours["camera.pose"].astype(float))), ours["hands.joints"].reshape(25, 2, 21, 3)[:, 1]
    )
    pixels = joints[..., :2] / joints[..., 2:] * ours["camera.intrinsics"][0, :2] + ours["camera.intrinsics"][0, 2:]
    # Our own tracker, which never sees the annotation, finds the hand in the same place.
    found = np.load(handloom.track(video_of(root), tmp_path / "tracks").tracked[0].path)
    seen, lens = found["joints_camera"][:, 1], found["intrinsics"]
    tracked = seen[..., :2] / seen[..., 2:] * np.diag(lens)[:2] + lens[:2, 2]
    assert found["valid"][:, 1].sum() >= 8
    assert np.nanmedian(np.linalg.norm(pixels - tracked, axis=2)) < 10
    assert (cv2.cvtColor(pictures(video_of(root))[0], cv2.COLOR_RGB2GRAY).shape, records(root, "spans")[0]["hand"]) == (
        (368, 480),
        "right",
    )


def test_our_own_hands_go_out_and_come_back(tmp_path):
    root = handloom.curate(labelled_clip(tmp_path / "a.mp4"), tmp_path / "out", objects="none", motion=tmp_path).out
    out = handloom.convert(root, tmp_path / "vitra", format="vitra").out
    back = handloom.curate(out, tmp_path / "back", workers=0).out
    spans, whole = records(root, "spans"), columns(root)
    for episode, span in enumerate(spans):
        rows, ours = slice(span["start_frame"], span["end_frame"]), columns(back, episode)
        assert np.allclose(ours["hands.finger_angles"], whole["hands.finger_angles"][rows], atol=1e-5)
        assert np.allclose(np.abs(ours["action"][:-1]), np.abs(whole["action"][rows][:-1]), atol=1e-5)
        assert numbers(video_of(back, episode)) == numbers(video_of(root))[rows]
    index = np.load(out / "Annotation/handloom/episode_frame_index.npz")
    stats = json.loads((out / "Annotation/statistics/handloom_angle_statistics.json").read_text())
    assert (len(index["index_to_episode_id"]), len(index["index_frame_pair"])) == (len(spans), stats["num_traj"])
    assert [len(stats[key]["std"]) for key in ("state_left", "action_right")] == [61, 51]
    next(out.glob("Video/*/*")).unlink()
    with pytest.raises(NothingKept, match="missing"):
        handloom.curate(out, tmp_path / "none")
