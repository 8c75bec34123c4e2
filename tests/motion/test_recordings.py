"""Against real recordings with known truth."""

import pickle

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import handloom
from bench import cuts
from bench.camera import path_error_m
from handloom.geometry.arms import LEFT, RIGHT, SIDES
from handloom.geometry.hand import AVERAGE, MIRROR
from handloom.geometry.lens import Lens
from handloom.geometry.poses import invert, log, transform
from handloom.motion.actions import Strokes
from handloom.motion.given import fit_joints
from handloom.motion.result import Motion


class ArraysOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.startswith("numpy")
        assert name in ("ndarray", "dtype", "_reconstruct", "scalar")
        return getattr(np._core.multiarray, name)


@pytest.mark.parametrize("side", [RIGHT, LEFT])
def test_our_skeleton_reproduces_a_vitra_episode(data, side):
    with next((data / "vitra").glob("*.npy")).open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        hand = ArraysOnly(file).load().item()["right"]
    joints = np.full((25, 2, 21, 3), np.nan)
    joints[:, side] = hand["joints_camspace"] * MIRROR[side]
    motion = fit_joints(Motion.empty(np.arange(25) / 30, AVERAGE, Lens.from_fov(64, 48, 90)), joints)
    errors_m = np.linalg.norm(motion.joints_camera[:, side] - joints[:, side], axis=2)
    ours = motion.finger_angles[:, side, :, 2]
    theirs = Rotation.from_matrix(hand["hand_pose"].reshape(-1, 3, 3)).as_euler("xyz")[:, 2].reshape(25, 15)
    wrist = MIRROR[side][:, None] * hand["global_orient_camspace"] * MIRROR[side]
    turned_deg = np.degrees(
        np.linalg.norm(log(motion.camera_from_wrist[:, side, :3, :3] @ wrist.swapaxes(1, 2)), axis=1)
    )
    assert errors_m.max() < 0.010
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9
    # Each finger joint over time, which no constant offset can help. The thumb's roll does not show in its joints.
    assert min(np.corrcoef(*pair)[0, 1] for pair in zip(ours.T[:12], theirs.T[:12], strict=True)) > 0.9
    assert turned_deg.max() < 5


def test_real_hands_are_on_their_own_sides_and_move_as_the_headset_says(data, tmp_path):
    clip = data / "egodex/insert_remove_2.mp4"
    found = np.load(handloom.track(clip, tmp_path, fov=105).tracked[0].path)
    with h5py.File(clip.with_suffix(".hdf5")) as file:
        knuckles = np.stack([file[f"transforms/{side}MiddleFingerKnuckle"][:, :3, 3] for side in SIDES], 1)
        truth = transform(invert(file["transforms/camera"][0].astype(float)), knuckles)
    ours = transform(found["world_from_camera"], found["joints_camera"][:, :, 9])
    assert found["valid"].mean() > 0.9
    assert np.nanmean(np.linalg.norm(ours - truth, axis=2)) < 0.09
    assert np.nanmean(np.linalg.norm((ours - truth)[16:] - (ours - truth)[:-16], axis=2)) < 0.022


def test_a_hand_held_walk_round_a_kitchen(data, tmp_path):
    found = np.load(handloom.track(data / "7scenes/kitchen.mp4", tmp_path).tracked[0].path)
    assert found["intrinsics"][0, 0] == pytest.approx(524, rel=0.1)
    assert path_error_m(found["world_from_camera"], data) < 0.05
    assert found["scale_source"] == "unknown"
    assert not found["valid"].any()


def test_a_walk_keeps_its_camera(data, tmp_path):
    found = np.load(handloom.track(data / "ego/home_wipe_stove_walk.mp4", tmp_path).tracked[0].path)
    assert found["valid_camera"].mean() > 0.95
    at_stove, walking = (np.ptp(part[:, :3, 3], axis=0).max() for part in np.split(found["world_from_camera"], [180]))
    assert at_stove < 0.3 < 1 < walking


def test_cuts_agree_with_people(data):
    assert np.mean([cuts.f1(cuts.load(data / "mocap", person), Strokes()) for person in ("s0", "s1")]) > 0.6
