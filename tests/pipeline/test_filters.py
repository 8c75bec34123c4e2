"""What `general` and `ego` cut out, and what they say of it."""

import json

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

import handloom
from bench import flaws
from handloom.pipeline import store
from handloom.pipeline.curate import NothingKept
from handloom.quality.limits import Limits
from tests import logs
from tests.footage import encode, labelled_clip, meta, records, walk


@pytest.fixture
def curate(tmp_path):
    def run(inputs, **flags):
        return handloom.curate(inputs, tmp_path / "out", **{"recipe": "ego", "review": "none", "workers": 0} | flags)

    return run


def darkened(seed, start, stop, rows=150):
    return [rgb // 8 if start <= row < stop else rgb for row, rgb in enumerate(walk(seed, rows))]


@pytest.mark.parametrize("short_side", [240, 480])
def test_planted_flaws_are_found_at_any_size(tmp_path, short_side):
    clips = [encode(tmp_path / f"{seed}.mp4", walk(seed, 150, 480)) for seed in (0, 1)]
    errors_s = flaws.errors_s(clips, tmp_path, short_side)
    assert np.max(list(errors_s.values())) <= flaws.TOLERANCE_S, errors_s


def test_planted_flaws_are_found_in_real_clips(data, tmp_path):
    errors_s = flaws.errors_s([data / f"ego/home_{name}.mp4" for name in ("sweeping", "washing_cup")], tmp_path, 240)
    assert np.max(list(errors_s.values())) <= flaws.TOLERANCE_S, errors_s


@pytest.mark.parametrize("rule", ["animation", "television", "screen", "static"])
def test_real_video_of_the_wrong_kind_is_rejected(data, tmp_path, rule):
    word = {"television": "news", "static": "river"}.get(rule, rule)
    with pytest.raises(NothingKept) as raised:
        handloom.curate(next((data / "general").glob(f"*{word}*")), tmp_path / "out", recipe="general", workers=0)
    assert raised.value.inventory["videos"].rejected_clips == {rule: 1}


def test_a_bad_stretch_costs_only_itself_and_a_new_limit_decodes_nothing(tmp_path, curate, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_S", 1)  # so that the edges fall where blocks of scores meet
    path = encode(tmp_path / "a.mp4", darkened(0, 60, 90))
    summary = curate(path)
    assert [(row["start_s"], row["end_s"]) for row in summary.episodes] == [(0, 2), (3, 5)]
    assert [(each.rule, each.start_s, each.end_s) for each in summary.rejections] == [("dark", 2, 3)]
    monkeypatch.setattr(store.scores, "measure", None)
    assert sum(row["length"] for row in curate(path, limits={"flaw_s": 1.5}).episodes) == 150


def test_black_borders_are_neither_dark_nor_sharp(tmp_path, curate):
    def boxed(rgb):
        return np.pad(rgb, ((0, 0), (100, 100), (0, 0)))

    sharp = encode(tmp_path / "sharp.mp4", map(boxed, walk(0, 60)))
    soft = encode(tmp_path / "soft.mp4", (boxed(cv2.GaussianBlur(rgb, (0, 0), 4)) for rgb in walk(1, 60)))
    summary = curate([sharp, soft])
    assert [(each.source, each.rule) for each in summary.rejections] == [("soft.mp4", "blur")]
    assert summary.episodes[0]["borders"] == pytest.approx(200 / 360, abs=0.07)


def test_a_copy_at_another_size_is_flagged_and_kept(tmp_path, curate):
    encode(tmp_path / "in/a.mp4", walk(0, 90, 240))
    encode(tmp_path / "in/b.mp4", (cv2.resize(rgb, (160, 120), interpolation=3) for rgb in walk(0, 90, 240)))
    encode(tmp_path / "in/c.mp4", walk(1, 90, 240))
    assert [row["near_duplicate_of"] for row in records(curate(tmp_path / "in").out, "sources")] == [
        None,
        "a.mp4",
        None,
    ]


@pytest.mark.parametrize("fps", [None, 7])
def test_the_inventory_sums_to_the_input(tmp_path, curate, fps):
    encode(tmp_path / "in/a.mp4", darkened(0, 20, 50))
    encode(tmp_path / "in/b.mp4", darkened(1, 0, 150))
    (tmp_path / "in/c.mp4").write_bytes((tmp_path / "in/a.mp4").read_bytes())
    (tmp_path / "in/d.mp4").write_text("no video")
    curate(tmp_path / "in", fps=fps)
    encode(tmp_path / "more/e.mp4", walk(2, 60))
    tally = meta(curate(tmp_path / "more", fps=fps).out, "handloom/run.json")["inventory"]["videos"]
    parts = [tally["kept"], *tally["rejected"].values()]
    assert (tally["videos"], tally["clips"], sum(part["clips"] for part in parts)) == (5, 5, 5)
    assert sum(part["hours"] for part in parts) == pytest.approx(tally["hours"]) == pytest.approx(17 / 3600, rel=0.02)
    assert tally["rejected"]["dark"]["hours"] == pytest.approx(6 / 3600, rel=0.04)


def test_a_sample_projects_the_whole_and_leaves_the_dataset_alone(tmp_path, curate):
    for seed in range(6):
        encode(tmp_path / f"in/{seed}.mp4", walk(seed, 45))
    summary = curate(tmp_path / "in", sample=2)
    assert (summary.inputs, summary.projection.inputs, summary.projection.usable_s) == (2, 6, pytest.approx(9))
    assert not (tmp_path / "out").exists()
    assert handloom.check(summary.out).reports[0].breaks == []


def test_a_dataset_of_format_version_1_is_extended_whole(tmp_path):
    def curate(name, number):
        clip = labelled_clip(tmp_path / name, first_number=number)
        (tmp_path / "broken.mp4").write_text(name)
        return handloom.curate([clip, tmp_path / "broken.mp4"], tmp_path / "out", motion=tmp_path, objects="none")

    folder = curate("a.mp4", 0).out / "meta/handloom"
    newer = "file_id corpus input_s clock_offset_s drift_m_s reach_error_m joint_speed_rad_s vitra manifest borders"
    newer += " flaws signature near_duplicate_of masked"
    for path in folder.glob("*.parquet"):
        table = pq.read_table(path)
        pq.write_table(table.drop_columns(set(newer.split()) & set(table.column_names)), path)
    run = meta(tmp_path / "out", "handloom/run.json") | {"format_version": 1}
    (folder / "run.json").write_text(json.dumps({name: value for name, value in run.items() if name != "inventory"}))
    spans = records(tmp_path / "out", "spans")
    assert curate("b.mp4", 500).carried == 1
    assert records(tmp_path / "out", "spans")[: len(spans)] == spans
    assert handloom.check(tmp_path / "out").reports[0].breaks == []


@pytest.mark.parametrize("recipe", ["general", "robot", "umi"])
def test_every_limit_may_be_infinite(tmp_path, curate, recipe):
    path, floors = (
        logs.wandering(0, 60, 30),
        ("still", "black", "dark", "occluded", "blur", "static", "idle", "shortest"),
    )
    arrays = {"observations/qpos": path, "action": path, "observations/images/front": logs.seen_from(path)}
    logs.write_hdf5(tmp_path / "episode_0.hdf5", arrays)
    limits = {name: "inf" for name in vars(Limits()) if name == "still_s" or not name.startswith(floors)}
    summary = curate(tmp_path / "episode_0.hdf5", recipe=recipe, limits=limits)
    assert (summary.rejections, meta(summary.out, "handloom/run.json")["settings"]["limits"]) == ([], limits)
    assert handloom.check(summary.out, limits=limits | {"black_s": "inf"}).reports[0].breaks == []
