"""Training the world-action model: stages, prompts, the cache of latents, and weights in bfloat16."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tomli_w
import torch

import handloom
from handloom.errors import HandloomError
from handloom.loading.canvas import CanvasWindow
from handloom.loading.mixfile import Mix
from handloom.loading.prompts import Prompts
from handloom.loading.source import Source
from handloom.models.checkpoint import Checkpoint
from handloom.training import stages
from handloom.training.half import HalfAdamW
from handloom.training.settings import Given
from tests.datasets import make_dataset
from tests.training.test_trainer import logged, weights
from tests.wan import SMALL

QUICK = {"steps": 2, "batch_size": 4, "validation_samples": 0}
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def quick_statistics(monkeypatch):
    monkeypatch.setattr("handloom.loading.mixture.MEASURED_WINDOWS", 50)


def relabelled(root, out, recipe, *, actions=True):
    file = shutil.copytree(root, out) / "meta/handloom/run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"recipe": recipe}))
    for path in () if actions else out.glob("data/*/*.parquet"):
        info = json.loads((out / "meta/info.json").read_text())
        pq.write_table(
            pq.read_table(path).drop_columns(motion := ["action", "observation.state", "valid.state", "valid.action"]),
            path,
        )
        info["features"] = {name: each for name, each in info["features"].items() if name not in motion}
        (out / "meta/info.json").write_text(json.dumps(info))
    return out


def mixed(path, *roots, weights=(1, 1, 1)):
    path.write_text(
        tomli_w.dumps({"source": [{"path": str(r), "weight": w} for r, w in zip(roots, weights, strict=False)]})
    )
    return path


def test_the_loss_falls(world_run):
    losses = list(logged(world_run).values())
    assert np.mean(losses[-5:]) < 0.6 * np.mean(losses[:5])


def test_the_stages_chain_from_video_alone_to_another_robot(demonstrations, reaches, tmp_path):
    def train(stage, data, init=None):
        return handloom.train(
            "wam", data, tmp_path / stage, preset="tiny", stage=stage, init=init, save_every=1, **QUICK
        ).checkpoint

    general = train("general", demonstrations)
    assert torch.equal(weights(general, "action"), weights(general.with_name("step-0000001.safetensors"), "action"))
    human = train(
        "human", mixed(tmp_path / "m.toml", reaches, relabelled(demonstrations, tmp_path / "umi", "umi")), general
    )
    assert [(each["share"], each["relative"]) for each in Checkpoint.open(human).facts["sources"]] == [
        (pytest.approx(0.5), True)
    ] * 2
    task = train("task", make_dataset(tmp_path / "joints"), human)
    assert Checkpoint.open(task).facts["pretraining_steps"] == 4
    assert 0 < (weights(task, "video") - weights(human, "video")).abs().max() < 0.02
    with pytest.raises(HandloomError, match="has chunk = 8, which cannot change"):
        handloom.train("wam", demonstrations, tmp_path / "other", init=task, chunk=4)


@pytest.mark.parametrize(
    ("flags", "stated", "expected"),
    [
        ({"stage": "human"}, (1, 1, 1), (0.25, 0.25, 0.5)),
        ({"stage": "human"}, (2, 1, 1), (0.5, 0.25, 0.25)),
        ({"stage": "human", "ego_share": 1}, (3, 1, 1), (0.75, 0.25, 0)),
        ({"stage": "human", "ego_share": 0}, (1, 1, 1), (0, 0, 1)),
        ({"stage": "robot"}, (1, 1, 1), (0.2, 0.2, 0.6)),
    ],
)
def test_a_stage_weighs_its_sources_unless_the_mixture_does(demonstrations, tmp_path, flags, stated, expected):
    mix = Mix.open(mixed(tmp_path / "m.toml", *[demonstrations] * 3, weights=stated))
    kinds = zip(mix.sources, ("ego", "hands", "umi"), (30, 30, 10), strict=True)
    mix = replace(mix, sources=[replace(each, recipe=recipe, fps=fps) for each, recipe, fps in kinds])
    found = stages.weighed(mix, stages.settle(Given(None, {}, flags), mix, None, None, torch.device("cpu"))).weights(
        "train"
    )
    assert np.divide(found, sum(found)) == pytest.approx(expected)


def test_prompts_come_from_the_span_at_the_chosen_level_and_end_with_it(demonstrations, tmp_path):
    path = relabelled(demonstrations, tmp_path / "umi", "umi") / "meta/handloom/spans.parquet"
    spans = pq.read_table(path).to_pylist()
    spans[0] |= {"hand": "both", "short": "Grasp", "detailed": "Close on it.", "scene": "A table.", "lighting": "Even."}
    pq.write_table(pa.Table.from_pylist(spans, pq.read_schema(path)), path)

    def sample(row, **prompts):
        window, listing = CanvasWindow(prompts=Prompts(**prompts), size=(64, 32)), Mix.open(tmp_path / "umi").sources[0]
        return window.sample(Source(listing, 10, window.sizes(listing)), row, RNG)

    whole = sample(2, caption="Detailed")
    assert whole["prompt"].startswith(
        "Hand-held grippers at work. Close on it. Scene: A table. Lighting: Even. The picture shows the head"
    )
    assert whole["action_mask"].all(1).sum() == spans[0]["end_frame"] - 2
    said = [sample(2, caption=level, describes=())["prompt"] for level in ("short", "medium", "task")]
    assert said == ["Grasp", spans[0]["caption"], whole["task"]]
    assert (
        sample(spans[1]["start_frame"], caption="short", describes=())["prompt"] == f"Right hand: {spans[1]['caption']}"
    )


def test_augmentation_changes_all_frames_of_a_window_alike(demonstrations):
    window, listing = CanvasWindow(size=(96, 64)), Mix.open(demonstrations).sources[0]
    source = Source(listing, 10, window.sizes(listing))
    plain, changed = (replace(window, augment=each).sample(source, 20, RNG)["video"] for each in (False, True))
    assert np.array_equal(changed[-1], changed[-2]) and not np.array_equal(plain, changed)
    assert np.corrcoef(plain.mean(1).ravel(), changed.mean(1).ravel())[0, 1] > 0.7


def test_wan_trains_from_cached_latents_as_from_pictures_without_its_encoders(
    wan, demonstrations, tmp_path, monkeypatch
):
    monkeypatch.setenv("HANDLOOM_CACHE", str(tmp_path / "cache"))
    data = handloom.convert(demonstrations, tmp_path / "data", episodes="0") and tmp_path / "data"
    settings = SMALL | QUICK | {"backbone": str(wan), "augment": False, "latents_every": 1, "text_dropout": 0.5}
    (tmp_path / "c.toml").write_text(tomli_w.dumps(settings))
    plain = handloom.train("wam", data, tmp_path / "plain", config=tmp_path / "c.toml")
    assert str(wan) not in json.dumps(Checkpoint.open(plain.checkpoint).facts)
    from handloom.training.encoding import prepare

    assert prepare(str(data), tmp_path / "c.toml", {}, True, lambda *_: None).windows == 34
    code = "import sys; sys.modules.update(av=None, diffusers=None); import handloom\n"
    code += "import handloom.loading.mixture; handloom.loading.mixture.MEASURED_WINDOWS = 50\n"
    code += "print(handloom.train('wam', 'data', 'cached', config='c.toml', latents=True).losses)"
    said = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert said.returncode == 0, said.stderr
    assert json.loads(said.stdout) == pytest.approx(plain.losses, rel=1e-3)
    pictures = dict.fromkeys(("head", "left_wrist", "right_wrist"), np.zeros((8, 48, 64, 3), np.uint8))
    rollout, state = handloom.WorldPolicy(tmp_path / "plain").rollout(), np.tile([0, 0, 0, 1.0, 0, 0, 0, 1], 2)
    assert [rollout.act(pictures, state, "Go", follows=True).shape for _ in range(2)] == [(8, 16)] * 2


def test_half_weights_follow_adamw_in_steps_too_small_for_bfloat16():
    torch.manual_seed(0)
    start, slope = torch.ones(4000), torch.randn(4000)
    half, exact = start.bfloat16().requires_grad_(), start.clone().requires_grad_()
    group = {"lr": 1e-4, "weight_decay": 0.1}
    optimisers = (
        HalfAdamW([group | {"params": [half]}], (0.95, 0.999), compiles=False),
        torch.optim.AdamW([exact], betas=(0.95, 0.999), **group),
    )
    for _ in range(600):
        half.grad = (slope.sign() + torch.randn(4000)).bfloat16()
        exact.grad = half.grad.float()
        for each in optimisers:
            each.step()
    moved = [((each.detach().float() - start) * slope.sign()).mean().item() for each in (half, exact)]
    assert moved[0] == pytest.approx(moved[1], rel=0.03) and moved[1] < -0.03


@pytest.mark.parametrize("half_weights", [False, True])
def test_a_run_resumes_to_the_same_weights(demonstrations, tmp_path, half_weights):
    flags = QUICK | {"preset": "tiny", "save_every": 1, "half_weights": half_weights, "muon": not half_weights}
    with pytest.raises(ZeroDivisionError):
        handloom.train("wam", demonstrations, tmp_path / "a", progress=lambda *_: 1 / 0, **flags)
    runs = [handloom.train("wam", demonstrations, tmp_path / name, **flags) for name in "ab"]
    assert (runs[0].first_step, torch.equal(*(weights(each.checkpoint) for each in runs))) == (1, True)


@pytest.mark.peers
@pytest.mark.parametrize("half_weights", [False, True])
def test_two_processes_equal_one_on_a_mixture_with_video_alone(demonstrations, tmp_path, monkeypatch, half_weights):
    monkeypatch.undo()
    data = mixed(
        tmp_path / "m.toml", demonstrations, relabelled(demonstrations, tmp_path / "video", "general", actions=False)
    )
    settings = QUICK | {"preset": "tiny", "steps": 4, "micro_batch": 2, "latents": True}
    settings |= {"half_weights": half_weights, "muon": not half_weights}
    (tmp_path / "c.toml").write_text(tomli_w.dumps(settings))
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "handloom"]
    result = subprocess.run(
        [*launch, "train", "wam", data, "-o", "two", "--config", "c.toml"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "on cpu x 2" in result.stderr and result.returncode == 0, result.stderr
    handloom.train("wam", data, tmp_path / "one", config=tmp_path / "c.toml")
    assert logged(tmp_path / "two") == pytest.approx(logged(tmp_path / "one"), rel=0.03 if half_weights else 1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"stage": "final"}, "general, human, robot, task"),
        ({"canvas": (100, 64)}, "divide by 16"),
        ({"caption": "long"}, "'short', 'medium' or 'detailed'"),
        ({"ego_share": 0.5}, "no source was curated as ego"),
        ({"hand": "xhand"}, "hand is not a setting"),
    ],
)
def test_wrong_settings_are_named(demonstrations, tmp_path, flags, message):
    with pytest.raises(HandloomError, match=message):
        handloom.train("wam", demonstrations, tmp_path / "run", preset="tiny", **flags)
