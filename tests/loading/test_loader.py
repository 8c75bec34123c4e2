"""`handloom.Dataset`. Frames show their own numbers, which count on through the episodes."""

import gc
import pickle
import shutil

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import handloom
from handloom.errors import HandloomError
from handloom.loading import decoders, index
from tests.datasets import TOP, edit_rows, make_dataset, video_file
from tests.footage import number_of, numbers

LENGTHS, STILL = (70, 45, 90, 64), "observation.images.still"
STEPS = np.array([3, -8, 0, 0, 40])
WINDOWS = {name: (STEPS / 30).tolist() for name in (TOP, STILL, "index")}


@pytest.fixture(params=["v2.1", "v3.0"])
def root(once, request):
    return once(f"loaded-{request.param}", lambda path: make_dataset(path, request.param, LENGTHS, stills=[STILL]))


def shown(window):
    return [number_of(255 * each.permute(1, 2, 0).numpy()) for each in window]


@pytest.mark.parametrize("episodes", [None, [3, 1]])
def test_windows_show_their_rows_and_are_padded_only_at_an_episodes_edges(root, episodes):
    dataset, edges = handloom.Dataset(root, delta_timestamps=WINDOWS, episodes=episodes), np.cumsum([0, *LENGTHS])
    rows = [(n, row) for n in sorted(episodes or range(4)) for row in range(edges[n], edges[n + 1])]
    assert len(dataset) == len(rows)
    for number in np.random.default_rng(0).permutation(len(rows)):
        item, (episode, row) = dataset[number], rows[number]
        wanted = (row + STEPS).clip(edges[episode], edges[episode + 1] - 1)
        assert shown(item[TOP]) == shown(item[STILL]) == item["index"].tolist() == wanted.tolist()
        assert item[f"{TOP}_is_pad"].tolist() == (wanted != row + STEPS).tolist()
        assert item["task"] == f"Task 0.{episode % 2}"
    with pytest.raises(IndexError):
        dataset[len(rows)]


@pytest.fixture
def garbage(root):
    """Filter graphs that a worker will come to free."""
    gc.disable()
    numbers(next(root.rglob("*.mp4")))
    yield
    gc.enable()


@pytest.mark.filterwarnings("ignore:.*(worker|fork)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_batches_after_the_parent_has_read(root, garbage, start):
    dataset = handloom.Dataset(root, return_uint8=True, size=(48, 24))
    order = np.random.default_rng(0).permutation(len(dataset))[:64].tolist()
    alone = list(DataLoader(dataset, 8, sampler=order))
    shared = DataLoader(
        dataset, 8, sampler=order, num_workers=2, multiprocessing_context=start, timeout=120, worker_init_fn=gc.collect
    )
    assert all(torch.equal(a[name], b[name]) for a, b in zip(alone, shared, strict=True) for name in (TOP, "action"))
    assert (alone[0][TOP].shape, alone[0][STILL].dtype) == ((8, 3, 24, 48), torch.uint8)
    assert len(pickle.dumps(dataset)) < 5000


def test_floats_and_bytes_hold_the_same_picture(root):
    floats, whole = (handloom.Dataset(root, size=(960, 480), return_uint8=each)[77][TOP] for each in (False, True))
    assert (shown([floats]), torch.equal(floats, whole / 255)) == ([77], True)


def test_a_piece_of_an_item_keeps_its_pixels_while_others_are_read(root):
    dataset = handloom.Dataset(root)
    kept = [dataset[number][TOP][:, 2:].numpy()[:, 2:] for number in range(20)]
    assert shown(map(torch.from_numpy, kept)) == list(range(20))


def test_open_files_level_off(tmp_path, monkeypatch):
    monkeypatch.setattr(decoders, "MAX_OPEN", 4)
    dataset = handloom.Dataset(make_dataset(tmp_path / "many", lengths=[3] * 20))
    for number in np.random.default_rng(0).integers(60, size=180).tolist():
        assert shown([dataset[number][TOP]]) == [number]
    assert sum(file.path.endswith(".mp4") for file in psutil.Process().open_files()) == 4


def test_an_index_that_is_stale_or_half_built_is_never_read(tmp_path, monkeypatch):
    root = make_dataset(tmp_path / "data", lengths=[20, 20])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(index, "write_json", lambda *_: 1 / 0)
        handloom.Dataset(root)
    assert shown([handloom.Dataset(root)[5][TOP]]) == [5]
    edit_rows(root, 0, "action", lambda values: 0 * values + 7)
    video_file(root, 1).rename(video_file(root, 0))
    shutil.copy(video_file(root, 0), video_file(root, 1))
    item = handloom.Dataset(root)[5]
    assert (item["action"].tolist(), shown([item[TOP]])) == ([7] * 5, [25])
    assert len(list((tmp_path / "cache").rglob(index.CONTENTS))) == 1


def test_a_broken_episode_is_named_and_can_be_left_out(tmp_path):
    root = make_dataset(tmp_path / "data", lengths=[20, 20, 20])
    video_file(root, 1).unlink()
    with pytest.raises(HandloomError, match=r"episode 1: is missing\. Leave 1 out"):
        handloom.Dataset(root)
    assert shown([handloom.Dataset(root, episodes=[0, 2])[20][TOP]]) == [40]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": [1, 9]}, "no episode 9. Choose from 0-3"),
        ({"delta_timestamps": {"actions": [0]}}, "no 'actions'"),
        ({"delta_timestamps": {"action": [0.05]}}, "multiples of 1/30 s"),
        ({"size": 224}, "a width and a height"),
    ],
)
def test_a_bad_request_says_why(root, options, message):
    with pytest.raises(HandloomError, match=message):
        handloom.Dataset(root, **options)
