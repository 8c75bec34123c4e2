"""Fine-tuning on a robot's hand, from its data to its commands."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import handloom
from handloom.errors import HandloomError
from handloom.evaluation.offline import offline
from handloom.evaluation.scenes import Table
from handloom.geometry.poses import from_xyz_wxyz, invert, pose, to_xyz_wxyz
from handloom.loading.handmap import HandMap
from handloom.loading.hands import HandWindow
from handloom.loading.mixfile import Mix
from handloom.loading.source import Source
from handloom.models.vla.model import Vla
from tests.datasets import EEF, STATE, episodes_of, make_dataset
from tests.teledata import SQUEEZE_RAD, XHAND, record

CAMERA = pose(Rotation.from_rotvec([2, 0.3, -0.4]).as_matrix(), np.array([0.1, -0.5, 0.9]))
WRIST = pose(Rotation.from_rotvec([0, 1.2, 0]).as_matrix(), np.array([0, 0.01, 0.05]))
OWN_HAND = f"""
joints = ["index_1_z", "-Thumb_1_y", "", "middle_1_z", "ring_1_z"]
camera_pose = {to_xyz_wxyz(CAMERA[None])[0].tolist()}
fov = 70

[left]
position = "{EEF}[0:3]"
rotation = "{EEF}[qx, qy, qz, qw]"
rotation_format = "xyzw"
joints = "{STATE}"
commands = "action"
wrist = {to_xyz_wxyz(WRIST[None])[0].tolist()}
"""


def first_moment(root, hand):
    window, listing = HandWindow(hand=hand), Mix.open(root).sources[0]
    return window.moment(Source(listing, 30, window.sizes(listing)), 0, np.random.default_rng(0))[0]


def test_xhand_fills_vitras_slots():
    slots = XHAND.to_human(np.eye(12))
    assert (np.abs(slots).argmax(1) + 6).tolist() == [44, 43, 46, 7, 8, 14, 17, 23, 35, 41, 26, 32]
    assert slots.sum(1).tolist() == [1, -1, -1] + [1] * 9


def test_teledata_comes_in_the_cameras_frame_with_commands_as_targets(robot_data, tmp_path):
    (wrists, joints), moment = record(tmp_path, 0), first_moment(robot_data, XHAND)
    assert moment.camera_from_wrist[:, 1] == pytest.approx(wrists[:17], abs=1e-5)
    assert moment.lens.matrix == pytest.approx(Table((2, 0)).lens.resized(128, 96).matrix)
    sample = moment.sample()
    assert XHAND.to_robot(sample["state"][57:], np.zeros(12)) == pytest.approx(joints[0])
    assert XHAND.to_robot(sample["action"][:, 57:], np.zeros(12)) == pytest.approx(joints[1:17] + SQUEEZE_RAD, abs=1e-6)
    assert (sample["action_mask"].sum(1).tolist(), sample["state_mask"].sum()) == ([6 + 12] * 16, 18)
    assert sample["task"].startswith("Left hand: None. Right hand: Pick up the")


def test_fine_tuning_starts_from_the_run_and_can_be_measured(hand_run, robot_data, tmp_path):
    handloom.train("vla", robot_data, tmp_path / "run", init=hand_run, steps=1, rate=0, backbone_rate=0)
    before, after = (handloom.HandPolicy(run) for run in (hand_run, tmp_path / "run"))
    assert (before.model.expert.out.weight == after.model.expert.out.weight).all()
    assert (before.hand, after.hand.joints, after.model.settings.wrist_weight) == (None, XHAND.joints, 1.6)
    assert offline(after, robot_data, windows=3).windows == 3
    with pytest.raises(HandloomError, match="never seen a left hand"):
        after.predict(np.zeros((96, 128, 3), np.uint8), replace(first_moment(robot_data, XHAND), captions=("Go", None)))
    with pytest.raises(HandloomError, match="cannot change"):
        handloom.train("vla", robot_data, tmp_path / "wider", init=hand_run, width=128)


def test_any_lerobot_hand_goes_in_and_comes_back_in_its_own_terms(tmp_path, monkeypatch):
    root = make_dataset(tmp_path / "data", lengths=(40, 40))
    (tmp_path / "hand.toml").write_text(OWN_HAND)
    episode, moment = episodes_of(root)[0], first_moment(root, HandMap.open(str(tmp_path / "hand.toml")))
    poses = np.array(episode[EEF])[:17, [0, 1, 2, 6, 3, 4, 5]]
    assert moment.camera_from_wrist[:, 0] == pytest.approx(invert(CAMERA) @ from_xyz_wxyz(poses) @ WRIST, abs=1e-6)

    handloom.train("vla", root, run := tmp_path / "run", preset="tiny", hand=str(tmp_path / "hand.toml"), steps=1)
    normalised = handloom.HandPolicy(run).normalisers["data"]["action"](moment.sample()["action"])
    monkeypatch.setattr(Vla, "sample", lambda self, batch, noise, guidance: noise.new_tensor(normalised)[None])
    cv2.imwrite(tmp_path / "view.png", np.zeros((48, 96, 3), np.uint8))
    (tmp_path / "now.json").write_text(json.dumps({"left": {"pose": poses[0].tolist(), "joints": episode[STATE][0]}}))
    found = np.load(
        handloom.predict(run, tmp_path / "view.png", tmp_path, task="Go", state=tmp_path / "now.json").actions
    )
    commands = np.array(episode["action"][:16])
    commands[:, 2] = episode[STATE][0][2]
    assert found["left_joints"][0] == pytest.approx(commands, abs=1e-5)
    assert from_xyz_wxyz(found["left_pose"][0]) == pytest.approx(from_xyz_wxyz(poses[1:]), abs=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ring_1_z", "ring_4_z", "such as index_1_z"),
        ("ring_1_z", "index_1_z", "each once"),
        (', "ring_1_z"', "", "has 5 values, but needs 4"),
        ('"action"', '"actions"', "has no actions"),
        ("fov = 70", "", "does not state its lens"),
        ("commands", "comands", "Did you mean commands"),
        (OWN_HAND, None, "neither tracked hands nor"),
    ],
)
def test_a_map_that_does_not_fit_says_why(once, tmp_path, old, new, message):
    root = once("five-joints", lambda path: make_dataset(path, lengths=(20, 20)))
    (tmp_path / "hand.toml").write_text(OWN_HAND.replace(old, new or ""))
    with pytest.raises(HandloomError, match=message):
        handloom.train(
            "vla", root, tmp_path / "run", preset="tiny", hand=None if new is None else tmp_path / "hand.toml"
        )
