"""`handloom.Dataset` against LeRobotDataset, item by item."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import handloom
from tests.datasets import make_dataset
from tests.peers.test_lerobot import RELEASES, official
from tests.pipeline.test_convert import REAL

pytestmark = [pytest.mark.peers, pytest.mark.parametrize("version", RELEASES)]


def assert_equal_items(version, roots, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "theirs"))
    monkeypatch.setenv("HANDLOOM_CACHE", str(tmp_path / "ours"))
    jobs = []
    for root in roots:
        plain = handloom.Dataset(root)
        names = ["frame_index", *plain.camera_keys[:2], *{"action"} & plain.features.keys()]
        windows = {
            name: [step / plain.fps for step in (-2, 0, 7)[number % 2 * 2 :]] for number, name in enumerate(names)
        }
        numbers = np.linspace(0, len(plain) - 1, 4).astype(int).tolist()
        jobs += [(str(root), None, numbers[1:2]), (str(root), windows, numbers)]
    official(version, "python", Path(__file__).with_name("items_with_lerobot.py"), json.dumps(jobs), tmp_path / "items")
    for (root, windows, numbers), items in zip(jobs, torch.load(tmp_path / "items"), strict=True):
        dataset = handloom.Dataset(root, delta_timestamps=windows)
        for ours, theirs in zip((dataset[number] for number in numbers), items, strict=True):
            assert ours.keys() == theirs.keys()
            for name, value in theirs.items():
                if torch.is_tensor(value):
                    atol = 1.5 / 255 * (name in dataset.camera_keys)
                    torch.testing.assert_close(ours[name], value, rtol=0, atol=atol, msg=f"{root} {name} {{}}".format)
                else:
                    assert ours[name] == value, name


def test_made_datasets(version, tmp_path, monkeypatch):
    root = make_dataset(tmp_path / "data", version, stills=["observation.images.still"])
    assert_equal_items(version, [root], tmp_path, monkeypatch)


def test_real_datasets(version, data, tmp_path, monkeypatch):
    roots = [
        handloom.convert(data / "lerobot" / name, tmp_path / name, format=version, drop_camera=absent).out
        for name, absent in REAL.items()
    ]
    assert_equal_items(version, roots, tmp_path, monkeypatch)
