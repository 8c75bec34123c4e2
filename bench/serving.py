"""What the server adds to a call with a 640x480 picture, as a client on loopback sees it."""

import asyncio
import statistics
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from websockets.sync.client import connect

from handloom.serving import wire
from handloom.serving.server import Server


def added_ms(port: int) -> list[float]:
    observation, times_ms = {"image": np.zeros((480, 640, 3), np.uint8), "state": np.zeros(19), "prompt": "Go"}, []
    with connect(f"ws://127.0.0.1:{port}", compression=None, proxy=None) as client:
        client.recv()
        for _ in range(500):
            start_s = time.perf_counter()
            client.send(wire.pack(observation))
            reply = wire.unpack(client.recv())
            times_ms.append(1e3 * (time.perf_counter() - start_s) - reply["server_timing"]["infer_ms"])
    return times_ms


async def measure() -> list[float]:
    idle = SimpleNamespace(metadata={}, session=lambda: lambda observation: {"actions": np.zeros((16, 19))})
    async with Server(idle).listening("127.0.0.1", 0) as port:
        return await asyncio.to_thread(added_ms, port)


def run(data: Path) -> None:
    times_ms = asyncio.run(measure())
    print(f"median {statistics.median(times_ms):.2f} ms, 99th percentile {np.quantile(times_ms, 0.99):.2f} ms")
