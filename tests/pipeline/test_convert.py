import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import handloom
from handloom.errors import HandloomError
from handloom.lerobot import formats
from handloom.lerobot.language import language_column
from handloom.lerobot.tables import text_table
from tests.datasets import (
    EEF,
    JOINTS,
    STATE,
    TOP,
    data_file,
    edit_feature,
    edit_info,
    edit_json,
    edit_table,
    edit_tables,
    episodes_of,
    frames,
    make_dataset,
    shown,
    video_file,
    with_column,
)
from tests.defects import EPISODES, lose_footer, put
from tests.footage import contents, encode, labelled_clip, meta, pictures, records

REAL = {
    "gr1_picknplace_v20": ["egoview"],
    "so101_bimanual_cloth_v21": [],
    "franka_sim_v21": [],
    "droid_v30": [],
    "agibot_gong_v30": ["top_head", "hand_left", "hand_right"],
    "rebot_b601_v30": [],
}


@pytest.fixture
def convert(tmp_path):
    def run(inputs, **flags):
        result = handloom.convert(inputs, tmp_path / f"out{len(list(tmp_path.glob('out*')))}", **flags)
        assert handloom.check(result.out).reports[0].breaks == []
        return result

    return run


def without_numbers(episodes):
    return [{key: each[key] for key in each.keys() - {"index", "episode_index", "task_index"}} for each in episodes]


@pytest.mark.parametrize(
    "coding", [{}, {"codec": "libx265"}, {"codec": "mpeg4"}, {"codec": "libsvtav1", "options": {"preset": "12"}}]
)
def test_there_and_back_keeps_every_value_and_picture(tmp_path, convert, coding):
    root = make_dataset(tmp_path / "a", stills=["observation.images.side"], **coding)
    there = convert(root, format="v3.0").out
    back = convert(there, format="v2.1").out
    assert episodes_of(root) == episodes_of(there) == episodes_of(back)
    for name in ("episodes.jsonl", "tasks.jsonl", "episodes_stats.jsonl", "stats.json", "modality.json"):
        assert meta(back, name) == meta(root, name)


def test_what_we_do_not_know_passes_through(tmp_path, convert):
    root = make_dataset(tmp_path / "a", cameras=())
    extras = [{"seed": n, "scene": {"a": [n, "b"], "c": {}}, "score": [1, 2.5][n % 2], "none": None} for n in range(4)]
    extras[2]["only_here"] = True
    edit_json(
        root / "meta/episodes.jsonl",
        lambda lines: [line.update(each) for line, each in zip(lines, extras, strict=True)],
    )
    edit_info(root, lab={"room": 3}, splits={"train": "0:3", "val": "3:4"})
    columns = {
        "depth": ({"dtype": "uint16", "shape": [2, 3], "unit": "mm"}, pa.list_(pa.list_(pa.uint16())), [[1, 2, 3]] * 2),
        "note": ({"dtype": "string", "shape": [1]}, pa.string(), "=1+1 ü"),
        "image_count": ({"dtype": "int64", "shape": [1]}, pa.int64(), 2**60 + 1),
        "blob": ({"dtype": "binary", "shape": [1]}, pa.binary(), b"\x00\xff"),
    }
    for name, (feature, kind, value) in columns.items():
        edit_feature(root, name, names=None, **feature)
        edit_tables(root, lambda table: with_column(table, name, pa.array([value] * len(table), kind)))  # noqa: B023
    (root / "README.md").write_text("Mine")
    back = convert(convert(root, format="v3").out, format="2.1").out
    assert meta(back, "episodes.jsonl") == meta(root, "episodes.jsonl")
    row, info = pq.read_table(data_file(back)).to_pylist()[0], meta(back, "info.json")
    assert {name: row[name] for name in columns} == {name: each[2] for name, each in columns.items()} | {"blob": "AP8="}
    assert base64.b64decode(row["blob"]) == b"\x00\xff"
    assert (info["lab"], info["splits"]["val"], info["features"]["depth"]["unit"]) == ({"room": 3}, "3:4", "mm")
    assert (back / "README.md").read_text() == "Mine"
    assert (
        pq.read_table(data_file(handloom.convert(root, tmp_path / "b", keep_binary=True).out))["blob"][0].as_py()
        == b"\x00\xff"
    )


def test_language_columns_survive_v21(tmp_path, convert):
    root, said = make_dataset(tmp_path / "a", "v3.0", cameras=()), [{"role": "user", "content": "Go", "timestamp": 0.5}]
    name = "language_persistent"
    edit_feature(root, name, dtype="language", shape=[1], names=None)
    edit_tables(root, lambda table: table.append_column(name, language_column(name, [said] * len(table))))
    back = convert(convert(root, format="v2.1").out, format="v3.0").out
    assert episodes_of(back) == episodes_of(root)
    assert meta(back, "info.json")["features"][name]["dtype"] == "language"


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_dropping_episodes_keeps_the_others_as_they_were(tmp_path, convert, version):
    root = make_dataset(tmp_path / "a", version)
    edit_info(root, segments={str(n): f"of {n}" for n in range(4)}, splits={"train": "0:3", "val": "3:4"})
    (root / "meta/notes.jsonl").write_text("".join(json.dumps({"episode_index": n, "was": n}) + "\n" for n in range(4)))
    (root / "extra").mkdir()
    for number in range(4):
        (root / f"extra/episode_{number:06d}.txt").write_text(str(number))
    result = convert(root, drop_episodes="0, 2")
    assert without_numbers(episodes_of(result.out)) == without_numbers(episodes_of(root)[1::2])
    info = meta(result.out, "info.json")
    assert (info["segments"], info["splits"]) == ({"0": "of 1", "1": "of 3"}, {"train": "0:1", "val": "1:2"})
    assert info["total_tasks"] == 1
    assert meta(result.out, "notes.jsonl") == [{"episode_index": 0, "was": 1}, {"episode_index": 1, "was": 3}]
    assert [path.read_text() for path in sorted(result.out.glob("extra/*"))] == ["1", "3"]
    assert "episodes 1,3 are now 0-1" in result.changes
    assert episodes_of(convert(root, episodes="[1 3]").out) == episodes_of(result.out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"episodes": "2-9"}, "no episode 9. There are 0-3"),
        ({"drop_episodes": "1:3"}, "Write them as in 0-4,7"),
        ({"drop_episodes": "0-3"}, "No episode is left"),
        ({"episodes": ""}, "names no episode"),
        ({"drop_camera": "wrist"}, f"There are: {TOP}"),
        ({"drop_column": "nothing"}, "there is no 'nothing'"),
        ({"drop_column": "index"}, "every dataset needs index"),
        ({"rename_camera": "top=../../up"}, "cannot name a camera"),
        ({"rename_task": "Tsk 0.0=Go"}, "The nearest: 'Task 0.0'"),
        ({"format": "v4"}, "v2.1, v3.0 or vitra"),
        ({"format": "vitra"}, "has no hands"),
    ],
)
def test_a_bad_request_gets_a_message_and_leaves_nothing(once, tmp_path, flags, message):
    with pytest.raises(HandloomError, match=message):
        handloom.convert(once("plain", make_dataset), tmp_path / "out", **flags)
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_ever_replaced(tmp_path):
    root = make_dataset(tmp_path / "a", cameras=())
    for out, message in ((root, "never changed"), (root / "new", "never changed"), (tmp_path, "exists")):
        with pytest.raises(HandloomError, match=message):
            handloom.convert(root, out)


def test_merging_rolls_files_over_and_can_be_merged_again(tmp_path, convert, monkeypatch):
    monkeypatch.setattr(formats, "DATA_FILE_MB", 0.008)
    monkeypatch.setattr(formats, "VIDEO_FILE_MB", 0.006)
    roots = [
        make_dataset(tmp_path / str(n), v, seed=n, codec=c)
        for n, (v, c) in enumerate([("v3.0", "libx264"), ("v2.1", "mpeg4"), ("v3.0", "libx264")])
    ]
    merged = convert([convert(roots[:2]).out, roots[2]]).out
    assert without_numbers(episodes_of(merged)) == without_numbers(
        [each for root in roots for each in episodes_of(root)]
    )
    listed = pq.read_table(merged / EPISODES).to_pydict()
    files, starts_s = listed[f"videos/{TOP}/file_index"], listed[f"videos/{TOP}/from_timestamp"]
    assert min(max(files), max(listed["data/file_index"])) > 2
    assert [start_s == 0 for start_s in starts_s] == (np.diff(files, prepend=-1) > 0).tolist()


def test_merging_matches_joints_by_name_and_renames_on_request(tmp_path, convert):
    first, order = make_dataset(tmp_path / "a"), [4, 2, 0, 1, 3]
    plain = episodes_of(make_dataset(tmp_path / "plain", seed=1, cameras=()))

    def permute(episode, columns, _):
        columns[STATE] = columns[STATE][:, order]

    other = make_dataset(tmp_path / "b", seed=1, cameras=["observation.images.above"], edit=permute)
    (other / "meta/modality.json").unlink()
    edit_feature(other, STATE, names={"motors": [JOINTS[place].upper() for place in order]})
    with pytest.raises(HandloomError, match="--rename-camera"):
        convert([first, other])
    merged = convert([first, other], rename_camera="above=top", rename_task=["Task 1.0=a = b"], drop_episodes=5).out
    episodes = episodes_of(merged)
    assert [each[STATE] for each in episodes[4:]] == [plain[number][STATE] for number in (0, 2, 3)]
    assert [each["task"][0] for each in episodes[3:]] == ["Task 0.1", "a = b", "a = b", "Task 1.1"]
    assert shown(episodes[4])[0] == 1000


def test_merged_statistics_are_over_all_rows_and_by_source(tmp_path, convert):
    def ramp(low, high):
        return lambda episode, columns, _: np.copyto(columns["action"].T, np.linspace(low, high, len(columns[EEF])))

    roots = [
        make_dataset(tmp_path / name, lengths=(rows,), cameras=(), edit=ramp(*ends))
        for name, rows, ends in (("a", 900, (0, 1)), ("b", 100, (50, 60)))
    ]
    merged = convert(roots).out
    assert meta(merged, "stats.json")["action"]["q99"][0] == pytest.approx(59, abs=0.05)
    assert [each["action"]["max"][0] for each in meta(merged, "stats_by_source.json").values()] == [1, 60]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"fps": 15}, "30 and 15 fps"),
        ({"edit": lambda _, columns, __: columns[STATE].__imul__(57.3)}, "different units"),
        ({"edit": lambda _, columns, __: columns[EEF][:, :3].__imul__(1000)}, "position values"),
        ({"edit": lambda _, columns, __: columns["action"][:, 4].__imul__(0.08)}, "gripper values"),
    ],
)
def test_other_rates_and_units_are_refused(tmp_path, other, message):
    roots = [make_dataset(tmp_path / "a", cameras=()), make_dataset(tmp_path / "b", cameras=(), seed=1, **other)]
    with pytest.raises(HandloomError, match=message):
        handloom.convert(roots, tmp_path / "out")


def test_numbers_that_point_into_tables_follow_a_merge(tmp_path, convert):
    roots = [make_dataset(tmp_path / str(seed), "v3.0", cameras=(), seed=seed) for seed in range(2)]
    for seed, root in enumerate(roots):
        for name in ("subtask_index", "annotation.human.validity"):
            edit_feature(root, name, dtype="int64", shape=[1], names=None)
            edit_tables(root, lambda table: with_column(table, name, np.ones(len(table), int)))  # noqa: B023
        edit_json(root / "meta/modality.json", lambda m: m["annotation"].update({"human.validity": {}}))
        pq.write_table(text_table(["Reach", f"Lift {seed}"], "subtask"), root / "meta/subtasks.parquet")
    merged = convert(roots).out
    tasks, subtasks = (
        pq.read_table(merged / f"meta/{noun}s.parquet")[noun].to_pylist() for noun in ("task", "subtask")
    )
    found = [
        (tasks[each["annotation.human.validity"][0]], subtasks[each["subtask_index"][0]])
        for each in episodes_of(merged)
    ]
    assert found == [("Task 0.1", "Lift 0")] * 4 + [("Task 1.1", "Lift 1")] * 4


def test_a_lost_footer_costs_only_the_episodes_in_that_file(tmp_path, convert, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_EPISODES", 3)
    root = make_dataset(tmp_path / "a", "v3.0", (20, 30, 25, 22, 28))
    whole = episodes_of(root)[:3]
    lose_footer(root / "data/chunk-000/file-001.parquet")
    (found,) = handloom.check(root).reports[0].defects
    assert (found.rule, found.file, found.episodes) == ("lost_data", "data/chunk-000/file-001.parquet", [3, 4])
    repaired = convert(root).out
    assert episodes_of(repaired) == whole
    assert [meta(repaired, "info.json")[f"total_{noun}"] for noun in ("episodes", "frames")] == [3, 75]


@pytest.mark.parametrize("b_frames", ["0", "3"])
def test_the_tail_of_a_discarded_take_shifts_nothing(tmp_path, convert, b_frames):
    root = make_dataset(tmp_path / "a", "v3.0", (25, 30, 22), options={"bf": b_frames})
    edit_tables(root, lambda t: t.filter((t["episode_index"].to_numpy() != 1) | (t["frame_index"].to_numpy() < 20)))
    edit_table(root / EPISODES, lambda table: with_column(table, "length", [25, 20, 22]))
    assert "has 20 rows and 30 video frames" in [each.finding for each in handloom.check(root).reports[0].defects]
    episodes = episodes_of(convert(root).out)
    assert [shown(each) for each in episodes] == [[*range(25)], [*range(25, 45)], [*range(55, 77)]]


def test_frames_are_not_given_to_rows_by_guess(tmp_path):
    root = make_dataset(tmp_path / "a")
    put(root, 1, "timestamp", slice(10, None), lambda values: values + 5 / 30)
    encode(video_file(root, 1), frames(0, 50))
    with pytest.raises(HandloomError, match=r"45 rows and 50 video frames, on different clocks. Use --drop-episodes 1"):
        handloom.convert(root, tmp_path / "out")


def test_episodes_that_start_between_keyframes_are_encoded_again(tmp_path, convert):
    root = make_dataset(tmp_path / "a", "v3.0")
    encode(next(root.glob("videos/*/*/*.mp4")), frames(0, 275), options={"g": "115", "sc_threshold": "0", "bf": "0"})
    assert [each.rule for each in handloom.check(root).reports[0].findings] == ["unused_frames"]
    result = convert(root, format="v2.1")
    assert [number for each in episodes_of(result.out) for number in shown(each)] == [*range(269)]
    assert any(f"encoded {TOP} again in episodes 1,3" in change for change in result.changes)
    assert episodes_of(result.out)[2][TOP] == episodes_of(root)[2][TOP]


def test_rows_without_a_task_need_one(tmp_path, convert):
    root = make_dataset(tmp_path / "a", cameras=())
    (root / "meta/tasks.jsonl").unlink()
    edit_json(root / "meta/episodes.jsonl", lambda lines: lines[1].update(tasks=[]))
    with pytest.raises(HandloomError, match="--task TEXT"):
        convert(root)
    assert [each["task"][0] for each in episodes_of(convert(root, task="Go").out)] == [
        "Task 0.0",
        "Go",
        "Task 0.0",
        "Task 0.1",
    ]


def test_one_file_of_doubles_widens_the_column(tmp_path, convert):
    root = make_dataset(tmp_path / "a", cameras=())
    finer = np.array(episodes_of(root)[1][STATE]) + 1e-12
    edit_table(data_file(root, 1), lambda table: with_column(table, STATE, pa.array(finer.tolist())))
    assert "mixed_types" in {each.rule for each in handloom.check(root).reports[0].defects}
    assert episodes_of(convert(root).out)[1][STATE] == finer.tolist()


def test_pictures_in_columns_are_marked_and_embedded(tmp_path, convert):
    side, root = "observation.images.side", tmp_path / "a"
    make_dataset(root, lengths=(12,), cameras=(), stills=["observation.images.side"])
    stored = episodes_of(root)[0][side]
    (root / "images").mkdir()
    (root / "images/0.png").write_bytes(stored[0]["bytes"])
    rows = [{"bytes": None, "path": "images/0.png"}, *stored[1:]]
    edit_tables(root, lambda table: with_column(table, side, rows).replace_schema_metadata())
    assert [each.rule for each in handloom.check(root).reports[0].defects] == ["image_type"]
    assert [each["bytes"] for each in episodes_of(convert(root).out)[0][side]] == [each["bytes"] for each in stored]


@pytest.mark.parametrize(("keyframes", "copied"), [("2", True), ("250", False)])
def test_idle_ends_are_trimmed_with_pictures_and_labels_in_step(tmp_path, convert, keyframes, copied):
    def rest(episode, columns, _):
        for values in columns.values():
            values[:] = values[np.clip(np.arange(len(values)), 50, 99)]

    root = make_dataset(tmp_path / "a", lengths=(150,), edit=rest, options={"g": keyframes, "sc_threshold": "0"})
    edit_feature(root, "next.done", dtype="bool", shape=[1], names=None)
    edit_tables(root, lambda table: with_column(table, "next.done", np.arange(150) == 149))
    edit_info(root, steps={"0": [{"start_frame": 0, "end_frame": 20}, {"start_frame": 20, "end_frame": 70}]})
    result = convert(root, trim_idle=True)
    (new,), (old,) = episodes_of(result.out), episodes_of(root)
    start, stop = shown(new)[0], shown(new)[-1] + 1
    assert 42 <= start <= 50
    assert 100 <= stop <= 110
    assert (new[STATE], new["timestamp"][0], new["next.done"][-2:]) == (old[STATE][start:stop], 0, [False, True])
    assert (new[TOP] == old[TOP][start:stop]) == copied
    assert meta(result.out, "info.json")["steps"] == {"0": [{"start_frame": 0, "end_frame": 70 - start}]}


def test_our_records_follow_and_curate_can_go_on(tmp_path, convert):
    clips = [labelled_clip(tmp_path / f"{name}.mp4", first_number=200 * n) for n, name in enumerate("abc")]
    flags = {"objects": "none", "motion": tmp_path, "workers": 0}
    shards = [handloom.curate(clip, tmp_path / f"shard{n}", **flags).out for n, clip in enumerate(clips[:2])]
    merged = convert(shards[::-1], format="v3.0").out
    handloom.curate(clips[2], merged, **flags)
    assert [(row["episode_index"], row["source"]) for row in records(merged, "sources")] == [
        (0, "b.mp4"),
        (1, "a.mp4"),
        (2, "c.mp4"),
    ]
    assert {row["episode_index"] for row in records(merged, "spans")} == {0, 1, 2}


@pytest.mark.parametrize(
    "values",
    [
        {"data_path": "../a/data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"},
        {"video_path": "/tmp/{video_key}/{episode_index}.mp4"},
        {"video_path": "videos\\..\\..\\{episode_index}.mp4"},
    ],
)
def test_a_path_in_the_metadata_cannot_lead_outside(tmp_path, values):
    root = make_dataset(tmp_path / "a", lengths=(12,))
    edit_info(root, **values)
    assert "leads outside" in handloom.check(root).reports[0].error
    with pytest.raises(HandloomError, match="leads outside"):
        handloom.convert(root, tmp_path / "out")


def test_nor_can_a_cameras_name_a_template_a_picture_or_a_link(tmp_path):
    side, secret = "observation.images.side", tmp_path / "secret.png"
    root = make_dataset(tmp_path / "a", lengths=(12, 12), stills=[side])
    secret.write_text("secret")
    (root / "meta/key.txt").symlink_to(secret)
    edit_json(root / "meta/info.json", lambda info: info["features"].update({"../../..": info["features"][TOP]}))
    edit_info(root, data_path="data/{episode_index.__class__}/{episode_index:999999999d}")
    edit_table(data_file(root), lambda table: with_column(table, side, [{"bytes": None, "path": "../secret.png"}] * 12))
    found = {each.rule for each in handloom.check(root).reports[0].defects}
    assert {"unsafe_path", "path_template", "wrong_dimension"} <= found
    result = handloom.convert(root, tmp_path / "out", drop_camera="../../..", drop_episodes=0)
    assert not any(b"secret" in content for content in contents(result.out).values())
    assert {path.name for path in tmp_path.iterdir()} == {"a", "a-videos", "secret.png", "out"}


def test_a_kill_at_any_moment_leaves_the_source_and_no_half_dataset(tmp_path):
    root, out = make_dataset(tmp_path / "a", lengths=(12,) * 40), tmp_path / "out"
    before, command = (
        contents(root),
        [Path(sys.executable).with_name("handloom"), "convert", root, "-o", out, "--format", "v3.0"],
    )
    expected = contents(handloom.convert(root, tmp_path / "whole", format="v3.0").out)
    for sign in ("out.work", "out.work/staging/new/data", "out.work/staging/new/meta/stats.json", "out"):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (tmp_path / sign).exists():
                time.sleep(0.001)
            os.kill(process.pid, signal.SIGKILL) if process.poll() is None else None
        assert contents(root) == before
        if not out.exists():
            handloom.convert(root, out, format="v3.0")
        assert contents(out) == expected
        shutil.rmtree(out)
        shutil.rmtree(tmp_path / "out.work", ignore_errors=True)


@pytest.mark.parametrize("name", REAL)
def test_real_datasets_convert_without_loss(data, convert, name):
    source = data / "lerobot" / name
    first = convert(source, format="v2.1", drop_camera=REAL[name]).out
    back = convert(convert(first, format="v3.0").out, format="v2.1").out
    stored, ours = pa.concat_tables(map(pq.read_table, sorted(source.glob("data/*/*")))), pq.read_table(back / "data")
    for column in set(stored.column_names) - {"timestamp"}:
        values = ours[column].to_pylist()
        values = [base64.b64decode(each) for each in values] if stored[column].type == pa.binary() else values
        assert np.array_equal(np.ravel(values), np.ravel(stored[column].to_pylist())), column
    assert ours["source_timestamp" if "source_timestamp" in ours.column_names else "timestamp"].equals(
        stored["timestamp"]
    )
    for path in sorted(source.glob("videos/**/*.mp4"))[-1:]:
        assert np.array_equal(pictures(sorted(back.glob("videos/**/*.mp4"))[-1]), pictures(path))
    stats = meta(back, "stats.json")
    for column in [each for each in stats if each.startswith("action")]:
        values = np.array(ours[column].to_pylist())
        assert ((values < stats[column]["q01"]) | (values > stats[column]["q99"])).mean() < 0.023
