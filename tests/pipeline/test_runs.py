"""Running `curate` again, with more, with less, and with bad input."""

import json
import shutil

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

import handloom
from handloom.errors import HandloomError
from handloom.motion import track as tracker
from handloom.pipeline import store
from handloom.pipeline.curate import NothingKept
from handloom.pipeline.workspace import open_workspace
from tests.footage import columns, contents, encode, labelled_clip, meta, numbers, pictures, records, video_of


@pytest.fixture
def curate(tmp_path):
    def run(inputs, out="out", **flags):
        return handloom.curate(inputs, tmp_path / out, **{"objects": "none", "motion": tmp_path, "workers": 0} | flags)

    return run


@pytest.fixture
def clips(tmp_path):
    return [labelled_clip(tmp_path / f"take {index}.mp4", first_number=200 * index) for index in range(3)]


def first_numbers(root):
    return [numbers(video_of(root, row["episode_index"]))[0] for row in records(root, "sources")]


def forbid(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *arguments: pytest.fail(f"{name} ran again"))


def test_a_rerun_does_no_work_twice_and_changes_nothing(curate, clips, monkeypatch):
    before = contents(curate(clips).out)
    forbid(monkeypatch, tracker, "track")
    forbid(monkeypatch, store, "_encode")
    assert contents(curate(clips).out) == before
    assert meta(curate(clips, task="Tidy up", format="v3.0").out, "info.json")["total_tasks"] == 1


def test_a_new_lens_redoes_the_fit_but_not_the_looking(scene_video, scene_dataset, tmp_path, monkeypatch):
    shutil.copytree(scene_dataset.with_name("dataset.work"), tmp_path / "out.work")
    forbid(monkeypatch, tracker, "observe")
    root = handloom.curate(scene_video, tmp_path / "out", objects="none", fov=80, workers=0).out
    assert columns(root)["camera.intrinsics"][0, 0] == pytest.approx(320 / np.tan(np.radians(40)))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_new_inputs_are_added_even_without_the_work_folder(curate, clips, tmp_path, version):
    together = curate(clips, "together", format=version).out
    curate(clips[:2], format=version)
    shutil.rmtree(tmp_path / "out.work")
    clips[0].unlink()
    summary = curate(clips[2])
    assert (len(summary.episodes), summary.carried) == (1, 2)
    assert contents(summary.out / "meta") == contents(together / "meta")
    for path in (name for name in contents(together) if name.parts[0] != "meta"):
        content = pictures if path.suffix == ".mp4" else lambda path: pq.read_table(path).to_pylist()
        assert np.array_equal(content(summary.out / path), content(together / path))


def test_episodes_keep_their_places_and_a_namesake_takes_none(curate, clips, tmp_path):
    curate(clips[1:])
    assert first_numbers(curate(clips).out) == [200, 400, 0]
    namesake = labelled_clip(tmp_path / "later/take 1.mp4", first_number=900)
    assert first_numbers(curate(namesake).out) == [200, 400, 0, 900]


def test_a_moved_input_is_recognised_and_a_changed_one_replaces_its_episodes(curate, clips, tmp_path):
    curate(clips[:2])
    (tmp_path / "moved").mkdir()
    assert first_numbers(curate(clips[0].rename(tmp_path / "moved" / clips[0].name)).out) == [0, 200]
    summary = curate(labelled_clip(clips[1], first_number=700))
    assert (first_numbers(summary.out), summary.replaced) == ([0, 700], ["take 1.mp4"])
    curate(clips[1:])
    assert first_numbers(summary.kept_old) == [0, 200]


def test_an_input_that_went_bad_takes_nothing_away(curate, clips):
    curate(clips)
    clips[0].write_bytes(b"")
    clips[1].unlink()
    assert first_numbers(curate(clips).out) == [0, 200, 400]


def test_another_rate_cannot_be_mixed_in(curate, clips, tmp_path):
    before = contents(curate(clips[0]).out)
    with pytest.raises(HandloomError, match="other inputs at 30 fps"):
        curate(clips[1], fps=15)
    assert contents(tmp_path / "out") == before


def test_the_users_own_files_in_the_dataset_stay(curate, clips):
    root = curate(clips[0]).out
    for name in ("README.md", "meta/relative_stats.json"):
        (root / name).write_text("mine")
    curate(clips, format="v3.0")
    assert (root / "README.md").read_text() == (root / "meta/relative_stats.json").read_text() == "mine"
    assert not (root / "meta/episodes.jsonl").exists()


def test_bad_inputs_are_recorded_and_the_rest_goes_on(curate, clips, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "cut.mp4").write_bytes(clips[0].read_bytes()[:2000])
    (tmp_path / "hollow").mkdir()
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream, silence = container.add_stream("aac", 8000), av.AudioFrame("fltp", "stereo", 1024)
        silence.sample_rate = 8000
        for plane in silence.planes:
            plane.update(bytes(plane.buffer_size))
        container.mux([*stream.encode(silence), *stream.encode(None)])
    labelled_clip(tmp_path / "wall.mp4", first_number=900, edit=lambda track: track["valid"].fill(False))
    odd = labelled_clip(tmp_path / "Café: crème [1].MOV", first_number=1200)
    for ending in (".mp4", ".npz"):
        shutil.copy(clips[0].with_suffix(ending), tmp_path / f"copy{ending}")
    names = ["empty.mp4", "cut.mp4", "sound.mp4", "gone.mp4", "hollow", "copy.mp4", "wall.mp4"]
    root = curate([clips[0], *(tmp_path / name for name in names), odd]).out
    rules = ["empty", "unreadable", "no_video", "missing", "no_video", "duplicate", "no_hands"]
    assert [(row["source"], row["rule"]) for row in records(root, "rejections")] == list(zip(names, rules, strict=True))
    assert [row["source"] for row in records(root, "sources")] == ["take 0.mp4", odd.name]


def test_a_run_that_keeps_nothing_fails_and_writes_no_dataset(tmp_path):
    wall = encode(tmp_path / "wall.mp4", [np.full((48, 64, 3), 128, np.uint8)] * 20)
    with pytest.raises(NothingKept, match="no_hands"):
        handloom.curate(wall, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert (tmp_path / "out.work/rejections.parquet").exists()


@pytest.mark.parametrize("name", ["out", "out.work"])
def test_a_folder_that_we_did_not_write_is_refused(curate, clips, tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "thesis.txt").write_text("only copy")
    with pytest.raises(HandloomError, match="handloom did not write it"):
        curate(clips)
    assert [path.name for path in (tmp_path / name).iterdir()] == ["thesis.txt"]


def test_our_own_output_is_no_input(curate, clips, tmp_path):
    root = curate(tmp_path, preview=True).out
    assert curate(tmp_path).inputs == 3
    with pytest.raises(HandloomError, match="which this run rewrites"):
        curate(video_of(root))


def test_a_newer_format_is_left_alone(curate, clips):
    run_file = curate(clips[0]).out / "meta/handloom/run.json"
    run_file.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(HandloomError, match="newer than this handloom"):
        curate(clips[1])


def test_two_runs_cannot_share_an_output(curate, clips, tmp_path):
    with open_workspace(tmp_path / "out", []), pytest.raises(HandloomError, match="another run"):
        curate(clips)


def test_a_failure_or_a_kill_during_the_swap_loses_nothing(curate, clips, tmp_path, monkeypatch):
    before = contents(curate(clips[0]).out)
    with monkeypatch.context() as patch:
        patch.setattr(store, "_encode", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            curate(clips[1])
    assert contents(tmp_path / "out") == before
    (tmp_path / "out").rename(tmp_path / "out.work/outgoing")
    assert first_numbers(curate(clips[1]).out) == [0, 200]


def test_several_workers_write_what_one_does(curate, tmp_path):
    clips = [labelled_clip(tmp_path / f"{index}.mp4", end_s=2.0, first_number=100 * index) for index in range(8)]
    several = curate(clips, "several", workers=3).out
    assert first_numbers(several) == list(range(0, 800, 100))
    assert contents(several) == contents(curate(clips).out)
