import socket

import numpy as np
import pytest

from handloom.errors import HandloomError
from handloom.judges.server import Server
from tests.servers import images_in

PICTURES = [np.full((36, 64, 3), 30 * index, np.uint8) for index in range(8)]


def client(url, **changes):
    return Server(url, **{"model": None, "key": None, "concurrency": 4, "max_images": 8, "patience_s": 20} | changes)


@pytest.mark.parametrize("ending", ["", "/v1", "/v1/", "/v1/chat/completions"])
def test_any_form_of_the_url_will_do_and_a_lone_model_needs_no_name(vlm, ending):
    server = client(vlm.url.removesuffix("/v1") + ending)
    assert server.place == vlm.url
    assert "orange" in server.complete("What?", PICTURES)
    assert (vlm.requests[0]["model"], len(images_in(vlm.requests[0])), vlm.keys) == ("mock-vlm", 8, {None})


def test_several_models_need_a_choice(vlm):
    vlm.models = ["small", "large"]
    with pytest.raises(HandloomError, match=r"small, large\. Choose one with --vlm-model"):
        client(vlm.url).check()


def test_a_server_that_takes_one_image_gets_the_frames_tiled(vlm):
    vlm.answer = lambda request: (400, "At most 1 image") if len(images_in(request)) > 1 else "Lift the cup."
    server = client(vlm.url)
    assert [server.complete("What?", PICTURES) for _ in range(2)] == ["Lift the cup."] * 2
    assert [len(images_in(request)) for request in vlm.requests] == [8, 1, 1]


@pytest.mark.parametrize(
    "busy", [(429, "slow down", [("Retry-After", "1")]), (503, "loading"), (200, '{"error": "x"}')]
)
def test_a_busy_server_is_waited_for(vlm, busy):
    vlm.answer = lambda request: busy if len(vlm.requests) < 3 else "Lift the cup."
    assert client(vlm.url).complete("What?", []) == "Lift the cup."


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "HANDLOOM_VLM_KEY"), (400, "--vlm-model"), (404, "Check the URL")]
)
def test_a_refusal_is_not_repeated_and_shows_no_secret(vlm, status, remedy):
    vlm.answer = lambda request: (status, "bad key sk-123 or token t0ken")
    with pytest.raises(HandloomError, match=remedy) as raised:
        client(f"{vlm.url}?token=t0ken", key="sk-123").complete("What?", PICTURES[:1])
    assert "sk-123" not in str(raised.value)
    assert "t0ken" not in str(raised.value)
    assert (len(vlm.requests), vlm.keys) == (1, {"Bearer sk-123"})


def test_nobody_listening_is_said_at_once():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(HandloomError, match="nothing answers there"):
            client(f"http://127.0.0.1:{reserved.getsockname()[1]}").check()
