"""Both models' windows, against the demo scene's truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import handloom
from handloom.geometry.poses import arm_poses, from_xyz_wxyz, invert, transform
from handloom.loading.canvas import CanvasWindow
from handloom.loading.hands import HandWindow
from handloom.loading.mixfile import Mix
from handloom.loading.source import Source
from tests.datasets import STATE, TOP, make_dataset
from tests.footage import SCENE, columns, number_of, records

RNG = np.random.default_rng(0)


def opened(root, window, fps=30, **changes):
    listing = replace(Mix.open(root).sources[0], **changes)
    return Source(listing, fps, window.sizes(listing))


def shown(picture):
    return number_of(picture.transpose(1, 2, 0))


def wrists_world(root):
    own = columns(root)
    return from_xyz_wxyz(own["camera.pose"])[:, None] @ arm_poses(own["observation.state"])


@pytest.mark.parametrize("fps", [15, 30, 60])
def test_the_vlas_steps_add_up_to_the_true_path_in_the_frames_camera(hands, fps):
    window, span = HandWindow(), records(hands, "spans")[1]
    row, rows = span["start_frame"], 8 * 30 // fps
    sample = window.sample(opened(hands, window, fps), row, RNG)
    state, steps = sample["state"][51:], sample["action"][:8, 51:]
    true_m = transform(invert(SCENE.world_from_camera[row]), SCENE.joints_world[[row, row + rows], 1, 0])
    assert np.array([state[:3], state[:3] + steps[:, :3].sum(0)]) == pytest.approx(true_m, abs=2e-3)
    turned = Rotation.from_euler("xyz", state[3:6])
    for step in steps:
        turned = Rotation.from_euler("xyz", step[3:6]) * turned
    stored = invert(from_xyz_wxyz(columns(hands)["camera.pose"])[row]) @ wrists_world(hands)[row + rows, 1]
    assert turned.as_matrix() == pytest.approx(stored[:3, :3], abs=1e-5)
    assert steps[-1, 6:] == pytest.approx(columns(hands)["hands.finger_angles"][row + rows, 45:], abs=1e-6)
    assert (shown(sample["image"]), sample["image"].shape) == (row, (3, 224, 224))
    assert sample["fov"] == pytest.approx([np.pi / 2, 2 * np.arctan(0.5)])
    assert sample["task"] == f"Left hand: None. Right hand: {span['caption']}"


def test_the_vlas_steps_count_only_within_the_hands_span(hands):
    window, span = HandWindow(), records(hands, "spans")[1]
    mask = window.sample(opened(hands, window), span["end_frame"] - 5, RNG)["action_mask"]
    assert (mask[:, :51].any(), mask[:, 51:].all(1).tolist()) == (False, [True] * 5 + [False] * 11)
    mixture = handloom.Mixture(hands, "vla")
    items = list(mixture)
    assert len({(int(each["episode_index"]), int(each["frame_index"])) for each in items}) == len(mixture)
    actions, masks = (np.concatenate([each[name] for each in items]) for name in ("action", "action_mask"))
    assert all(each["action_mask"].any() for each in items)
    steps = actions[masks[:, 51], 51:57]
    assert np.array([steps.mean(0), steps.std(0)]) == pytest.approx(np.array([[0] * 6, [1] * 6]), abs=1e-3)


@pytest.mark.parametrize(("own_fps", "step"), [(30, 1), (60, 2), (10, 1 / 3)])
def test_the_canvas_holds_strided_views_and_is_masked_past_the_end(tmp_path, own_fps, step):
    cameras = (TOP, "observation.images.right_wrist")
    root, window = (
        make_dataset(tmp_path / "data", lengths=(5, 2 * own_fps), fps=own_fps, cameras=cameras),
        CanvasWindow(),
    )
    sample = window.sample(opened(root, window), 5, RNG)
    rows = [5 + int(min(6 * frame * step, 2 * own_fps - 1)) for frame in range(33)]
    assert [shown(each[:, :128]) for each in sample["video"]] == rows
    assert [shown(each[:, 128:, 160:]) for each in sample["video"]] == rows
    assert not sample["video"][:, :, 128:, :160].any()
    assert (sample["video_mask"].sum(), sample["state_mask"].all(1).tolist()) == (10, [True, True, False, False])
    assert sample["action_mask"].all(1).sum() == pytest.approx(60, abs=1)
    assert sample["action"][47] == pytest.approx(sample["state"][1])


def test_relative_poses_compose_and_hold_no_head_motion(hands):
    window, world = CanvasWindow(), wrists_world(hands)
    relative, absolute = (window.sample(opened(hands, window, relative=each), 20, RNG) for each in (True, False))
    cameras = from_xyz_wxyz(columns(hands)["camera.pose"])
    for chunk, start in enumerate(range(20, 212, 48)):
        steps, reached = slice(48 * chunk, 48 * chunk + 48), world[start + 1 : start + 49]
        assert world[start] @ arm_poses(relative["action"][steps]) == pytest.approx(reached, abs=1e-5)
        assert cameras[start] @ arm_poses(absolute["action"][steps]) == pytest.approx(reached, abs=1e-5)
    assert world[20] @ arm_poses(relative["state"]) == pytest.approx(world[20:212:48], abs=1e-5)
    assert (relative["action"][::48, [3, 11]] > 0.99).all()


def test_statistics_describe_the_deltas_where_the_model_gets_deltas(tmp_path):
    def barely_moving(episode, values, pictures):
        for name in (STATE, "action"):
            values[name][:, :4] = 1.57 + episode + 0.001 * values[name][:, :4]

    root = make_dataset(tmp_path / "data", edit=barely_moving)
    (tmp_path / "m.toml").write_text(f'[[source]]\npath = "{root}"\nrelative = true')
    mixture = handloom.Mixture(tmp_path / "m.toml", CanvasWindow(chunks=1, size=(32, 32)))
    stats = mixture.statistics[0]["action"]
    assert np.abs([stats["q01"][:4], stats["q99"][:4]]).max() < 0.0021
    assert stats["min"][4] >= 0  # the gripper stays absolute
    assert 0.2 < np.concatenate([each["action"][each["action_mask"]] for each in mixture]).std() < 0.8
