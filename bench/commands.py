"""Runs whole commands, as a user would, and measures them with all their workers."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

import psutil

HANDLOOM = Path(sys.executable).with_name("handloom")
PEERS = Path(__file__).parents[1] / ".peers"


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_gb: float  # of the largest single process
    output: str


def timed(*command: object, ok: tuple[int, ...] = (0,)) -> Cost:
    before, start_s, peak = getrusage(RUSAGE_CHILDREN), time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log, psutil.Popen([*map(str, command)], stdout=log, stderr=log) as process:
        while True:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, *(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.25 if time.perf_counter() > start_s + 3 else 0.02)
                break
        log.seek(0)
        output = log.read()
    if status not in ok:
        raise subprocess.SubprocessError(output)
    after = getrusage(RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(time.perf_counter() - start_s, cpu_s, peak / 1e9, output)


def command(*arguments: object) -> str:
    return timed(HANDLOOM, *arguments).output


def stock_mediapipe(data: Path, fov_deg: float, out: Path, videos: list[Path]) -> Cost:
    return timed(PEERS / "mediapipe/bin/python", data.parent / "tools/stock_mediapipe.py", fov_deg, out, *videos)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
