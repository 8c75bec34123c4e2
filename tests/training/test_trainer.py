import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import handloom
from handloom.errors import HandloomError
from handloom.loading.hands import HandWindow
from handloom.loading.mixture import Mixture
from handloom.models.checkpoint import Checkpoint, checkpoints_in
from handloom.training import run as runs

USUAL = {"preset": "tiny", "steps": 6, "batch_size": 8, "frozen_steps": 2, "warmup_steps": 2, "save_every": 3}


@pytest.fixture
def train(reaches, tmp_path):
    return lambda out="run", **flags: handloom.train("vla", reaches, tmp_path / out, **USUAL | flags)


@pytest.fixture(scope="module")
def unbroken(once, reaches):
    return once("six-steps", lambda out: handloom.train("vla", reaches, out, **USUAL))


def weights(path, prefix=""):
    tensors = load_file(path if path.is_file() else checkpoints_in(path)[-1])
    return torch.cat([each.flatten().float() for name, each in sorted(tensors.items()) if name.startswith(prefix)])


def logged(run, name="loss/train"):
    return {event.step: event.value for event in EventAccumulator(str(run / "logs")).Reload().Scalars(name)}


def test_the_loss_falls_and_is_logged(hand_run):
    losses = list(logged(hand_run).values())
    assert np.mean(losses[-10:]) < 0.75 * np.mean(losses[:10])
    assert list(logged(hand_run, "loss/validation")) == [60]
    assert checkpoints_in(hand_run)[0].stat().st_mode == (hand_run / runs.MARK).stat().st_mode


def test_a_run_that_is_stopped_even_while_saving_resumes_to_the_same_weights(train, unbroken, tmp_path, monkeypatch):
    save = runs.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            runs, "save", lambda path, *rest: 1 / 0 if path.name.startswith("step-0000006") else save(path, *rest)
        )
        train()
    resumed = train(workers=1)
    assert (resumed.first_step, torch.equal(weights(resumed.checkpoint), weights(unbroken))) == (3, True)
    assert logged(tmp_path / "run") == logged(unbroken)
    assert (train().losses, train(steps=7, keep=1).first_step) == ([], 6)
    assert len(list((tmp_path / "run").glob("*.safetensors"))) == 2


def test_two_processes_with_accumulation_equal_one_also_across_a_resume(train, reaches, unbroken, tmp_path):
    (tmp_path / "run").mkdir()
    with pytest.raises(ZeroDivisionError):
        train(progress=lambda step, done, total: 1 / (done - 3))
    (tmp_path / "c.toml").write_text(
        "\n".join(f"{key} = {value!r}" for key, value in (USUAL | {"micro_batch": 2}).items())
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "handloom"]
    arguments = ["train", "vla", reaches, "-o", "run", "--config", "c.toml"]
    result = subprocess.run([*launch, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "on cpu x 2" in result.stderr and result.returncode == 0, result.stderr
    assert logged(tmp_path / "run") == pytest.approx(logged(unbroken), rel=1e-4)
    moved = weights(unbroken) - weights(checkpoints_in(unbroken)[0])
    assert (weights(tmp_path / "run") - weights(unbroken)).norm() < 1e-2 * moved.norm()
    assert train(steps=7).first_step == 6


def test_the_backbone_waits_and_then_has_a_rate_of_its_own(train, tmp_path):
    train(save_every=1, steps=4, keep=4, bf16=True)
    for part, moves in (("backbone.language", [False, True, True]), ("expert", [True] * 3)):
        seen = [weights(path, part) for path in checkpoints_in(tmp_path / "run")]
        assert [not torch.equal(*seen[n : n + 2]) for n in range(3)] == moves
    still = train("still", backbone_rate=0).checkpoint
    assert torch.equal(
        weights(still, "backbone.language"), weights(checkpoints_in(tmp_path / "run")[0], "backbone.language")
    )


def test_a_loss_that_is_not_finite_names_its_samples_and_spoils_no_checkpoint(train, tmp_path, monkeypatch):
    read, bad = Mixture.__getitem__, {}

    def spoilt(self, position):
        item = read(self, position)
        if position == 35:
            bad.update(item)
            item["action"] += torch.inf
        return item

    monkeypatch.setattr(Mixture, "__getitem__", spoilt)
    with pytest.raises(HandloomError, match="Step 5: the loss is not finite") as raised:
        train()
    assert f"for reaches episode {bad['episode_index']} frame {bad['frame_index']}. " in str(raised.value)
    assert weights(tmp_path / "run").isfinite().all()


def test_samples_can_be_sent_to_spawned_workers(reaches):
    mixture = Mixture(reaches, HandWindow(augment=True))
    assert torch.equal(mixture[5]["image"], pickle.loads(pickle.dumps(mixture))[5]["image"])


def test_the_papers_ablations_are_settings(train):
    facts = Checkpoint.open(train(steps=1, causal=False, augment=False, data_share=0.4).checkpoint, "vla").facts
    assert (facts["model"]["causal"], 36 < facts["data"]["sources"][0][2] < 54) == (False, True)
    assert not np.any(facts["sources"][0]["statistics"]["action"]["std"][:51])  # no flip made a left hand


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"rate": 0.5}, "was trained with rate = 0.002"),
        ({"data_share": 0.5}, "was trained with data_share"),
        ({"step": 5}, "Did you mean steps"),
        ({"preset": "huge"}, "paper, small, tiny"),
        ({"device": "cuda:99"}, "this machine lacks"),
        ({"init": "nowhere"}, "holds no checkpoint"),
    ],
)
def test_what_would_not_be_the_same_run_is_refused(train, unbroken, tmp_path, flags, message):
    shutil.copytree(unbroken, tmp_path / "run")
    with pytest.raises(HandloomError, match=message):
        train(**flags)


def test_an_edited_mixture_is_another_run(reaches, unbroken, tmp_path):
    (tmp_path / "m.toml").write_text(f'seed = 1\n[[source]]\npath = "{reaches}"')
    with pytest.raises(HandloomError, match="was trained with order = 0"):
        handloom.train("vla", tmp_path / "m.toml", shutil.copytree(unbroken, tmp_path / "run"), **USUAL)


def test_a_folder_that_is_no_run_is_left_alone(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/thesis.txt").touch()
    with pytest.raises(HandloomError, match="is no run of handloom"):
        train()


@pytest.mark.peers
def test_the_small_preset_takes_steps_with_real_weights(train):
    trained = train(preset="small", steps=2, batch_size=2, frozen_steps=0, validation_samples=0)
    assert trained.losses[0] == pytest.approx(1, abs=0.2)
    assert handloom.HandPolicy(trained.checkpoint).model.text("<image>").tolist().count(49190) == 0
