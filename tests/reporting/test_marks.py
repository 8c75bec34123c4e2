import json

import numpy as np
import pytest

import handloom
from handloom.errors import HandloomError
from handloom.lerobot.language import PERSISTENT
from handloom.lerobot.read import Reader
from handloom.pipeline.conversion.marks import episode_keys
from handloom.pipeline.inventory import take_inventory
from handloom.pipeline.records import Records
from tests.datasets import make_dataset
from tests.footage import columns, labelled_clip, meta, number_of, pictures, records, video_of


def save(path, root, *marks):
    reader = Reader(root)
    keys = episode_keys(reader, Records.of(reader))
    marks = [{"key": keys[mark["episode"]]} | mark for mark in marks]
    path.write_text(json.dumps({"format_version": 1, "marks": marks}))
    return path


def on(row, **said):
    span = {"hand": row["hand"], "start": row["start_frame"], "stop": row["end_frame"], "caption": row["caption"]}
    return {"episode": row["episode_index"], "span": span} | said


def test_a_bad_span_is_cut_out_with_its_pictures_and_is_accounted_for(hands, tmp_path):
    last = records(hands, "sources")[-1]
    own = [row for row in records(hands, "spans") if row["episode_index"] == last["episode_index"]]
    first, bad = sorted(own, key=lambda row: row["start_frame"])[:2]
    review = save(
        tmp_path / "r.json",
        hands,
        on(bad, bad=True),
        on(first | {"caption": "Since rewritten"}, caption="=Wave."),
        {"episode": 0, "bad": True},
    )
    handloom.convert(hands, new := tmp_path / "new", review=review)
    before, after = records(new, "sources")[-2:]
    old, offset = columns(hands, last["episode_index"]), round(30 * last["start_s"])
    for piece, rows in ((before, slice(0, bad["start_frame"])), (after, slice(bad["end_frame"], last["length"]))):
        assert np.array_equal(columns(new, piece["episode_index"])["hands.joints"], old["hands.joints"][rows])
        numbers = list(map(number_of, pictures(video_of(new, piece["episode_index"]))))
        assert numbers == list(range(offset + rows.start, offset + rows.stop))
    (said,) = (row for row in records(new, "spans") if row["span_id"] == first["span_id"])
    assert (said["caption"], said["author"]) == ("=Wave.", "review")
    tasks = [meta(new, "tasks.jsonl")[n]["task"] for n in columns(new, before["episode_index"])["task_index"][:, 0]]
    rows = [row for row, task in enumerate(tasks) if f"{first['hand'].capitalize()} hand: =Wave." in task]
    assert rows == list(range(first["start_frame"], first["end_frame"]))
    assert bad["span_id"] not in {row["span_id"] for row in records(new, "spans")}
    (tally,) = take_inventory(records(new, "sources"), records(new, "rejections")).values()
    assert tally.kept_s + sum(tally.rejected_s.values()) == pytest.approx(18)
    assert not handloom.check(new).reports[0].defects
    with pytest.raises(HandloomError, match="has no span from row 1 to"):
        handloom.convert(hands, tmp_path / "no", review=save(review, hands, on(bad | {"start_frame": 1}, bad=True)))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_marks_on_another_tools_dataset_and_only_on_that(tmp_path, version):
    root = make_dataset(tmp_path / "data", version)
    span = {"hand": "both", "start": 0, "stop": 90, "caption": "Task 0.0"}
    review = save(tmp_path / "a.json", root, {"episode": 1, "bad": True}, {"episode": 2, "span": span, "caption": "No"})
    later = save(tmp_path / "b.json", root, {"episode": 2, "span": span, "caption": " Sweep "})
    other = make_dataset(tmp_path / "other", version, seed=1)
    handloom.convert([other, root], new := tmp_path / "new", review=[review, later])
    assert [entry.tasks for entry in Reader(new).entries[4:]] == [["Task 0.0"], ["Sweep"], ["Task 0.1"]]
    assert not handloom.check(new).reports[0].defects
    for wrong in (new, other):
        with pytest.raises(HandloomError, match="episode 1 that is not in this dataset"):
            handloom.convert(wrong, tmp_path / "again", review=review)


def test_marks_outlast_more_inputs_and_reach_the_language_column(tmp_path):
    options = {"motion": tmp_path, "objects": "none", "workers": 0, "format": "v3.0", "language_columns": True}
    handloom.curate(labelled_clip(tmp_path / "b.mp4", end_s=9), root := tmp_path / "data", **options)
    spans = sorted(records(root, "spans"), key=lambda row: row["start_frame"])
    review = save(tmp_path / "r.json", root, on(spans[1], bad=True), on(spans[-1], caption="Wave."))
    handloom.curate(labelled_clip(tmp_path / "a.mp4", first_number=500), root, **options)
    handloom.convert(root, new := tmp_path / "new", review=review)
    reader = Reader(new)
    said = reader.episode(reader.entries[1]).table[PERSISTENT][0].as_py()
    assert said[-1]["content"] == "Wave."
    assert 30 * said[-1]["timestamp"] == pytest.approx(spans[-1]["start_frame"] - spans[1]["end_frame"], abs=1e-3)
    assert len({each["timestamp"] for each in said}) == len(said)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Invalid JSON"),
        ('{"format_version": 2, "marks": []}', "format_version is 2"),
        ('{"format_version": 1, "marks": [{"episode": 0, "key": "k", "bda": true}]}', "Did you mean bad"),
        ('{"format_version": 1, "marks": [{"episode": 0, "key": "k"}]}', "needs bad"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(HandloomError, match=f"r.json.*{message}"):
        handloom.convert(make_dataset(tmp_path / "data", cameras=()), tmp_path / "new", review=tmp_path / "r.json")
    assert not (tmp_path / "new").exists()
