from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import handloom
from handloom.errors import HandloomError
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import MIRROR, palm
from handloom.geometry.poses import invert
from handloom.motion.hawor import refit_with_hawor
from handloom.motion.result import Motion
from handloom.video.probe import probe
from tests.footage import SCENE, encode, labelled_clip, numbered, pictures, true_track

SHORT = replace(SCENE, end_s=3.0)


@pytest.fixture
def clip(tmp_path, scene_video):
    return encode(tmp_path / "clip.mp4", pictures(scene_video, range(90)))


def test_our_own_track_file_goes_back_in(scene_video, scene_track, tmp_path):
    again = np.load(handloom.track(scene_video, tmp_path, motion=scene_track.parent).tracked[0].path)
    first = np.load(scene_track)
    assert np.array_equal(again["valid"], first["valid"])
    assert np.nanmax(np.abs(again["joints_camera"] - first["joints_camera"])) < 0.004


def test_megasam_gives_the_camera_and_we_the_hands(clip, tmp_path):
    truth = true_track(SHORT)
    np.savez(
        tmp_path / "clip_droid.npz", cam_c2w=truth["world_from_camera"], intrinsic=SHORT.lens.resized(512, 288).matrix
    )
    found = np.load(handloom.track(clip, tmp_path / "out", motion=tmp_path, workers=0).tracked[0].path)
    assert np.allclose(found["intrinsics"], truth["intrinsics"])
    assert np.allclose(
        found["world_from_camera"], invert(truth["world_from_camera"][0]) @ truth["world_from_camera"], atol=1e-3
    )
    assert np.nanmean(np.linalg.norm(palm(found["joints_camera"]) - palm(truth["joints_camera"]), axis=2)) < 0.05


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda track: track.pop("valid"), "lacks valid"),
        (lambda track: track.update(valid=track["valid"][1:]), "120 frames need (120, 2)"),
        (lambda track: track.update(joints_camera=1000 * track["joints_camera"]), "not in metres"),
        (lambda track: track.update(intrinsics=np.eye(3)), "not in pixels"),
        (lambda track: track.update(valid=np.array([print], object)), "pickle"),
    ],
)
def test_a_bad_motion_file_is_named(tmp_path, change, finding):
    path = labelled_clip(tmp_path / "clip.mp4", edit=change)
    (rejection,) = handloom.track(path, tmp_path / "out", motion=tmp_path, workers=0).rejections
    assert "clip.npz" in rejection.finding
    assert finding in rejection.finding


def test_hawor_is_shown_right_hands_and_its_answers_are_mirrored_back(tmp_path):
    """A stand-in that answers with the truth, as a mirror would show it."""
    path = labelled_clip(tmp_path / "clip.mp4", end_s=0.5, first_number=1)
    motion = Motion.load(handloom.track(path, tmp_path / "out", motion=tmp_path, workers=0).tracked[0].path)

    def inference(boxes, focal, centre, frames, device):
        side = RIGHT if np.abs(frames[0] - numbered(1).astype(int)).mean() < 10 else LEFT
        joints = motion.joints_camera[:, side] * MIRROR[side]
        pixels = joints[..., :2] / joints[..., 2:] * focal + centre
        assert ((pixels > boxes[:, None, :2]) & (pixels < boxes[:, None, 2:])).all()
        return {"pred_joints_camera": joints}

    model = SimpleNamespace(module=SimpleNamespace(inference=inference), device="cpu")
    assert np.abs(refit_with_hawor(model, probe(path), motion).joints_camera - motion.joints_camera).max() < 0.003


def test_hawor_without_its_files_says_what_to_do(clip, tmp_path):
    with pytest.raises(HandloomError, match=r"hawor\.safetensors and MANO_RIGHT"):
        handloom.track(clip, tmp_path, hands="hawor", hawor=tmp_path)


def depth_model(folder, kind):
    """Random weights behind a last layer that says 2 m everywhere."""
    import torch
    import transformers

    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=16, neck_hidden_sizes=[8] * 4, fusion_hidden_size=8,
        depth_estimation_type=kind, max_depth=4,
    )  # fmt: skip
    model = transformers.DepthAnythingForDepthEstimation(config)
    torch.nn.init.zeros_(model.head.conv3.weight)
    model.save_pretrained(folder)
    transformers.DPTImageProcessor(size={"height": 56, "width": 56}).save_pretrained(folder)
    return str(folder)


def test_a_metric_depth_model_gives_a_scale_without_hands(tmp_path):
    scene = replace(SHORT, sides=())
    scene.film(tmp_path / "table.mp4")
    model = depth_model(tmp_path / "metric", "metric")
    found = np.load(
        handloom.track(tmp_path / "table.mp4", tmp_path, fov=90, depth_model=model, workers=0).tracked[0].path
    )
    assert found["scale_source"] == "depth model"
    # The table is about half a metre away, and the model says two.
    ours, theirs = (
        np.linalg.norm(np.subtract(*poses[[60, 0], :3, 3]))
        for poses in (found["world_from_camera"], scene.world_from_camera)
    )
    assert ours / theirs == pytest.approx(2 / 0.55, rel=0.2)
    with pytest.raises(HandloomError, match="relative depth"):
        handloom.track(
            tmp_path / "table.mp4", tmp_path, fov=90, depth_model=depth_model(tmp_path / "r", "relative"), workers=0
        )
