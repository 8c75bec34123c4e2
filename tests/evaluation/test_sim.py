"""The simulator, its recordings, and trials in closed loop."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import handloom
from handloom.cli.main import app
from handloom.errors import HandloomError
from handloom.evaluation.sheets import score_trials
from handloom.evaluation.sim import measure, model
from handloom.evaluation.sim.layout import draw_layout
from handloom.evaluation.sim.record import RECORDED, demonstrate
from handloom.evaluation.sim.tasks import TASKS
from handloom.evaluation.sim.trials import Trial, run_trial
from handloom.evaluation.sim.world import shared_world
from handloom.serving.load import load_served
from tests.footage import columns, records
from tests.serving.test_arms import PICTURES, POSES
from tests.serving.test_server import against

pytestmark = pytest.mark.usefixtures("simulator")
FEW = {"trials": 1, "tasks": ["Place"], "condition": "C2R"}


def frames_of(path):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.mark.parametrize("variant", ["clean", "random"])
@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_experts_succeed(task, variant):
    rngs = [np.random.default_rng(seed) for seed in range(20)]
    shown = [demonstrate(shared_world(), task, draw_layout(rng, variant), rng, 10, films=False) for rng in rngs]
    assert np.mean([len(each.ends) == len(task.subtasks) for each in shown]) >= 0.95


def test_random_changes_every_look_but_no_place():
    clean, random = (vars(draw_layout(np.random.default_rng(0), each)) for each in ("clean", "random"))
    same = {name for name in clean if np.array_equal(clean[name], random[name])}
    assert same == {"goal", "blocks_m", "yaws_rad", "plate_m", "starts_m"}


def test_a_recording_is_a_sound_dataset_whose_actions_replay(demonstrations):
    assert not handloom.check(demonstrations).reports[0].defects
    world, layout = shared_world(), draw_layout(np.random.default_rng([RECORDED, 0, 0]), "clean")
    own, spans, done = columns(demonstrations), records(demonstrations, "spans"), 0
    assert handloom.Dataset(demonstrations)[20]["task"] == f"Put the {layout.colour()} block on the plate."
    assert [span["hand"] for span in spans[:7]] == ["right"] * 5 + ["both"] * 2
    world.reset(layout)
    assert world.state() == pytest.approx(own["observation.state"][0], abs=1e-5)
    for action in own["action"][: spans[2]["end_frame"]]:
        world.step(action, 0.1)
        done = TASKS["place"].advanced(world, done)
    assert done == 3


@pytest.mark.parametrize(("control", "expected"), [(None, 4), ("blank", 4), ("wrong-instruction", 0)])
def test_a_trial_counts_only_the_named_block_and_shows_no_more_than_a_robot_has(tmp_path, control, expected):
    world, task, heard = shared_world(), TASKS["handover"], []

    def obedient(observation):
        heard.append(observation)
        goal = ["red", "green", "blue"].index(observation["prompt"].split()[2])
        commands = task.expert(replace(world.layout, goal=goal)).commands(10)
        return {"actions": commands[np.arange(12 * len(heard))[-12:].clip(max=len(commands) - 1)]}

    policy = SimpleNamespace(metadata={"fps": 10, "steps": 12, "frames": 2}, session=lambda: obedient)
    trial = Trial(task=task, condition="C2C", seed=0, number=0, control=control)
    assert run_trial(world, policy, trial, tmp_path / "a.mp4") == expected
    assert ([len(each["images"]["head"]) for each in heard[:3]], heard[0].keys()) == (
        [1, 2, 2],
        {"images", "state", "prompt"},
    )
    assert heard[1]["images"]["right_wrist"].any() == (control != "blank")
    assert len(frames_of(tmp_path / "a.mp4")) == (49 if expected else 109)
    assert not np.allclose(world.layout.plate_m, draw_layout(np.random.default_rng([RECORDED, 0, 0]), "clean").plate_m)


def test_a_server_and_its_run_go_through_the_same_trial(world_run, tmp_path):
    here = handloom.eval_sim(world_run, tmp_path / "here", **FEW)

    async def talk(url):
        assert (await asyncio.to_thread(handloom.eval_sim, url, tmp_path / "there", **FEW)).scores == here.scores

    against(load_served(world_run), talk)
    assert np.array_equal(*(frames_of(tmp_path / name / "C2R-place-000.mp4") for name in ("here", "there")))
    assert score_trials(tmp_path / "here/trials.csv", ["condition"]) == here.scores
    with pytest.raises(HandloomError, match="holds results already"):
        handloom.eval_sim(world_run, tmp_path / "here")


def test_a_sweep_post_trains_each_checkpoint_and_plots_them(world_run, demonstrations, tmp_path):
    found = measure.sweep(world_run, tmp_path, post_train=demonstrations, steps=1, videos=0, **FEW).scores
    assert [each.group["steps"] for each in found] == ["15", "30"]
    assert handloom.WorldPolicy(tmp_path / "step-0000015/run").facts["pretraining_steps"] == 15
    assert len(Image.open(tmp_path / "success.png").getcolors(1 << 20)) > 10


def test_predict_writes_the_imagined_video_and_with_a_state_the_actions(world_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for view, rgb in PICTURES.items():
        Image.fromarray(rgb // 4).save(f"{view}.png")
    (tmp_path / "s.json").write_text(json.dumps(POSES.tolist()))
    arguments = (
        f"predict {world_run} head.png --task Go --view left_wrist.png --view right_wrist.png --chunks 3 --state s.json"
    )
    assert "4 frames" in CliRunner().invoke(app, arguments.split(), catch_exceptions=False).output
    assert len(frames := frames_of("prediction/head-prediction.mp4")) == 4 and frames[0].mean() == pytest.approx(
        31, abs=2
    )
    assert np.load("prediction/head-prediction.npz")["actions"].shape[1] == 16
    for options, said in (
        ({"task": "Go"}, "each other as --view"),
        ({"left": "Go"}, "no use for left"),
        ({}, "--task"),
    ):
        with pytest.raises(HandloomError, match=said):
            handloom.predict(world_run, "head.png", **options)


def test_what_cannot_be_simulated_is_named(hand_run, tmp_path, monkeypatch):
    for policy, options, said in (
        (hand_run, {}, "does not move two arms"),
        (hand_run, {"tasks": ["fold"]}, "place or handover"),
        (hand_run, {"control": "blind"}, "'blank' or 'wrong-instruction'"),
        ("http://127.0.0.1:8000", {}, "starts with ws://"),
    ):
        with pytest.raises(HandloomError, match=said):
            handloom.eval_sim(policy, tmp_path / "out", **options)
    monkeypatch.setattr(model, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    with pytest.raises(HandloomError, match="libosmesa6"):
        handloom.sim(tmp_path / "data")
    assert not list(tmp_path.iterdir())


def test_pytorchs_compiler_loads_after_the_renderer():
    code = "from handloom.evaluation.sim.world import shared_world; shared_world(); import torch._dynamo, diffusers"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
