"""Schedules work on this machine. A thread sees each input through, and hands its heavy steps to the workers."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import loky
import psutil
from threadpoolctl import threadpool_limits

from handloom.errors import HandloomError

Item = TypeVar("Item")
Result = TypeVar("Result")
# One thread each: workers are the unit of parallelism, and results do not depend on their number.
WORKER_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
WORKER_ENVIRONMENT["LOKY_MAX_MEMORY_LEAK_SIZE"] = "4e9"  # it would take a 4K decoder for a leak


@dataclass(frozen=True)
class Workers:
    pool: Executor
    count: int

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.pool.submit(function, *arguments).result()


def core_count() -> int:
    """Those that this process may use, also in a container."""
    return int(loky.cpu_count())


@contextmanager
def start_workers(wanted: int | None, jobs: int | None) -> Iterator[Workers]:
    """A single worker is a thread, which spares a short job the start of a process."""
    count = wanted or core_count()
    count = min(count, jobs or count)
    # Unlike the standard pool, loky's needs neither `fork` nor a main guard in the user's script.
    setup = {"env": WORKER_ENVIRONMENT, "initializer": _end_with, "initargs": (os.getpid(),)}
    pool = loky.ProcessPoolExecutor(count, **setup) if count > 1 else ThreadPoolExecutor(1)
    try:
        with threadpool_limits(1, "blas"):
            yield Workers(pool, count)
    except BrokenExecutor as error:
        raise HandloomError(
            "A worker was killed, most likely for memory. Run the same command with fewer --workers: it resumes."
        ) from error
    finally:
        pool.shutdown(wait=count > 1, **{"kill_workers" if count > 1 else "cancel_futures": True})


def _end_with(parent: int) -> None:
    """The workers of a killed run would otherwise wait for it for ever."""

    def watch() -> None:
        while psutil.pid_exists(parent):
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def in_order(function: Callable[[Item], Result], items: Iterable[Item], at_once: int) -> Iterator[Result]:
    """`map` on threads. It runs only a little ahead of its reader, so that memory stays flat."""
    threads = ThreadPoolExecutor(at_once)
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(threads.submit(function, item))
            if len(started) > 4 * at_once:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
