"""Plants one defect in a sound dataset. Each function gets the dataset, an episode and a row, and may use them."""

import shutil
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.transform import Rotation

from tests.datasets import (
    EEF,
    STATE,
    TOP,
    data_file,
    edit_feature,
    edit_info,
    edit_json,
    edit_rows,
    edit_table,
    edit_tables,
    frames,
    video_file,
    with_column,
)
from tests.footage import encode

LENGTHS = (70, 75, 90, 64)
EPISODES = "meta/episodes/chunk-000/file-000.parquet"


@dataclass(frozen=True)
class Defect:
    plant: object
    rule: str
    versions: tuple
    at: str  # what the finding must get right: "row", "episode" or nothing
    column: str | None


DEFECTS = {}


def defect(rule, only=None, at="", column=None):
    def register(plant):
        DEFECTS[plant.__name__] = Defect(plant, rule, (only,) if only else ("v2.1", "v3.0"), at, column)

    return register


def own_frames(episode, extra=0):
    return frames(sum(LENGTHS[:episode]), LENGTHS[episode] + extra)


def put(root, episode, name, place, value):
    def change(values):
        values[place] = value(values[place]) if callable(value) else value
        return values

    edit_rows(root, episode, name, change)


@defect("meta_syntax", "v2.1")
def blank_line(root, episode, row):
    path = root / "meta/episodes.jsonl"
    path.write_text(path.read_text().replace("\n", "\n\n", 1))


@defect("meta_syntax")
def byte_order_mark(root, episode, row):
    path = root / "meta/info.json"
    path.write_text(path.read_text(), "utf-8-sig")


@defect("info_field", "v2.1")
def no_chunk_size(root, episode, row):
    edit_json(root / "meta/info.json", lambda info: info.pop("chunks_size"))


@defect("fps")
def wrong_rate(root, episode, row):
    edit_info(root, fps=20)


@defect("totals")
def too_many_episodes(root, episode, row):
    edit_info(root, total_episodes=9)


@defect("splits")
def splits_of_another_dataset(root, episode, row):
    edit_info(root, splits={"train": "0:100"})


@defect("path_template", "v2.1")
def other_placeholder(root, episode, row):
    edit_info(root, data_path="data/chunk-{chunk_index:03d}/episode_{episode_index:06d}.parquet")


@defect("episode_list")
def no_list_of_episodes(root, episode, row):
    shutil.rmtree(root / "meta/episodes", ignore_errors=True)
    (root / "meta/episodes.jsonl").unlink(missing_ok=True)


@defect("episode_numbers", "v3.0")
def list_out_of_order(root, episode, row):
    edit_table(root / EPISODES, lambda table: table.take([1, 0, 2, 3]))


@defect("episode_places", "v3.0", "episode")
def shifted_row_range(root, episode, row):
    shift = 5 * (np.arange(4) == episode)
    edit_table(
        root / EPISODES, lambda t: with_column(t, "dataset_from_index", t["dataset_from_index"].to_numpy() + shift)
    )


@defect("episode_places", "v3.0")
def no_video_places(root, episode, row):
    edit_table(
        root / EPISODES, lambda t: t.drop_columns([name for name in t.column_names if name.startswith("videos/")])
    )


@defect("episode_length", "v2.1", "episode")
def listed_too_long(root, episode, row):
    edit_json(root / "meta/episodes.jsonl", lambda lines: lines[episode].update(length=200))


@defect("missing_data", "v2.1", "episode")
def deleted_rows(root, episode, row):
    data_file(root, episode).unlink()


@defect("missing_data", "v2.1", "episode")
def pointer_to_rows(root, episode, row):
    data_file(root, episode).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")


@defect("misplaced_file", "v2.1", "episode")
def in_another_chunk(root, episode, row):
    (root / "data/chunk-001").mkdir()
    data_file(root, episode).rename(root / "data/chunk-001" / data_file(root, episode).name)


@defect("stray_data")
def left_over_copy(root, episode, row):
    first = next(root.glob("data/*/*"))
    shutil.copy(first, first.with_name("backup.parquet"))


@defect("modality")
def absent_camera_in_modality(root, episode, row):
    edit_json(
        root / "meta/modality.json", lambda m: m["video"].update(side={"original_key": "observation.images.side"})
    )


@defect("list_type", "v2.1")
def newer_list_type(root, episode, row):
    def listed(table):
        return table.replace_schema_metadata(
            {"huggingface": table.schema.metadata[b"huggingface"].replace(b"Sequence", b"List")}
        )

    edit_tables(root, listed)


@defect("missing_index", column="timestamp")
def no_timestamps(root, episode, row):
    edit_tables(root, lambda table: table.drop_columns(["timestamp"]).replace_schema_metadata())


@defect("missing_index", column="frame_index")
def no_frame_index(root, episode, row):
    edit_tables(root, lambda table: table.drop_columns(["frame_index"]).replace_schema_metadata())


@defect("missing_index", column="index")
def no_index(root, episode, row):
    edit_tables(root, lambda table: table.drop_columns(["index"]).replace_schema_metadata())


@defect("missing_index", column="task_index")
def no_task_index(root, episode, row):
    edit_tables(root, lambda table: table.drop_columns(["task_index"]).replace_schema_metadata())


@defect("absent_column", column="reward")
def declared_only(root, episode, row):
    edit_feature(root, "reward", dtype="float32", shape=[1], names=None)


@defect("undeclared_column", column="reward")
def stored_only(root, episode, row):
    edit_tables(root, lambda table: with_column(table, "reward", np.ones(len(table))))


@defect("dtype", column=STATE)
def other_type(root, episode, row):
    edit_feature(root, STATE, dtype="float64")


@defect("shape", column=EEF)
def empty_shape(root, episode, row):
    edit_feature(root, EEF, shape=[])


@defect("unloadable_column", column="blob")
def column_of_bytes(root, episode, row):
    edit_feature(root, "blob", dtype="binary", shape=[1], names=None)
    edit_tables(root, lambda table: with_column(table, "blob", [b"\x00\xff"] * len(table)))


@defect("uneven_column", "v2.1", "episode", EEF)
def column_missing_once(root, episode, row):
    edit_table(data_file(root, episode), lambda table: table.drop_columns([EEF]).replace_schema_metadata())


@defect("wrong_dimension", at="row", column=STATE)
def short_row(root, episode, row):
    def shortened(table):
        places = zip(table["episode_index"].to_pylist(), table["frame_index"].to_pylist(), strict=True)
        rows = [
            values[: 4 if place == (episode, row) else 5]
            for values, place in zip(table[STATE].to_pylist(), places, strict=True)
        ]
        return with_column(table, STATE, pa.array(rows, pa.list_(pa.float32()))).replace_schema_metadata()

    edit_tables(root, shortened)


@defect("camera_names", column=TOP)
def unnamed_axes(root, episode, row):
    edit_feature(root, TOP, names=None)


@defect("indices", at="row", column="index")
def wrong_index(root, episode, row):
    put(root, episode, "index", row, 0)


@defect("row_order", "v2.1", "row")
def swapped_rows(root, episode, row):
    edit_table(data_file(root, episode), lambda t: t.take([*range(row), row + 1, row, *range(row + 2, len(t))]))


@defect("repeated_rows", at="episode")
def two_takes_in_one(root, episode, row):
    put(root, episode, "frame_index", slice(row, None), lambda values: values - row)


@defect("first_timestamp", at="episode")
def late_start(root, episode, row):
    put(root, episode, "timestamp", slice(None), lambda values: values + 0.05)


@defect("timestamps", at="row")
def late_row(root, episode, row):
    put(root, episode, "timestamp", row, lambda values: values + 0.004)


@defect("task_table", "v3.0")
def tasks_without_pandas(root, episode, row):
    edit_table(root / "meta/tasks.parquet", lambda table: table.replace_schema_metadata())


@defect("task_table", "v3.0")
def tasks_out_of_order(root, episode, row):
    edit_table(root / "meta/tasks.parquet", lambda table: table.take([1, 0]))


@defect("task_index", at="row")
def task_out_of_range(root, episode, row):
    put(root, episode, "task_index", row, 7)


@defect("empty_task", "v2.1")
def blank_task(root, episode, row):
    edit_json(root / "meta/tasks.jsonl", lambda lines: lines[0].update(task=" "))


@defect("episode_tasks", at="episode")
def another_episodes_task(root, episode, row):
    put(root, episode, "task_index", slice(None), lambda values: 1 - values)


@defect("missing_camera", column=TOP)
def no_videos(root, episode, row):
    shutil.rmtree(root / "videos")


@defect("missing_video", "v2.1", "episode", TOP)
def one_video_gone(root, episode, row):
    video_file(root, episode).unlink()


@defect("missing_video", "v2.1", "episode", TOP)
def video_cut_off(root, episode, row):
    video_file(root, episode).write_bytes(video_file(root, episode).read_bytes()[:900])


@defect("missing_frames", "v2.1", "episode", TOP)
def short_video(root, episode, row):
    encode(video_file(root, episode), own_frames(episode, -9))


@defect("extra_frames", "v2.1", "episode", TOP)
def long_video(root, episode, row):
    encode(video_file(root, episode), own_frames(episode, 10))


@defect("video_timing", "v2.1", "episode", TOP)
def video_at_another_rate(root, episode, row):
    encode(video_file(root, episode), own_frames(episode), 25)


@defect("video_size", "v2.1", "episode", TOP)
def one_larger_video(root, episode, row):
    encode(video_file(root, episode), [rgb.repeat(2, 0) for rgb in own_frames(episode)])


@defect("video_info", column=TOP)
def other_size_declared(root, episode, row):
    edit_feature(root, TOP, shape=[480, 640, 3])


@defect("shared_frames", "v3.0", "episode", TOP)
def times_not_carried_on(root, episode, row):
    def moved(table):
        for name in (f"videos/{TOP}/from_timestamp", f"videos/{TOP}/to_timestamp"):
            table = with_column(table, name, table[name].to_numpy() - 1.0 * (np.arange(4) == episode))
        return table

    edit_table(root / EPISODES, moved)


@defect("decoding", "v2.1", "episode", TOP)
def damaged_frames(root, episode, row):
    content = bytearray(video_file(root, episode).read_bytes())
    start = content.rindex(b"moov") - 400
    content[start : start + 200] = bytes(range(200))
    video_file(root, episode).write_bytes(content)


@defect("black_camera", "v2.1", "row", TOP)
def lens_cap(root, episode, row):
    encode(video_file(root, episode), [rgb * (number < row) for number, rgb in enumerate(own_frames(episode))])


@defect("frozen_camera", "v2.1", "episode", TOP)
def stuck_driver(root, episode, row):
    encode(video_file(root, episode), own_frames(episode)[:1] * LENGTHS[episode])


@defect("missing_stats")
def no_statistics(root, episode, row):
    (root / "meta/stats.json").unlink()
    (root / "meta/episodes_stats.jsonl").unlink(missing_ok=True)


@defect("stale_stats", column="action")
def edited_after_counting(root, episode, row):
    put(root, episode, "action", (slice(None), 0), lambda values: values + 1)


@defect("narrow_quantiles", column="action")
def averaged_quantiles(root, episode, row):
    edit_json(root / "meta/stats.json", lambda stats: stats["action"].update(q99=stats["action"]["q50"]))


@defect("image_stats", column=TOP)
def statistics_of_other_pictures(root, episode, row):
    edit_json(root / "meta/stats.json", lambda stats: stats[TOP].update(mean=[[[0.9]]] * 3))


@defect("non_finite", at="row", column="action")
def not_a_number(root, episode, row):
    put(root, episode, "action", (row, 1), np.nan)


@defect("sentinel", at="row", column=EEF)
def lost_pose(root, episode, row):
    put(root, episode, EEF, (row, slice(0, 3)), 1e9)


@defect("sentinel", at="row", column=STATE)
def magic_number(root, episode, row):
    put(root, episode, STATE, (row, 4), -9999)


@defect("invalid_quaternion", at="row", column=EEF)
def zero_rotation(root, episode, row):
    put(root, episode, EEF, (row, slice(3, 7)), 0)


@defect("sign_flip", at="row", column=EEF)
def other_sign(root, episode, row):
    put(root, episode, EEF, (slice(row, None), slice(3, 7)), np.negative)


@defect("angle_wrap", at="row", column=STATE)
def full_turn(root, episode, row):
    put(root, episode, STATE, (slice(row, None), 3), lambda values: values - 2 * np.pi)


@defect("joint_range", at="episode", column=STATE)
def runaway_joint(root, episode, row):
    put(root, episode, STATE, (slice(None), 2), lambda values: values + 25)


@defect("joint_jump", at="row", column="action")
def slipped_joint(root, episode, row):
    put(root, episode, "action", (slice(row, None), 1), lambda values: values + 1.3)


@defect("position_jump", at="row", column=EEF)
def teleport(root, episode, row):
    put(root, episode, EEF, (slice(row, None), 0), lambda values: values + 0.25)


@defect("rotation_jump", at="row", column=EEF)
def sudden_turn(root, episode, row):
    turn = Rotation.from_rotvec([0, 0, 1.8])
    put(root, episode, EEF, (slice(row, None), slice(3, 7)), lambda quat: (turn * Rotation.from_quat(quat)).as_quat())


@defect("jerk", at="episode", column=STATE)
def shaking(root, episode, row):
    put(root, episode, STATE, (slice(row, row + 30), 0), lambda values: values + 0.03 * (-1) ** np.arange(30))


@defect("no_motion", at="episode")
def switched_off(root, episode, row):
    for name in (STATE, EEF):
        put(root, episode, name, slice(None), lambda values: values[0])


def lose_footer(path):
    assert pq.read_metadata(path)
    path.write_bytes(path.read_bytes()[:-200])
