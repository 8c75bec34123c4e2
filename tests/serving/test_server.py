import asyncio
import pickle
import threading
from functools import partial
from itertools import count

import httpx
import msgpack
import numpy as np
import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import connect

import handloom
from handloom.errors import HandloomError
from handloom.evaluation import reach
from handloom.geometry.poses import to_xyz_wxyz
from handloom.serving import server, wire
from handloom.serving.hands import ServedHands


class Counter:
    """Answers with how many calls its session has had."""

    def __init__(self):
        self.metadata, self.released = {"model": "counter"}, threading.Event()

    def session(self):
        return partial(self.act, count())

    def act(self, calls, observation):
        assert not observation.get("slow") or self.released.wait(30)
        return {"actions": np.array([next(calls), observation["who"]])}


def against(policy, talk, key=""):
    async def run():
        async with server.Server(policy, key).listening("127.0.0.1", 0) as port:
            await asyncio.wait_for(talk(f"ws://127.0.0.1:{port}"), 60)

    asyncio.run(run())


async def joined(url, **options):
    client = await connect(url, proxy=None, **options)
    assert "model" in wire.unpack(await client.recv())
    return client


async def ask(client, **observation):
    await client.send(wire.pack(observation))
    reply = await client.recv()
    return reply if isinstance(reply, str) else wire.unpack(reply)["actions"].tolist()


def test_a_slow_call_stops_neither_pings_nor_a_second_client():
    async def talk(url):
        first = await joined(url)
        slow = asyncio.create_task(ask(first, who=1, slow=True))
        await asyncio.sleep(0.05)
        await (await first.ping())
        second = await joined(url)
        assert not slow.done()
        policy.released.set()
        assert [await ask(second, who=2), await slow] == [[0, 2], [0, 1]]

    against(policy := Counter(), talk)


def test_a_reset_or_a_new_session_id_starts_afresh():
    async def talk(url):
        client = await joined(url)
        fields = [{}, {}, {"session_id": "a"}, {"session_id": "a"}, {}, {"endpoint": "reset"}, {"endpoint": "infer"}]
        replies = [await ask(client, who=0, **each) for each in fields]
        assert [each if isinstance(each, str) else each[0] for each in replies] == [
            0,
            1,
            0,
            1,
            2,
            "reset successful",
            0,
        ]

    against(Counter(), talk)


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("hello", "Send it as binary"),
        (pickle.dumps({"who": 1}), "no map in openpi's msgpack"),
        (msgpack.packb([1]), "it is a list"),
        (msgpack.packb({"a": {b"__ndarray__": True, b"dtype": "O", b"data": bytes(8), b"shape": [1]}}), "of object"),
        (msgpack.packb({"a": {b"__ndarray__": True, b"dtype": "f4", b"data": b"", b"shape": [10**12]}}), "reshape"),
        (msgpack.packb({"endpoint": "train"}), "infer or reset"),
        (msgpack.packb({}), "See the server's log"),
        (bytes(2000), "exceeds limit"),
    ],
    ids=range(8),
)
def test_a_bad_message_is_named_and_the_server_lives_on(monkeypatch, message, said):
    monkeypatch.setattr(server, "MAX_MESSAGE_BYTES", 1000)

    async def talk(url):
        client, heard = await joined(url), []
        await client.send(message)
        with pytest.raises(ConnectionClosed) as closed:
            while True:
                heard.append(await client.recv())
        assert said in "".join([*heard, closed.value.rcvd.reason])
        assert closed.value.rcvd.code == (1011 if heard else 1009)
        assert await ask(await joined(url), who=3) == [0, 3]

    against(Counter(), talk)


def test_a_key_is_needed_past_loopback_and_browsers_are_kept_out():
    for host in ("0.0.0.0", "", "robot.local"):
        with pytest.raises(HandloomError, match="Put a key"):
            server.require_key(host, "")

    async def talk(url):
        right = {"additional_headers": {"Authorization": "Api-Key sesame"}}
        for options in ({}, {"additional_headers": {"Authorization": "Api-Key sesam"}}, right | {"origin": "http://a"}):
            with pytest.raises(InvalidStatus):
                await joined(url, **options)
        assert await ask(await joined(url, **right), who=1) == [0, 1]
        async with httpx.AsyncClient(trust_env=False) as client:
            assert (await client.get(f"http{url[2:]}/healthz")).text == "OK\n"

    against(Counter(), talk, key="sesame")


def test_the_vla_answers_in_the_terms_of_its_state(hand_run):
    pose = to_xyz_wxyz(reach.holding(np.array([0, 0, 0.5]))[None])[0] * [1, 1, 1, -1, -1, -1, -1]
    state, image = np.tile([*pose, *reach.OPEN_RAD], 2), np.zeros((3, 48, 64), np.uint8)
    usual = {"image": image, "state": state, "fov": 70, "prompt": {"right": "Pick up the red ball."}}

    async def talk(url):
        left, right = np.array(await ask(await joined(url), **usual)).reshape(16, 2, 52).swapaxes(0, 1)
        assert left == pytest.approx(np.tile(state[:52], (16, 1)), abs=1e-6)
        assert np.linalg.norm(right[:, 3:7], axis=1) == pytest.approx(1, abs=1e-6)
        assert 0 < np.abs(right[0, :7] - pose).max() < 0.1
        for wrong, said in (
            ({"state": state[:9]}, "104 numbers"),
            ({"state": 0 * state}, "unit quaternion"),
            ({"image": image / 255}, "uint8"),
            ({"fov": None}, "from 15 to 170"),
            ({"prompt": ""}, "should be a text"),
        ):
            assert said in await ask(await joined(url), **usual | wrong)

    against(ServedHands(handloom.HandPolicy(hand_run)), talk)
