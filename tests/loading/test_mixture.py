"""Mixtures: their file, their order, their splits, and one dataset made of them."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import handloom
from handloom.errors import HandloomError
from handloom.geometry.poses import arm_poses, from_xyz_wxyz
from handloom.loading.canvas import CanvasWindow
from handloom.loading.mixfile import Mix
from handloom.loading.order import Order, shuffled
from tests.datasets import STATE, TOP, episodes_of, make_dataset
from tests.footage import columns, labelled_clip, meta, numbers, records, video_of

WRIST, FRONT = "observation.images.left_wrist", "observation.images.front"
SMALL = CanvasWindow(chunks=1, steps=6, stride=3, size=(96, 48))


@pytest.fixture(scope="module")
def robots(once):
    """Nine seconds at 30 fps with two cameras, and eighteen at 10 fps with one."""
    return (
        once("fast", lambda path: make_dataset(path, lengths=[90] * 3, cameras=(TOP, WRIST))),
        once("slow", lambda path: make_dataset(path, "v3.0", [60] * 3, seed=1, fps=10, cameras=(FRONT,))),
    )


@pytest.mark.parametrize("count", [1, 2, 3, 17, 64, 1000])
def test_a_shuffle_is_a_permutation(count):
    orders = [[shuffled(number, count, key) for number in range(count)] for key in range(2)]
    assert sorted(orders[0]) == list(range(count))
    assert count < 10 or (orders[0] != orders[1] and abs(np.corrcoef(orders[0], range(count))[0, 1]) < 0.6)


def test_sources_get_their_shares_on_every_rank_and_repeat_nothing_early():
    order = Order([0.1, 0, 0.6, 0.3], [10_000, 5, 10_000, 96], 0)
    drawn = [order[position] for position in range(6400)]
    assert Counter(source for source, _ in drawn) == pytest.approx({0: 640, 2: 3840, 3: 1920}, abs=1)
    assert len({each for each in drawn if each[0] == 2}) == pytest.approx(3840, abs=1)
    assert set(Counter(each for each in drawn if each[0] == 3).values()) <= {19, 20, 21}
    assert len({order[position] for position in range(300)}) == 300
    even = Order([1, 1], [9, 9], 0)
    assert 0.4 < np.mean([even[position][0] for position in range(0, 2000, 2)]) < 0.6
    assert order[10**15] != Order([0.1, 0, 0.6, 0.3], [10_000, 5, 10_000, 96], 1)[10**15]


@pytest.mark.parametrize(
    ("weights", "by", "shares"),
    [
        (["", ""], None, [1 / 3, 2 / 3]),
        ([":3", ":1"], None, [0.75, 0.25]),
        (["", ""], "frames", [0.6, 0.4]),
        ([":2", ""], "Duration", [0.5, 0.5]),
    ],
)
def test_shares_go_by_ratio_duration_or_frames(robots, tmp_path, weights, by, shares):
    handloom.mix([f"{root}{weight}" for root, weight in zip(robots, weights, strict=True)], tmp_path / "m.toml", by=by)
    mixture = handloom.Mixture(tmp_path / "m.toml", SMALL)
    assert np.bincount([mixture[n]["source"] for n in range(192)]) / 192 == pytest.approx(shares, abs=0.006)


@pytest.mark.filterwarnings("ignore:.*(worker|fork)")
def test_ranks_and_workers_split_the_stream_and_it_resumes_at_the_exact_sample(robots, tmp_path):
    handloom.mix(robots, tmp_path / "m.toml")
    mixture = handloom.Mixture(tmp_path / "m.toml", SMALL)

    def seen(start, stop, rank=0, world_size=1, workers=0):
        loader = DataLoader(
            mixture, 4, sampler=mixture.sampler(start, stop, rank=rank, world_size=world_size), num_workers=workers
        )
        names = ("source", "episode_index", "frame_index")
        return [tuple(row) for batch in loader for row in torch.stack([batch[name] for name in names], 1).tolist()]

    whole = seen(0, 48)
    assert len(set(whole)) == 48
    assert [seen(0, 49, rank, 2, workers=2) for rank in range(2)] == [whole[::2], whole[1::2]]
    assert seen(21, 48, 1, 3) == whole[22::3]


def test_each_source_has_its_own_statistics_and_what_it_lacks_is_masked(robots, hands, tmp_path):
    video = labelled_clip(tmp_path / "in/a.mp4")
    limits = dict.fromkeys(("flaw_s", "still_s", "cut_ratio"), "inf")
    plain = handloom.curate(video, tmp_path / "plain", recipe="general", review="none", limits=limits, workers=0).out
    handloom.mix([f"{root}:1" for root in (*robots, hands, plain)], tmp_path / "m.toml", fps=30)
    mixture = handloom.Mixture(tmp_path / "m.toml", SMALL)
    batch = next(iter(DataLoader(mixture, 640)))
    assert (batch["video"].shape, batch["action"].shape) == ((640, 3, 3, 48, 96), (640, 6, 16))
    assert not batch["action"][~batch["action_mask"]].any()
    for source, (width, views) in enumerate([(5, [1, 1, 0]), (5, [1, 0, 0]), (16, [1, 0, 0]), (0, [1, 0, 0])]):
        own = {name: batch[name][batch["source"] == source] for name in ("action", "action_mask", "view_mask")}
        assert own["action_mask"].any(1).any(0).tolist() == [True] * width + [False] * (16 - width)
        assert (own["view_mask"] == torch.tensor(views)).all()
        assert not width or (own["action"][own["action_mask"]].abs() > 1.001).float().mean() < 0.04


def test_no_clip_of_a_held_out_video_is_trained_on_in_any_source(tmp_path):
    videos = [labelled_clip(tmp_path / f"{n}.mp4", first_number=200 * n) for n in range(5)]
    flags = {"objects": "none", "motion": tmp_path, "workers": 0}
    split = handloom.curate(videos, tmp_path / "split", split_spans=True, **flags).out
    whole = handloom.curate(videos[::-1], tmp_path / "whole", **flags).out
    handloom.mix([split, whole], tmp_path / "m.toml", validation=0.3)

    def videos_in(name):
        mixture, sources = (
            handloom.Mixture(tmp_path / "m.toml", SMALL, split=name),
            [*map(records, (split, whole), ["sources"] * 2)],
        )
        return {
            sources[item["source"]][item["episode_index"]]["source"] for item in map(mixture.__getitem__, range(200))
        }

    train, validation = videos_in("train"), videos_in("validation")
    assert train and validation and not train & validation
    assert len(train | validation) == 5 < len(records(split, "sources"))


def test_the_file_moves_with_its_data_and_edits_are_kept(robots, tmp_path):
    root = shutil.copytree(robots[0], tmp_path / "old/data/a:1")
    handloom.mix(f"{root}:2", path := tmp_path / "old/m.toml")
    path.write_text(path.read_text().replace("weight = 2.0", 'weight = 2\nepisodes = "0,2"'))
    with pytest.raises(HandloomError, match="may hold your edits"):
        handloom.mix(root, path)
    (source,) = handloom.mix(path.parent.rename(tmp_path / "new") / "m.toml").sources
    assert (source.episodes.tolist(), source.views) == ([0, 2], {"head": TOP, "left_wrist": WRIST})


@pytest.mark.parametrize(
    ("top", "own", "message"),
    [
        ("", "wieght = 2", "Did you mean weight"),
        ("", "weight = -1", "greater than or equal to 0"),
        ("", "weight = 0", "All weights are 0"),
        ("", 'episodes = "7"', "no episode 7"),
        ("", 'cameras = { head = "side" }', "no 'side'"),
        ("", 'cameras = { foot = "top" }', "'head', 'left_wrist' or 'right_wrist'"),
        ('weights_by = "size"', "", "'ratio', 'duration' or 'frames'"),
        ("format_version = 2", "", "newer than this handloom"),
    ],
)
def test_a_mistake_in_the_file_is_named(robots, tmp_path, top, own, message):
    (tmp_path / "m.toml").write_text(f'{top}\n[[source]]\npath = "{robots[0]}"\n{own}')
    with pytest.raises(HandloomError, match=message):
        Mix.open(tmp_path / "m.toml")


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_mixture_becomes_one_dataset(robots, tmp_path, version):
    handloom.mix(robots, tmp_path / "m.toml")
    out = handloom.convert(tmp_path / "m.toml", tmp_path / "one", format=version).out
    info, episodes = meta(out, "info.json"), episodes_of(out)
    assert (info["fps"], [len(each["action"]) for each in episodes]) == (10, [30] * 3 + [60] * 3)
    assert handloom.check(out).status == 0
    assert episodes[1]["action"][:-1] == episodes[1]["observation.state"][1:]
    assert episodes[3]["observation.images.head"] == episodes_of(robots[1])[0][FRONT]
    assert version == "v3.0" or numbers(video_of(out, 1)) == list(range(90, 180, 3))


def test_hands_keep_their_meaning_at_another_rate_and_size(hands, tmp_path):
    out = handloom.convert(hands, tmp_path / "out", fps=20, size="96x96").out
    new, old = columns(out), columns(hands)
    cameras = from_xyz_wxyz(new["camera.pose"])[:, None]
    reached, following = (cameras @ arm_poses(new[name]) for name in ("action", "observation.state"))
    assert reached[:-1] == pytest.approx(following[1:], abs=1e-5)
    assert new["camera.intrinsics"][0] == pytest.approx(old["camera.intrinsics"][0] / 2 + [0, 0, 0, 24])
    assert [records(out, "sources")[0][key] for key in ("letterbox", "length")] == [[0, 24, 96, 48], 180]
    for before, after in zip(records(hands, "spans"), records(out, "spans"), strict=True):
        assert after["end_frame"] == pytest.approx(before["end_frame"] * 2 / 3, abs=1)
    assert handloom.check(out).status == 0


def test_actions_that_are_steps_are_not_resampled(tmp_path):
    root = make_dataset(tmp_path / "data", edit=lambda n, own, _: own.update(action=own["action"] - own[STATE]))
    handloom.mix(root, path := tmp_path / "m.toml", fps=15)
    for attempt in (lambda: handloom.convert(path, tmp_path / "out"), lambda: handloom.Mixture(path)):
        with pytest.raises(HandloomError, match="not targets of its state"):
            attempt()
    assert len(handloom.Mixture(root, SMALL))


def test_sources_of_two_layouts_do_not_become_one_dataset(robots, hands, tmp_path):
    handloom.mix([robots[0], hands], tmp_path / "m.toml")
    with pytest.raises(HandloomError, match="cannot be merged"):
        handloom.convert(tmp_path / "m.toml", tmp_path / "one")
