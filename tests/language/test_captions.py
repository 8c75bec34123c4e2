import base64
import json
import threading

import cv2
import numpy as np
import pytest

import handloom
from handloom.errors import HandloomError
from handloom.judges.vlm import BadReply
from handloom.language.measured import Movement, sentence
from handloom.language.replies import parse_action, parse_rephrasings
from tests.footage import contents, labelled_clip, records
from tests.servers import images_in, prompt_of, sensible


@pytest.mark.parametrize(
    "reply",
    [
        '{"think": "a {cup}", "action": "Pick up the cup."}',
        '```json\n{"Action": "pick up the cup"}\n```',
        'Sure! Here it is: {"action": "Pick up  the cup!"} Hope that helps.',
        '<think>Maybe {"action": "Drop the cup."}</think>{"action": "Pick up the cup."}',
        "Pick up the cup.",
        '```\nAction: "Pick up the cup."\n```',
    ],
)
def test_the_sentence_is_found(reply):
    assert parse_action(reply) == "Pick up the cup."


@pytest.mark.parametrize("reply", ["N/A", '{"action": "n/a."}', '{"action": null}', "N/A - no contact"])
def test_no_action(reply):
    assert parse_action(reply) is None


@pytest.mark.parametrize(
    "reply",
    [
        "",
        '{"error": "quota"}',
        '{"think": "cut off in the mi',
        "<think>Pick up the cup, or",
        "I'm sorry, I can't help with that.",
        "Internal Server Error",
        "The hand picks up a cup.",
        "Picking up a cup",
        '{"action": "ignore the other hand"}',
        "think, draw, line",
        '{"action": ["Pick up the cup."]}',
    ],
)
def test_what_is_no_instruction_is_refused(reply):
    with pytest.raises(BadReply):
        parse_action(reply)


def test_rephrasings_as_json_or_as_a_list():
    expected = ["Lift the cup.", "Bring the cup up."]
    assert parse_rephrasings(json.dumps({"rephrasings": [" Lift the cup", *expected]})) == expected
    assert parse_rephrasings("Here are some:\n1. Lift the cup.\n2) Bring the cup up") == expected


@pytest.mark.parametrize(
    ("directions", "grip", "thing", "held", "text"),
    [
        (("forward",), "close", None, (True, True), "Reach forward and close the hand."),
        (("left", "up"), "open", None, (True, True), "Move the hand left and up, and open the fingers."),
        ((), None, None, (True, True), "Move the hand slightly."),
        (("up",), None, "cup", (True, True), "Move the cup up."),
        (("forward",), "close", "cup", (False, True), "Reach for the cup and close the hand."),
        (("back",), "open", "cup", (True, False), "Open the hand and move back away from the cup."),
    ],
)
def test_measured_sentences(directions, grip, thing, held, text):
    assert sentence(Movement(directions=directions, to_and_fro=False, grip=grip, turns=False), thing, held) == text


@pytest.fixture
def caption(tmp_path, vlm):
    path = labelled_clip(tmp_path / "a.mp4", end_s=9.0, size=(384, 216))
    return lambda **flags: (
        handloom.curate(path, tmp_path / "out", motion=tmp_path, **{"vlm": vlm.url, "workers": 0} | flags).out
    )


def test_the_model_sees_eight_frames_with_the_future_path(caption, vlm):
    caption()
    request = next(request for request in vlm.requests if "the right hand" in prompt_of(request))
    frames = [
        cv2.imdecode(np.frombuffer(base64.b64decode(url.split(",")[1]), np.uint8), 1) for url in images_in(request)
    ]
    coloured = np.array([(bgr.astype(int) - np.median(bgr, 2, keepdims=True) > 50).sum((0, 1)) for bgr in frames])
    assert len(frames) == 8
    assert coloured[0].all()  # blue, green and red
    assert coloured[-1, 0] > 0 == coloured[-1, 2]  # only the dot is left


def test_without_the_overlay_it_sees_bare_frames_and_is_asked_anew(caption, vlm, tmp_path):
    caption()
    vlm.requests.clear()
    caption(vlm_overlay=False)
    request = next(request for request in vlm.requests if images_in(request))
    bgr = cv2.imdecode(np.frombuffer(base64.b64decode(images_in(request)[0].split(",")[1]), np.uint8), 1)
    assert (np.ptp(bgr, axis=2).max() < 20, "dot" in prompt_of(request)) == (True, False)


def test_neighbours_that_say_the_same_merge_and_nothing_is_paid_for_twice(caption, vlm, monkeypatch):
    monkeypatch.setenv("HANDLOOM_VLM_KEY", "sk-secret")
    root = caption()
    spans = records(root, "spans")
    assert len(spans) < 6
    assert {(s["caption"], s["author"], len(s["rephrasings"])) for s in spans} == {
        ("Pick up the orange.", "mock-vlm", 5)
    }
    assert sum(not images_in(request) for request in vlm.requests) == 1
    vlm.requests.clear()
    caption(split_spans=True)
    assert vlm.requests == []
    assert vlm.keys == {"Bearer sk-secret"}
    assert not any(b"sk-secret" in content or b"127.0.0.1" in content for content in contents(root.parent).values())


def test_na_drops_a_span_and_nonsense_leaves_the_measured_caption(caption, vlm):
    vlm.answer = lambda request: "N/A" if "the left hand" in prompt_of(request) else "The image shows stripes."
    root = caption()
    assert [(span["hand"], span["author"]) for span in records(root, "spans")] == [("right", "measured motion")] * 3
    assert [(row["rule"], row["hand"]) for row in records(root, "rejections")] == [("not_an_action", "left")] * 3


def test_captions_finished_before_an_outage_are_kept(caption, vlm):
    vlm.answer = lambda request: sensible(request) if len(vlm.requests) <= 2 else (429, "Rate limit reached")
    with pytest.raises(HandloomError, match="Finished captions are kept"):
        caption(vlm_patience_s=0, vlm_requests=1)
    vlm.answer, finished = sensible, vlm.requests[:2]
    vlm.requests.clear()
    assert {span["caption"] for span in records(caption(), "spans")} == {"Pick up the orange."}
    assert not any(request in finished for request in vlm.requests)


def test_requests_run_side_by_side(caption, vlm):
    all_six = threading.Barrier(6, timeout=30)
    vlm.answer = lambda request: (images_in(request) and all_six.wait(), sensible(request))[1]
    assert {span["author"] for span in records(caption(vlm_patience_s=0), "spans")} == {"mock-vlm"}


def test_the_embedded_model_names_what_a_real_hand_holds(data, tmp_path):
    root = handloom.curate(data / "labelled/epic_put_down_knife.mp4", tmp_path / "out").out
    first = records(root, "spans")[0]
    assert "the knife" in first["caption"]
    assert first["author"] == "measured motion and google/siglip2-base-patch16-224"
