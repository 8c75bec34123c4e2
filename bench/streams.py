"""A manifest of a million rows, and a slow VLM."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import handloom
from bench.commands import scratch
from tests.footage import encode
from tests.logs import seen_from, wandering
from tests.servers import MockVlm, subtasks

READ = """
import resource, sys, time
from handloom.pipeline.gather import stream_sources
from handloom.pipeline.settings import Settings
for count, _ in enumerate(stream_sources(sys.argv[1], Settings()), 1):
    if count in (1, 100_000, 1_000_000):
        print(f"row {count:9,} after {time.time() - float(sys.argv[2]):5.1f} s,", end=" ")
        print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB", flush=True)
"""
CLIPS, REPLY_S = 200, 8


def manifest(folder: Path) -> None:
    with (folder / "OpenVid-1M.csv").open("w") as file:
        file.write(
            "video,caption,aesthetic score,motion score,temporal consistency score,camera motion,frame,fps,seconds\n"
        )
        file.writelines(
            f'clip_{row}.mp4,"A person, {"who walks " * 60}",5.4,1.2,0.99,static,90,30,3\n' for row in range(10**6)
        )
    subprocess.run([sys.executable, "-c", READ, folder / "OpenVid-1M.csv", str(time.time())], check=True)


def slow_server(folder: Path) -> None:
    lock, waiting, counts = threading.Lock(), set(), []

    def answer(request: dict[str, object]) -> str:
        with lock:
            waiting.add(id(request))
            counts.append(len(waiting))
        time.sleep(REPLY_S)
        waiting.discard(id(request))
        return str(subtasks(request))

    for number in range(CLIPS):
        encode(folder / f"clips/{number}.mp4", seen_from(wandering(number, 45, 30) * [9, 9, 1, 3, 3, 3, 1]))
    with MockVlm() as server:
        server.answer, start_s = answer, time.perf_counter()
        handloom.curate(folder / "clips", folder / "out", recipe="ego", review="none", vlm=server.url)
    took_s = time.perf_counter() - start_s
    print(f"{len(counts)} requests of {REPLY_S} s each took {took_s:.0f} s, with up to {max(counts)} in flight")


def run(data: Path) -> None:
    with scratch() as folder:
        manifest(folder)
        slow_server(folder)
