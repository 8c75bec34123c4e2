"""Subtasks from a VLM, whatever it answers."""

import json
import threading
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest

import handloom
from handloom.language.subtasks import parse
from handloom.pipeline.curate import NothingKept
from tests import logs
from tests.cli.test_commands import run
from tests.footage import columns, encode, meta, records, walk
from tests.servers import images_in, prompt_of, reply, subtask, subtasks

GOOD = reply(subtask(0, 2, "reach for the cup"), subtask(2, 4, "lift the cup"))


@pytest.fixture
def curate(tmp_path, vlm, once):
    clip = once("walk.mp4", lambda path: encode(path, walk(0, 120)))

    def start(inputs=clip, **flags):
        usual = {"recipe": "ego", "review": "none", "workers": 0, "vlm": vlm.url}
        return handloom.curate(inputs, tmp_path / "out", **usual | flags)

    start.clip = clip
    return start


def spans(summary, *fields):
    return [tuple(row[name] for name in ("start_frame", "end_frame", *fields)) for row in records(summary.out, "spans")]


def test_subtasks_reach_the_task_and_the_language_columns(curate, vlm):
    summary = curate(format="v3.0")
    assert spans(summary, "short", "caption", "scene", "lighting", "segment_type", "visual_clear", "author") == [
        (start, start + 60, text, f"They {text}.", "A kitchen.", "Daylight", "manipulation", True, "mock-vlm")
        for start, text in ((0, "reach for the cup"), (60, "lift the cup"))
    ]
    assert [(len(images_in(each)), each["response_format"]["type"]) for each in vlm.requests] == [(8, "json_schema")]
    table = pq.read_table(summary.out / "data/chunk-000/file-000.parquet")
    assert table["task_index"].to_pylist() == [0] * 60 + [1] * 60
    said = [(each["style"], each["timestamp"], each["content"]) for each in table["language_persistent"][0].as_py()]
    assert said == [("subtask", 0, "They reach for the cup."), ("subtask", 2, "They lift the cup.")]
    assert handloom.check(summary.out).reports[0].breaks == []
    curate(format="v3.0", limits={"dark_level": 30})
    assert len(vlm.requests) == 1


@pytest.mark.parametrize(
    "text", [f"```json\n{GOOD}\n```", f"<think>{reply(subtask(0, 4, 'muse'))}</think>Here: {GOOD}"]
)
def test_wrapping_costs_no_second_request(curate, vlm, text):
    vlm.answer = lambda _: text
    assert spans(curate(), "short") == [(0, 60, "reach for the cup"), (60, 120, "lift the cup")]
    assert len(vlm.requests) == 1


ERROR = "Error: upstream timed out"
BAD = ["", "  ", ERROR, "<think>The user wants me to", "Okay, let me look at the frames.", GOOD[:150], reply(), "null"]
BAD += ["I'm sorry, I can't help with that.", reply(subtask(0, 4, ERROR, action_medium=ERROR, action_detail=""))]
BAD += [reply(subtask(50, 60, "fly")), reply(subtask("early", None, "fly")), json.dumps({"subtasks": "none"})]
BAD += [(200, json.dumps({"choices": [{"message": {"content": None, "reasoning_content": "They lift a cup."}}]}))]


@pytest.mark.parametrize("answer", BAD, ids=range(len(BAD)))
def test_a_bad_reply_never_becomes_a_caption(curate, vlm, answer):
    vlm.answer = lambda _: answer
    summary = curate()
    assert set(summary.authors) == {"measured motion"}
    assert {row[2:] for row in spans(summary, "detailed", "scene")} == {(None, None)}


def test_a_model_too_small_for_the_form_is_asked_for_a_sentence(curate, vlm):
    vlm.answer = lambda request: "A person wipes a table. It is brown."
    assert spans(curate(), "caption", "detailed") == [(0, 120, "A person wipes a table.", None)]


def test_a_busy_server_without_structured_output_is_waited_for_and_no_key_is_shown(curate, vlm, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDLOOM_VLM_KEY", "sk-hidden")
    refusals = [(429, "sk-hidden is too eager"), (200, json.dumps({"error": ERROR})), (400, "no response_format")]
    vlm.answer = lambda request: refusals.pop(0) if refusals else GOOD
    flags = f"--recipe ego --review none --workers 1 --vlm {vlm.url}?token=sk-hidden".split()
    result = run("curate", curate.clip, "-o", tmp_path / "out", *flags)
    assert [each["task"] for each in meta(tmp_path / "out", "tasks.jsonl")] == [
        "They reach for the cup.",
        "They lift the cup.",
    ]
    assert ("response_format" in vlm.requests[-1], vlm.keys) == (False, {"Bearer sk-hidden"})
    assert "sk-hidden" not in result.stdout + result.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"sk-hidden" in path.read_bytes()]


@pytest.mark.parametrize("seed", range(20))
def test_any_times_come_out_gapless(seed):
    rng = np.random.default_rng(seed)
    parts = [subtask(*rng.uniform(-3, 14, 2), f"do {n}") for n in range(rng.integers(8))] + [
        subtask("0:01", "3 s", "go")
    ]
    found = parse(reply(*parts), 10, True).subtasks
    assert (found[0].start_s, found[-1].end_s) == (0, 10)
    assert all(a.start_s < a.end_s == b.start_s < b.end_s for a, b in pairwise(found))


def test_windows_fit_the_context_and_a_dry_run_counts_them(curate, vlm):
    vlm.answer = lambda _: reply(subtask(0, 2, "stir the pot"))
    flags = {"recipe": "ego", "vlm_window_s": 2, "vlm_images": 3}
    planned = handloom.estimate(curate.clip, **flags)
    assert spans(curate(**flags), "short") == [(0, 120, "stir the pot")]
    assert (planned.requests, planned.images) == (len(vlm.requests), sum(len(images_in(each)) for each in vlm.requests))
    assert (planned.requests, planned.hours) == (2, pytest.approx(4 / 3600))


def test_the_models_verdicts_cut_and_the_sources_words_stay(curate, vlm, tmp_path):
    vlm.answer = lambda _: reply(subtask(0, 2, "wait", segment_type="no_action"), subtask(2, 4, "lift the cup"))
    summary = curate()
    assert [(each.rule, each.end_s) for each in summary.rejections] == [("no_action", 2)]
    (tmp_path / "m.csv").write_text(f"path,caption\n{curate.clip},My own words\n")
    vlm.answer = lambda _: reply(subtask(1, 3, "lift the cup"))
    assert spans(curate(tmp_path / "m.csv"), "caption", "short")[-1] == (0, 120, "My own words", "lift the cup")


def test_a_vlm_may_call_general_video_unsuitable(curate, vlm):
    vlm.answer = lambda _: reply(subtask(0, 4, "fight"), content="unsuitable")
    with pytest.raises(NothingKept, match="unsuitable"):
        curate(recipe="general")


def test_a_robots_episode_stays_whole_and_goes_if_its_task_is_not_done(curate, vlm, tmp_path):
    for seed in (0, 1):
        logs.aloha(tmp_path / f"in/episode_{seed}.hdf5", seed, pictures=walk(seed, 100))
    verdicts = ["no", "yes"]
    vlm.answer = lambda _: reply(*json.loads(GOOD)["subtasks"], task_completed=verdicts.pop())
    summary = curate(tmp_path / "in", recipe="robot", task="Lift the cup")
    assert ([each.rule for each in summary.rejections], spans(summary)) == (["incomplete"], [(0, 50)])
    assert all("Lift the cup" in prompt_of(each) for each in vlm.requests)
    assert set(columns(summary.out)["task_index"].ravel()) == {0}
    assert meta(summary.out, "tasks.jsonl")[0]["task"] == "Lift the cup"


def test_requests_of_many_videos_are_in_flight_together(curate, vlm, tmp_path):
    together = threading.Barrier(6, timeout=60)
    vlm.answer = lambda request: (together.wait(), subtasks(request))[1]
    summary = curate([encode(tmp_path / f"{seed}.mp4", walk(seed, 45)) for seed in range(6)])
    assert summary.authors == {"mock-vlm": 12}
