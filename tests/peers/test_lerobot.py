"""The official loaders, each from its own environment."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import handloom
from handloom.lerobot import formats
from handloom.lerobot.read import Reader
from tests.footage import encode, labelled_clip, meta, number_of, records, walk

pytestmark = pytest.mark.peers
RELEASES = {"v2.1": "0.3.3", "v3.0": "0.6.1"}


def official(version, program, *arguments):
    command = [Path(__file__).parents[2] / f".peers/lerobot-{RELEASES[version]}/bin" / program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0, result.stderr[-3000:]
    return result


def load(root, version, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    reader = Reader(root)
    lengths = [entry.length for entry in reader.entries]
    script = Path(__file__).with_name("load_with_lerobot.py")
    loaded = json.loads(official(version, "python", script, root, json.dumps(lengths)).stdout.splitlines()[-1])
    assert loaded["rows"] == sum(lengths)
    for index, (first, last) in enumerate(zip(loaded["items"][::2], loaded["items"][1::2], strict=True)):
        episode = reader.episode(reader.entries[index])
        actions = episode.numbers("action")
        assert np.array_equal(first["action"], actions[np.minimum(np.arange(16), len(actions) - 1)])
        assert (last["padded"], last["task"]) == (15, reader.tasks[episode.numbers("task_index")[-1, 0]])
    return loaded


@pytest.mark.parametrize("version", RELEASES)
def test_pictures_match_rows(tmp_path, monkeypatch, version):
    monkeypatch.setattr(formats, "DATA_FILE_MB", 0.05)  # so that files roll over
    monkeypatch.setattr(formats, "MAX_VIDEO_FILE_S", 3)
    clips = [labelled_clip(tmp_path / f"{index}.mp4", end_s=9.0, first_number=1000 * index) for index in range(2)]
    root = handloom.curate(
        clips, tmp_path / "out", objects="none", motion=tmp_path, format=version, split_spans=True
    ).out
    loaded = load(root, version, tmp_path, monkeypatch)
    expected = [
        1000 * int(row["source"][0]) + round(30 * row["start_s"]) + offset
        for row in records(root, "sources")
        for offset in (0, row["length"] - 1)
    ]
    assert [number_of(np.tile(np.array(item["line"])[:, None], (1, 1, 3))) for item in loaded["items"]] == expected
    assert loaded["mean"] == pytest.approx(meta(root, "stats.json")["action"]["mean"], abs=1e-4)


@pytest.mark.parametrize("pattern", ["ego", "egodex/*.mp4"])
def test_real_footage_loads(data, tmp_path, monkeypatch, pattern):
    summary = handloom.curate(sorted(data.glob(pattern)), tmp_path / "out", objects="none")
    assert sum(row["length"] for row in summary.episodes) / summary.fps > 0.7 * summary.input_s
    load(summary.out, "v2.1", tmp_path, monkeypatch)


def test_lerobot_finds_the_subtask_of_each_row(tmp_path, monkeypatch, vlm):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    clip = encode(tmp_path / "a.mp4", walk(0, 120))
    root = handloom.curate(clip, tmp_path / "out", recipe="ego", review="none", vlm=vlm.url, format="v3.0").out
    result = official("v3.0", "python", Path(__file__).with_name("subtasks_with_lerobot.py"), root)
    texts = ["They reach for the cup."] * 60 + ["They lift the cup."] * 60
    assert json.loads(result.stdout.splitlines()[-1]) == [[text, text] for text in texts]


@pytest.mark.parametrize("version", RELEASES)
def test_the_official_trainer_takes_ten_steps(tmp_path, monkeypatch, version):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    clip = labelled_clip(tmp_path / "a.mp4")
    root = handloom.curate(
        clip, tmp_path / "out", objects="none", motion=tmp_path, format=version, language_columns=True
    ).out
    flags = f"""--dataset.repo_id=local/hands --dataset.root={root} --dataset.video_backend=pyav --policy.type=act
        --policy.device=cpu --policy.push_to_hub=false --policy.pretrained_backbone_weights=null --steps=10
        --batch_size=2 --num_workers=0 --log_freq=10 --save_checkpoint=false --output_dir={tmp_path / "run"}"""
    result = official(version, "lerobot-train", *flags.split())
    assert np.isfinite(float((result.stdout + result.stderr).split("loss:")[1].split()[0]))
