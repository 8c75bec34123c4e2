"""Each format of logs, through `curate`."""

import json
import os
import pickle
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.transform import Rotation

import handloom
from handloom import errors
from handloom.errors import HandloomError
from handloom.pipeline.curate import NothingKept
from tests import logs
from tests.datasets import (
    EEF,
    STATE,
    edit_feature,
    edit_json,
    edit_tables,
    frames,
    make_dataset,
    poses,
    video_file,
    with_column,
)
from tests.footage import columns, contents, meta, numbers, pictures, records


@pytest.fixture
def curate(tmp_path):
    def run(inputs, out="out", **flags):
        summary = handloom.curate(inputs, tmp_path / out, **{"workers": 0, "objects": "none"} | flags)
        assert handloom.check(summary.out).reports[0].breaks == []
        return summary

    return run


def video(root, camera, episode=0):
    return video_file(root, episode, f"observation.images.{camera}")


def assert_poses(ours, xyz_xyzw, atol=1e-5):
    turned = Rotation.from_quat(ours[:, 3:7], scalar_first=True) * Rotation.from_quat(xyz_xyzw[:, 3:]).inv()
    assert np.abs(ours[:, :3] - xyz_xyzw[:, :3]).max() < atol
    assert turned.magnitude().max() < 10 * atol
    assert ((ours[1:, 3:7] * ours[:-1, 3:7]).sum(1) > 0).all()


def rules(summary):
    return [(each.source, each.rule) for each in summary.rejections]


def test_aloha_keeps_its_joints_and_commands(tmp_path, curate):
    stored = logs.aloha(tmp_path / "transfer_cube/episode_0.hdf5")
    root = curate(tmp_path / "transfer_cube").out
    ours, info = columns(root), meta(root, "info.json")
    assert np.allclose(ours[STATE], stored["observations/qpos"][::2])
    assert np.allclose(ours["action"], stored["action"][::2])
    assert numbers(video(root, "cam_high")) == list(range(0, 100, 2))
    assert (info["fps"], info["features"][STATE]["names"][5:8]) == (
        25,
        ["left_wrist_rotate", "left_gripper", "right_waist"],
    )
    assert meta(root, "tasks.jsonl")[0]["task"] == "transfer cube"
    assert list(meta(root, "modality.json")["state"]) == ["left_arm", "left_gripper", "right_arm", "right_gripper"]
    assert "source.observations.qvel" in ours
    assert handloom.check(root).status == 0


def test_a_model_turns_joints_into_poses(tmp_path, curate):
    stored = logs.aloha(tmp_path / "episode_0.hdf5")
    logs.write_urdf(tmp_path / "arm.urdf")
    (tmp_path / "map.toml").write_text('[left.model]\nfile = "arm.urdf"\nbase = [1, 0, 0, 0, 0, 0, 1]')
    ours = columns(
        curate(tmp_path / "episode_0.hdf5", urdf=tmp_path / "arm.urdf", mapping=tmp_path / "map.toml", fps=50).out
    )
    for key, name in ((STATE, "observations/qpos"), ("action", "action")):
        position, rotation = logs.tip_pose(stored[name][:, 7:13])
        assert_poses(ours[key][:, 8:], np.hstack([position, rotation.as_quat()]))
        assert np.allclose(ours[key][:, :3], logs.tip_pose(stored[name][:, :6])[0] * [-1, -1, 1] + [1, 0, 0], atol=1e-5)
        assert np.allclose(ours[key][:, [7, 15]], stored[name][:, [6, 13]])
    with pytest.raises(HandloomError, match=r"no link or site 'hand'.*link5, tip"):
        curate(tmp_path / "episode_0.hdf5", urdf=tmp_path / "arm.urdf", tool="hand")


def test_an_mjcf_model_and_its_site(tmp_path):
    from handloom.geometry.kinematics import load_chain

    (tmp_path / "arm.mjcf.xml").write_text(
        """<mujoco><asset><mesh name="absent" file="absent.stl"/></asset><worldbody><body name="a">
        <joint name="turn" axis="0 0 1"/><geom type="mesh" mesh="absent"/><site name="tcp" pos="1 0 0"/>
        </body></worldbody><actuator><motor joint="turn"/></actuator></mujoco>"""
    )
    pose = load_chain(tmp_path / "arm.mjcf.xml", "tcp", ()).base_from_tool(np.array([[np.pi / 2]]))
    assert pose[0, :3, 3] == pytest.approx([0, 1, 0])


def test_colours_come_out_right(tmp_path, curate):
    logs.aloha(tmp_path / "a/episode_0.hdf5", pictures=[logs.RED] * 100, compress=True)
    pose = poses(np.random.default_rng(0), 30, 20)
    arrays = {
        "observations/qpos": pose,
        "action": pose,
        "observations/images/front": np.array([logs.RED[..., ::-1]] * 30),
    }
    logs.write_hdf5(tmp_path / "f/episode_1.hdf5", arrays)
    logs.robotwin(tmp_path / "r")
    for name, camera in (("a", "cam_high"), ("f", "right_wrist"), ("r", "head")):
        assert (
            np.abs(pictures(video(curate(tmp_path / name, f"out-{name}").out, camera))[0] - logs.RED.astype(int)).max()
            < 8
        )


def test_fastumi_has_one_arm_and_the_other_is_masked(tmp_path, curate):
    pose = poses(np.random.default_rng(0), 30, 20)
    pose[10:, 3:] *= -1
    stored = np.column_stack([pose, np.linspace(0, 1, 30)])
    arrays = {"observations/qpos": stored, "action": stored, "observations/images/front": np.array(frames(0, 30))}
    summary = curate(logs.write_hdf5(tmp_path / "episode_1.hdf5", arrays))
    ours = columns(summary.out)
    assert (summary.recipe, summary.fps) == ("umi", 20)
    assert_poses(ours[STATE][:, 8:], pose)
    assert np.array_equal(ours["action"][:-1], ours[STATE][1:])
    assert ours["valid.state"].tolist() == [[False, True]] * 30
    assert ours["valid.action"][-2:, 1].tolist() == [True, False]
    assert np.allclose(ours[STATE][:, 15], stored[:, 7])


def test_robotwin(tmp_path, curate):
    stored = logs.robotwin(tmp_path / "stack/demo_clean")
    root = curate(tmp_path / "stack").out
    ours = columns(root)
    assert_poses(ours[STATE][:, :8], stored["endpose/left_endpose"][:, [0, 1, 2, 4, 5, 6, 3]])
    assert np.allclose(ours["action"][:-1, 15], stored["endpose/right_gripper"][1:])
    assert [(span["caption"], span["rephrasings"]) for span in records(root, "spans")] == [("Stack", ["Pile"])]
    assert list(meta(root, "modality.json")["video"]) == ["head", "left_wrist", "right_wrist"]


def test_agibot(tmp_path, curate):
    root = tmp_path / "agibot"
    stored = [logs.agibot(root, 1), logs.agibot(root, 2, state_mm=(35, 120))]
    logs.agibot(root, 3, edit=lambda arrays: arrays.update({"action/end/position": np.zeros((60, 2, 3))}))
    logs.agibot(root, 4)
    (root / "observations/327/4/videos/head_color.mp4").write_bytes(b"nothing")
    summary = curate(root)
    assert [rule for _, rule in rules(summary)] == ["wrong_dimension", "unreadable"]
    for episode, arrays in enumerate(stored):
        ours = columns(summary.out, episode)
        for key, role in ((STATE, "state"), ("action", "action")):
            assert_poses(
                ours[key][:, 8:],
                np.hstack([arrays[f"{role}/end/{part}"][:, 1] for part in ("position", "orientation")]),
            )
            assert np.allclose(ours[key][:, 7], np.linspace(1, 0, 45), atol=1e-5)
    assert [line["task"] for line in meta(summary.out, "tasks.jsonl")] == ["Shop", "Take the pear."]
    assert ours["task_index"][[4, 5, 29, 30], 0].tolist() == [0, 1, 1, 0]


def test_a_zipped_umi_store_needs_no_set_up(tmp_path, curate, monkeypatch):
    rng = np.random.default_rng(0)
    episodes = [[(poses(rng, 40, 60), np.array(frames(100 * n + 50 * arm, 40))) for arm in range(2)] for n in range(2)]
    store = logs.umi_store(tmp_path / "cup_in_the_wild.zarr.zip", episodes)
    summary = curate(store, workers=2, limits={"clock_offset_s": 9})
    ours = columns(summary.out, 1)
    assert_poses(ours[STATE][:, 8:], episodes[1][0][0][::2])  # the first is the right arm
    assert_poses(ours[STATE][:, :8], episodes[1][1][0][::2])
    assert ours[STATE][0, [7, 15]] == pytest.approx([0.25, 0.5])
    assert numbers(video(summary.out, "left_wrist", 1)) == list(range(150, 190, 2))
    assert [row["source"] for row in summary.episodes] == ["cup_in_the_wild.zarr.zip#0", "cup_in_the_wild.zarr.zip#1"]
    monkeypatch.setattr(errors, "find_spec", lambda name: name != "imagecodecs")
    with pytest.raises(HandloomError, match=r"needs imagecodecs. Run: pip install 'handloom\[formats\]'"):
        curate(store)


@pytest.mark.parametrize("planned", [True, False])
def test_umi_demos_without_a_trajectory_are_listed(tmp_path, curate, planned):
    session = logs.umi_session(tmp_path / "session", planned)
    summary = curate(session, limits={"clock_offset_s": 9})
    assert [each for each in rules(summary) if each[1] != "source_invalid"] == [
        (f"demos/demo_C3_{n}", "no_trajectory") for n in (2, 3)
    ]
    assert [numbers(video(summary.out, "right_wrist", n))[0] for n in range(2)] == [10 * planned, 100 + 10 * planned]
    assert columns(summary.out)["valid.state"][:4, 1].tolist() == [planned] * 3 + [True]
    for path in [*session.glob("demos/*/*.csv"), *session.glob("*.pkl")]:
        path.unlink()
    with pytest.raises(NothingKept, match="no_trajectory"):
        curate(session, "other")


class Attack:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_file_can_run_code(tmp_path, curate):
    mark, session = tmp_path / "ran", tmp_path / "session"
    session.mkdir()
    (session / "dataset_plan.pkl").write_bytes(pickle.dumps([Attack(mark)]))
    np.save(tmp_path / "Ego4D_a_ep_000000.npy", np.array({"video_name": Attack(mark)}))
    hostile = {"dtype": "|O", "fill_value": None, "filters": [{"id": "vlen-bytes"}], "compressor": {"id": "pickle"}}
    store = logs.umi_store(tmp_path / "a.zarr", [[(poses(np.random.default_rng(0), 4), np.array(frames(0, 4)))]])
    edit_json(store / "meta/episode_ends/.zarray", lambda array: array.update(hostile))
    (store / "meta/episode_ends/0").write_bytes(pickle.dumps(Attack(mark)))
    for path in (session, tmp_path / "Ego4D_a_ep_000000.npy", store):
        with pytest.raises(NothingKept, match="unsafe_pickle"):
            curate(path)
    assert not mark.exists()


def test_an_hdf5_file_cannot_pull_in_another(tmp_path, curate):
    logs.aloha(tmp_path / "private.h5")
    logs.aloha(tmp_path / "episode_0.hdf5")
    with h5py.File(tmp_path / "episode_0.hdf5", "a") as file:
        file["observations/images/other"] = h5py.ExternalLink("private.h5", "observations/images/cam_high")
    assert list(meta(curate(tmp_path / "episode_0.hdf5").out, "modality.json")["video"]) == ["cam_high"]


def test_bad_episodes_are_recorded_and_the_rest_goes_on(tmp_path, curate):
    faults = {
        "non_finite": lambda arrays: arrays["action"][11].fill(np.nan),  # in a row that 25 fps would skip
        "joint_jump": lambda arrays: arrays["observations/qpos"][51:, 2].__iadd__(0.9),
        "sentinel": lambda arrays: arrays["action"][5:9, 6].fill(-9999),
        "gripper_range": lambda arrays: arrays["action"][:, 6].__imul__(100),
        "no_motion": lambda arrays: arrays["observations/qpos"].fill(0.5),
        "wrong_dimension": lambda arrays: arrays.update(action=arrays["action"][:, :13]),
        "duplicate": None,
    }
    logs.aloha(tmp_path / "in/episode_0.hdf5", 6)
    for number, edit in enumerate(faults.values()):
        logs.aloha(tmp_path / f"in/episode_{number + 1}.hdf5", number, edit=edit)
    (tmp_path / "in/episode_8.hdf5").write_bytes((tmp_path / "in/episode_0.hdf5").read_bytes()[:5000])
    summary = curate(tmp_path / "in")
    assert [rule for _, rule in sorted(rules(summary))] == [*faults, "unreadable"]
    jump = next(row for row in records(summary.out, "rejections") if row["rule"] == "joint_jump")
    assert (round(jump["measured"], 1), jump["limit"], jump["hand"]) == (0.9, 0.6, "left")
    assert "at 1.02 s" in jump["finding"]
    assert len(curate(tmp_path / "in", limits={"joint_step_rad": 2}).episodes) == 2


def test_several_workers_write_what_one_does(tmp_path, curate):
    colours = np.random.default_rng(0).integers(30, 220, (8, 3), np.uint8)
    for number, colour in enumerate(colours):
        logs.aloha(tmp_path / f"in/episode_{number}.hdf5", rows=20, pictures=np.tile(colour, (20, 48, 96, 1)))
    one, several = (curate(tmp_path / "in", f"out{workers}", workers=workers).out for workers in (0, 3))
    assert contents(one) == contents(several)
    assert (
        np.abs([pictures(video(several, "cam_high", n))[-1][0, 0] - colours[n].astype(int) for n in range(8)]).max() < 6
    )


def test_later_logs_extend_the_dataset_and_other_layouts_are_refused(tmp_path, curate):
    paths = [tmp_path / f"in/episode_{number}.hdf5" for number in range(2)]
    for seed, path in enumerate(paths):
        logs.aloha(path, seed)
    together = contents(curate(paths, "together").out)
    curate(paths[0])
    shutil.rmtree(tmp_path / "out.work")
    assert contents(curate(paths[1]).out) == together
    logs.robotwin(tmp_path / "twin")
    for inputs, out in (([paths[0], tmp_path / "twin"], "new"), (tmp_path / "twin", "out")):
        with pytest.raises(HandloomError, match="They belong in two datasets"):
            curate(inputs, out)
    shutil.copy(tmp_path / "twin/video/episode0.mp4", tmp_path / "in/holiday.mp4")
    with pytest.raises(HandloomError, match=r"holiday.mp4: is a plain video"):
        curate(tmp_path / "in", "new")


def test_a_dataset_that_states_its_poses_needs_no_mapping(tmp_path, curate):
    source = make_dataset(tmp_path / "a", "v3.0")
    edit_feature(source, STATE, names=[*(f"joint_{number}" for number in range(4)), "gripper"])
    edit_feature(source, "action", names=[*(f"joint_{number}" for number in range(4)), "gripper"])
    stored = pq.read_table(source / "data").to_pydict()
    root = curate(source).out
    ours = columns(root, 1)
    assert_poses(ours[STATE][:, 8:], np.array(stored[EEF][70:115]))
    assert np.allclose(ours["action"][:-1, 15], np.array(stored["action"])[70:114, 4])
    assert np.array_equal(ours["source.observation.state"], stored[STATE][70:115])
    assert numbers(video(root, "top", 1)) == list(range(70, 115))


ROTATIONS = {
    "wxyz": lambda turn: turn.as_quat(scalar_first=True),
    "XYZW": lambda turn: turn.as_quat(),
    "rotvec": lambda turn: turn.as_rotvec(degrees=True),
    "euler_xyz": lambda turn: turn.as_euler("xyz", degrees=True),
    "euler_ZYX": lambda turn: turn.as_euler("ZYX", degrees=True),
    "matrix": lambda turn: turn.as_matrix().reshape(-1, 9),
    "6d": lambda turn: turn.as_matrix().swapaxes(1, 2)[:, :2].reshape(-1, 6),
    "6d_rows": lambda turn: turn.as_matrix()[:, :2].reshape(-1, 6),
}


@pytest.mark.parametrize("format", ROTATIONS)
def test_a_mapping_converts_rotations_units_and_the_gripper(tmp_path, curate, format):
    source, pose = make_dataset(tmp_path / "a", lengths=(60,), cameras=()), poses(np.random.default_rng(5), 60)
    pose[:, 3:] = (Rotation.from_rotvec([3.0, 0, 0]) * Rotation.from_quat(pose[:, 3:])).as_quat()  # so that angles wrap
    stored = np.column_stack(
        [np.linspace(255, 0, 60), 1000 * pose[:, :3], ROTATIONS[format](Rotation.from_quat(pose[:, 3:]))]
    )
    edit_feature(source, "raw", dtype="float64", shape=[stored.shape[1]], names=None)
    edit_tables(source, lambda table: with_column(table, "raw", stored.tolist()))
    text = f"""[Left.state]\nposition = "raw[1:4]"\nrotation = "raw[ 4: ]"\nrotation_format = "{format}"
        length_unit = "MM"\nangle_unit = "degrees"\ngripper = "raw[0]"\ngripper_closed = 255\ngripper-open = 0"""
    (tmp_path / "map.toml").write_text(text, "utf-8-sig", newline="\r\n")
    ours = columns(curate(source, mapping=tmp_path / "map.toml").out)
    assert_poses(ours[STATE][:, :8], pose)
    assert np.allclose(ours[STATE][:, 7], np.linspace(0, 1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[left.state]\npositon = "a"', "left.state.positon is not a setting. Did you mean position"),
        ('[left.state]\nposition = "a"', "left.state: position, rotation and rotation_format go together"),
        ('[left.state]\nrotation_format = "euler"', "is 'euler', but it should be one of wxyz"),
        ("[middle.state]", "middle is not a setting"),
        ('[left.model]\nfile = "no.urdf"', "no.urdf does not exist"),
        ('[cameras]\n"../up" = "cam_high"', "plain name"),
        ('[left.state]\njoints = "qpos"', "no input gave an episode \\(mapping\\)"),
    ],
)
def test_a_bad_mapping_gets_place_finding_and_remedy(tmp_path, curate, text, message):
    logs.aloha(tmp_path / "episode_0.hdf5", rows=10)
    (tmp_path / "map.toml").write_text(text)
    with pytest.raises(HandloomError, match=message):
        curate(tmp_path / "episode_0.hdf5", mapping=tmp_path / "map.toml")


def with_its_own_draft(curate, source, tmp_path, doubt, **flags):
    with pytest.raises(NothingKept) as raised:
        curate(source, **flags)
    assert doubt in raised.value.rejections[0].finding
    (tmp_path / "map.toml").write_text(str(raised.value).partition("\n\n")[2])
    return curate(source, mapping=tmp_path / "map.toml", **flags)


def test_nameless_values_are_not_guessed_at(tmp_path, curate):
    source = make_dataset(tmp_path / "a", cameras=())
    (source / "meta/modality.json").unlink()
    for name in (STATE, "action"):
        edit_feature(source, name, names=None)
    edit_tables(source, lambda table: table.drop_columns([EEF]))
    assert len(with_its_own_draft(curate, source, tmp_path, "what its values mean").episodes) == 4


def test_swams_release(tmp_path, curate):
    source, rng = make_dataset(tmp_path / "a", lengths=(40, 40, 40)), np.random.default_rng(0)
    arms = [np.column_stack([poses(rng, 40)[:, [0, 1, 2, 6, 3, 4, 5]], np.linspace(0, 1, 40)]) for _ in range(2)]
    stored = np.hstack([*arms, np.zeros((40, 7))])
    parts = [
        f"{side}_{part}"
        for side in ("left", "right")
        for part in ("x", "y", "z", "quat_w", "quat_x", "quat_y", "quat_z", "gripper")
    ]
    groups = {name: {"start": n, "end": n + 1, "canonical_id": n} for n, name in enumerate(parts)}
    (source / "meta/modality.json").write_text(json.dumps({"state": groups, "action": groups}))
    flags = {"slam_diagnostics_valid_mask.ego": np.arange(40) // 10 != 2, "width_valid_mask.left": np.arange(40) != 35}
    for name in (STATE, "action"):
        edit_feature(source, name, shape=[23], names=None, dtype="float64")
        edit_tables(source, lambda table: with_column(table, name, pa.array(stored.tolist())))  # noqa: B023
    for name, values in flags.items():
        edit_feature(source, name, dtype="int8", shape=[1], names=None)
        edit_tables(source, lambda table: with_column(table, name, values.astype("i1")))  # noqa: B023
    edit_tables(source, lambda table: table.drop_columns([EEF]))
    texts = {
        "action_sent_en": " Lift  it.",
        "action_short_en": "lift",
        "action_detail_en": "Lift the cup.",
        "scene_en": "A table.",
    }
    subtask = texts | {"start_frame": 0, "end_frame": 15, "segment_type": "manipulation", "visual_clear": True}
    pq.write_table(
        pa.Table.from_pylist([{"episode_index": 2, "subtasks": [subtask]}]), source / "meta/episode_all_qwen.parquet"
    )
    (source / "meta/episode_exclusions.jsonl").write_text('{"episode_index": 1, "reason": "invalid_action"}\n\n')
    summary = curate(source, limits={"clock_offset_s": 9})
    ours, span = columns(summary.out, 1), records(summary.out, "spans")[-1]
    valid = np.all(list(flags.values()), 0)
    assert (summary.recipe, rules(summary)[0]) == ("umi", ("a#1", "excluded"))
    assert np.array_equal(ours["valid.state"], np.column_stack([valid, valid]))
    assert np.allclose(ours[STATE][valid], stored[valid, :16], atol=1e-6)
    assert [span[key] for key in ("caption", "short", "detailed", "scene", "end_frame")] == [
        "Lift it.",
        "lift",
        "Lift the cup.",
        "A table.",
        15,
    ]


@pytest.mark.parametrize("name", ["so101_bimanual_cloth_v21", "rebot_b601_v30", "gr1_picknplace_v20"])
def test_real_joint_space_datasets_keep_their_joints(data, curate, name):
    summary = curate(data / "lerobot" / name)
    stored = pq.read_table(sorted((data / "lerobot" / name).glob("data/*/*"))[-1])
    assert np.array_equal(columns(summary.out, len(summary.episodes) - 1)["action"], stored["action"].to_pylist())


@pytest.mark.parametrize(
    ("name", "doubt", "episodes"),
    [
        ("franka_sim_v21", "order", 4),
        ("droid_v30", "three angles", 1),
        ("agibot_gong_v30", "which arm is the left", 23),
    ],
)
def test_real_datasets_that_leave_something_open_get_a_draft_that_runs(data, tmp_path, curate, name, doubt, episodes):
    summary = with_its_own_draft(curate, data / "lerobot" / name, tmp_path, doubt)
    assert len(summary.episodes) == episodes
    assert not {"sign_flip", "angle_wrap"} & {each.rule for each in handloom.check(summary.out).reports[0].findings}
