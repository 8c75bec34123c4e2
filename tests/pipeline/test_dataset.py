"""What `curate` writes."""

from dataclasses import replace

import numpy as np
import pytest

import handloom
from handloom.episode import Clip
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import palm
from handloom.geometry.lens import Lens
from handloom.geometry.poses import from_xyz_wxyz, invert, transform
from handloom.pipeline import hands
from handloom.video.probe import probe
from tests.footage import SCENE, columns, encode, labelled_clip, meta, numbers, pictures, records, video_of


def curate(inputs, out, **flags):
    return handloom.curate(inputs, out, **{"objects": "none", "motion": out.parent, "workers": 0} | flags).out


def test_the_scene_becomes_one_true_episode(scene_dataset):
    (source,), table = records(scene_dataset, "sources"), columns(scene_dataset)
    rows = round(source["start_s"] * 30) + np.arange(source["length"])
    assert len(rows) == len(probe(video_of(scene_dataset))) > 260
    truth = transform(invert(SCENE.world_from_camera[rows[0]]), palm(SCENE.joints_world[rows]))
    assert np.linalg.norm(palm(table["hands.joints"].reshape(-1, 2, 21, 3)) - truth, axis=2).mean() < 0.045
    assert table["camera.pose"][0] == pytest.approx([0, 0, 0, 1, 0, 0, 0], abs=1e-6)
    assert len(probe(scene_dataset / "previews/episode_000000.mp4")) == len(rows)
    reach, carry, retreat = (span["caption"] for span in records(scene_dataset, "spans") if span["hand"] == "right")
    assert reach.startswith("Reach forward")
    assert "left" in carry
    assert "back" in retreat


def test_state_and_action_are_wrists_in_that_rows_camera(tmp_path):
    root = curate(labelled_clip(tmp_path / "a.mp4"), tmp_path / "out")
    table = columns(root)
    state, action = (table[name].reshape(-1, 2, 8) for name in ("observation.state", "action"))
    cameras, wrists = from_xyz_wxyz(table["camera.pose"]), table["hands.joints"].reshape(-1, 2, 21, 3)[:, :, 0]
    assert np.allclose(transform(cameras, state[..., :3]), wrists, atol=1e-5)
    assert np.allclose(transform(cameras, action[..., :3])[:-1], wrists[1:], atol=1e-5)
    # The left hand rests while the head moves.
    assert np.ptp(state[:, LEFT, :3], axis=0).max() > 0.05
    assert np.abs(action - state)[:, LEFT].max() < 1e-3
    assert np.allclose(np.linalg.norm(state[..., 3:7], axis=2), 1)
    assert state[0, RIGHT, 7] > state[75, RIGHT, 7] + 0.25
    assert table["valid.action"].tolist() == [[True, True]] * 119 + [[False, False]]


def test_each_rows_task_is_the_caption_in_force(tmp_path):
    root = curate(labelled_clip(tmp_path / "a.mp4"), tmp_path / "out")
    tasks = np.array([line["task"] for line in meta(root, "tasks.jsonl")])[columns(root)["task_index"][:, 0]]
    span = records(root, "spans")[0]
    assert span["author"] == "measured motion"
    assert set(tasks[: span["start_frame"]]) == {"Left hand: None. Right hand: None."}
    assert set(tasks[span["start_frame"] : span["end_frame"]]) == {f"Left hand: None. Right hand: {span['caption']}"}
    text = '=1+1 "{size}" é\nnext'
    assert meta(curate(tmp_path / "a.mp4", root, task=text), "tasks.jsonl") == [{"task_index": 0, "task": text}]


def test_a_lost_acting_hand_is_cut_out_and_an_idle_one_is_masked(tmp_path):
    def lose(track):
        track["valid"][70:85, RIGHT] = track["valid"][10:20, LEFT] = track["valid"][80:, LEFT] = False

    root = curate(labelled_clip(tmp_path / "a.mp4", end_s=4.4, edit=lose), tmp_path / "out")
    assert [numbers(video_of(root, index)) for index in (0, 1)] == [list(range(70)), list(range(85, 132))]
    assert [(r["rule"], round(30 * r["start_s"]), round(30 * r["end_s"])) for r in records(root, "rejections")] == [
        ("hand_lost", 70, 85)
    ]
    first, second = (columns(root, index)["observation.state"][:, :8] for index in (0, 1))
    assert np.allclose(first[10:15], first[9])
    assert np.allclose(first[15:20], first[20])
    assert np.allclose(second[:, :3], hands.REST[LEFT, :3, 3])
    valid = np.delete(first, range(10, 20), 0)
    assert meta(root, "stats.json")["observation.state"]["mean"][:8] == pytest.approx(valid.mean(0), abs=1e-6)


def test_a_cut_ends_the_episode_and_starts_a_new_world(tmp_path):
    path = labelled_clip(tmp_path / "a.mp4", edit=lambda track: track.update(broken=np.arange(120) == 55))
    root = curate(path, tmp_path / "out")
    assert [episode["length"] for episode in meta(root, "episodes.jsonl")] == [55, 65]
    assert not columns(root, 0)["valid.action"][-1].any()
    assert columns(root, 1)["camera.pose"][0] == pytest.approx([0, 0, 0, 1, 0, 0, 0], abs=1e-6)


def test_split_spans_gives_one_episode_for_each_action(tmp_path):
    path = labelled_clip(tmp_path / "a.mp4", end_s=9.0)
    whole, split = curate(path, tmp_path / "whole"), curate(path, tmp_path / "split", split_spans=True)
    spans = records(whole, "spans")
    assert len(spans) == 6
    assert [row["span_id"] for row in records(split, "sources")] == [span["span_id"] for span in spans]
    for index, span in enumerate(spans):
        assert numbers(video_of(split, index)) == list(range(span["start_frame"], span["end_frame"]))


def test_long_episodes_end_at_the_edge_of_a_span(tmp_path, monkeypatch):
    path = labelled_clip(tmp_path / "a.mp4", end_s=9.0)
    spans = records(curate(path, tmp_path / "whole"), "spans")
    monkeypatch.setattr(hands, "MAX_EPISODE_S", 4)
    root = curate(path, tmp_path / "short")
    assert max(episode["length"] for episode in meta(root, "episodes.jsonl")) <= 120
    assert [(s["span_id"], s["end_frame"] - s["start_frame"]) for s in records(root, "spans")] == [
        (s["span_id"], s["end_frame"] - s["start_frame"]) for s in spans
    ]


def test_other_shapes_and_rates_are_letterboxed_and_resampled(tmp_path):
    inputs = [labelled_clip(tmp_path / "a.mp4", end_s=9.0), labelled_clip(tmp_path / "b.mp4", size=(96, 192), fps=24)]
    root = curate(inputs, tmp_path / "out")
    info, source = meta(root, "info.json"), records(root, "sources")[1]
    assert (info["fps"], info["features"]["observation.images.head"]["shape"]) == (30, [96, 192, 3])
    assert (source["letterbox"], source["length"]) == ([72, 0, 48, 96], 150)
    assert columns(root, 1)["camera.intrinsics"][0] == pytest.approx([24, 24, 96, 48])
    rgb = pictures(video_of(root, 1), [0])[0]
    assert rgb[:, :68].max() < 8 < 18 < rgb[:, 76:116].min()
    small = meta(curate(inputs, tmp_path / "small", fps=10, size="64x64"), "info.json")
    assert (small["total_frames"], small["features"]["observation.images.head"]["shape"]) == (140, [64, 64, 3])


def test_fisheye_footage_is_stored_as_its_intrinsics_say(tmp_path):
    scene = replace(SCENE, lens=Lens.from_fov(640, 360, 140, -0.3))
    video = probe(encode(tmp_path / "fisheye.mp4", [scene.render(0.0)]))
    clip = Clip(video=video, frames=np.arange(1), lens=scene.lens, canvas=(480, 360))
    assert clip.pinhole.distortion == 0
    expected = replace(scene, lens=clip.pinhole).render(0.0)
    assert np.abs(next(clip.read()).rgb.astype(int) - expected)[100:260, 60:420].mean() < 6


def test_a_shared_dataset_shows_no_paths(tmp_path):
    labelled_clip(tmp_path / "day 1/a.mp4")
    root = curate([tmp_path / "day 1", tmp_path / "gone.mp4"], tmp_path / "out", motion=tmp_path / "day 1")
    assert records(root, "sources")[0]["source"] == "a.mp4"
    assert meta(root, "handloom/run.json")["format_version"] == 2
    texts = [str(records(root, name)) for name in ("sources", "spans", "rejections")]
    texts += [path.read_text() for path in root.rglob("*.json*")]
    assert not any(tmp_path.name in text for text in texts)


def test_groot_finds_what_modality_names(scene_dataset):
    modality, features = meta(scene_dataset, "modality.json"), meta(scene_dataset, "info.json")["features"]
    assert all(features[camera["original_key"]]["dtype"] == "video" for camera in modality["video"].values())
    part = modality["state"]["right_rotation"]
    assert features["observation.state"]["names"][part["start"] : part["end"]] == [f"right_q{axis}" for axis in "wxyz"]
    assert [name for name in features if name.startswith(("observation", "action"))] == [
        "observation.images.head",
        "observation.state",
        "action",
    ]
