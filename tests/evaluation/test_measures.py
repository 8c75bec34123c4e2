"""The measures, on stand-ins whose scores are known, and `predict` on a briefly trained run."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import handloom
from handloom.errors import HandloomError
from handloom.evaluation import grasp, offline, ranking, reach, scenes
from handloom.geometry.poses import invert, transform
from handloom.serving.vla import Prediction
from handloom.video.probe import probe
from tests.footage import SCENE, labelled_clip


@pytest.fixture(scope="module")
def tables(once):
    return once("tables", lambda out: scenes.render_scenes(out, count=3))


@pytest.fixture
def policy(hand_run):
    return handloom.HandPolicy(hand_run)


def moving(now, shift_m, samples):
    wrists = np.tile(now.camera_from_wrist[:1], (samples, 17, 1, 1, 1))
    wrists[:, :, 1, :3, 3] += np.linspace(0, 1, 17)[:, None] * shift_m
    return Prediction(
        np.zeros((samples, 16, 102)), wrists, np.tile(now.fingers_rad[:1], (samples, 17, 1, 1)), np.ones(2, bool)
    )


def test_a_scenes_depth_lies_on_its_objects(tables):
    table, scene = scenes.Table((scenes.BENCHMARK, 0, 1)), grasp.read_scene(tables / "0001")
    for thing, points_m in zip(table.things, scene.points_m, strict=True):
        offsets_m = transform(table.world_from_camera, points_m) - thing.centre_m
        size_m = np.linalg.norm(offsets_m, 2 if thing.shape == "ball" else np.inf, axis=1)
        assert size_m == pytest.approx(thing.radius_m, abs=1.5e-3)


@pytest.mark.parametrize("obeys", [False, True])
def test_the_grasp_benchmark_tells_a_still_hand_from_an_obedient_one(tables, policy, obeys):
    scene = grasp.read_scene(tables / "0000")

    def predict(rgb, now, samples, **options):
        assert (rgb != scene.rgb).any()  # the hand is drawn in
        tip_m = reach.joints_m(now.camera_from_wrist[0, 1], now.fingers_rad[0, 1])[8]
        return moving(now, obeys * (scene.points_m[scene.prompts.index(now.captions[1])][0] - tip_m), samples)

    policy.predict = predict
    summary = grasp.grasp(policy, tables / "0000").summary()
    assert [summary["mean_m"], summary["median_m"]] == pytest.approx([0.2 * (not obeys)] * 2, abs=1e-4)
    assert (
        (summary["other_m"] < 1e-6 and summary["followed"] == 1)
        if obeys
        else summary["other_m"] == summary["unasked_m"]
    )


@pytest.mark.parametrize(("name", "message"), [("depth.png", "is missing"), ("scene.json", "Invalid JSON")])
def test_a_damaged_scene_is_named(tables, tmp_path, name, message):
    (shutil.copytree(tables / "0000", tmp_path / "a") / name).write_text("{")
    with pytest.raises(HandloomError, match=f"{name}: {message}"):
        grasp.read_scene(tmp_path / "a")


def test_the_truth_has_no_open_loop_error_and_constant_velocity_follows_the_world(policy, tmp_path):
    def steady(track):
        start = transform(SCENE.world_from_camera[0], track["joints_camera"][0])
        world = start + np.arange(120)[:, None, None, None] * [0.003, 0, 0]
        track["joints_camera"] = transform(invert(track["world_from_camera"])[:, None], world)

    clip = labelled_clip(tmp_path / "a.mp4", edit=steady)
    root = handloom.curate(clip, tmp_path / "data", motion=tmp_path, objects="none", cuts="fixed", workers=0).out
    with pytest.raises(HandloomError, match="add --all"):
        offline.offline(policy, root)
    policy.predict = lambda rgb, now, **options: replace(
        moving(now, 0, 1), camera_from_wrist=now.camera_from_wrist[None], fingers_rad=now.fingers_rad[None]
    )
    errors = offline.offline(policy, root, windows=30, everything=True).errors
    assert list(errors["the run"].values()) == pytest.approx([0, 0, 0], abs=1e-6)
    assert errors["constant velocity"]["wrist_mm"] < 2 < 18 < errors["never moves"]["wrist_mm"] < 26


def test_predict_finds_the_hand_and_writes_numbers_and_a_video(hand_run, tmp_path):
    turned = Image.fromarray(replace(SCENE, sides=(1,)).render(0)).rotate(90, expand=True)
    (tags := turned.getexif())[0x0112] = 6  # as a phone stores it
    turned.save(photo := tmp_path / "photo.jpg", exif=tags, quality=95)
    predicted = handloom.predict(hand_run, photo, tmp_path, right="Pick up the <b>cup</b>", fov=90, samples=2)
    found, truth_m = np.load(predicted.actions), transform(invert(SCENE.world_from_camera[0]), SCENE.joints_world[0, 1])
    assert np.linalg.norm(found["joints_camera"][0, 0, 1] - truth_m, axis=1).mean() < 0.06
    assert (found["actions"].shape, found["acting"].tolist()) == ((2, 16, 102), [False, True])
    assert np.diff(found["camera_from_wrist"][:, :, 1, :3, 3], axis=1) == pytest.approx(found["actions"][..., 51:54])
    assert len(probe(predicted.video)) == 27
    with pytest.raises(HandloomError, match="shows no left hand, only a right one"):
        handloom.predict(hand_run, photo, tmp_path, left="Wave")


def test_a_ranking_is_blind_and_scores_three_two_one(hand_run, reaches, tmp_path, monkeypatch):
    runs = [shutil.copytree(hand_run, tmp_path / f"secret-{n}") for n in range(4)]
    monkeypatch.setattr(ranking, "hands_task", lambda *captions: "<script>alert(1)</script>")
    page = ranking.write_study(runs, reaches, tmp_path / "study", count=2)
    text, key = page.read_text(), json.loads((tmp_path / "study/key.json").read_text())
    assert "secret" not in text and "<script>alert" not in text
    assert {path.name for path in page.parent.glob("*.mp4")} == set(re.findall(r'src="(\w+\.mp4)"', text))
    ranks = [["ABCD"[order.index(str(run))] for run in runs[:3]] for order in key["orders"]]
    for name, own in (("all", ranks), ("some", [ranks[0][::-1], []])):
        (tmp_path / f"{name}.json").write_text(json.dumps({"study": key["study"], "ranks": own}))
    ranked = ranking.score_study(tmp_path / "study", sorted(tmp_path.glob("*.json")))
    assert (ranked.answers, [ranked.scores[str(run)] for run in runs]) == (3, pytest.approx([7 / 3, 2, 5 / 3, 0]))
    (tmp_path / "all.json").write_text(json.dumps({"study": "x", "ranks": ranks}))
    with pytest.raises(HandloomError, match="another study"):
        ranking.score_study(tmp_path / "study", [tmp_path / "all.json"])
