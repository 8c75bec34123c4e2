"""Schedules work. A thread sees each input through, and hands whatever opens or decodes it to the workers."""

import os
import queue
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import loky
import psutil
from threadpoolctl import threadpool_limits

from handloom.errors import BadInput, HandloomError
from handloom.video.watch import longest_wait_s

Item = TypeVar("Item")
Result = TypeVar("Result")
# One thread each: workers are the unit of parallelism, and results do not depend on their number.
WORKER_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
WORKER_ENVIRONMENT["LOKY_MAX_MEMORY_LEAK_SIZE"] = "4e9"  # it would take a 4K decoder for a leak
ATTEMPTS = 3
STALL_S = 120
FILES_A_WORKER = 12  # its pipes


class Died(Exception):
    """The worker is gone, and its job is not done."""


class Worker(Protocol):
    def run(self, function: Callable[..., Result], *arguments: Any) -> Result: ...

    def close(self) -> None: ...


# Starts a worker, and hands it to its argument once it can take a job.
Hire = Callable[[Callable[[Worker], None]], Worker]


class Crew:
    """Each job goes to whichever worker is free. One that dies is replaced, and the others go on."""

    def __init__(self, hire: Hire, count: int) -> None:
        self.count, self._hire = count, hire
        self._idle: queue.LifoQueue[Worker | None] = queue.LifoQueue()  # so that a small job wakes only one
        self._threads, self._lock, self._closed = ThreadPoolExecutor(count), threading.Lock(), False
        self._hired = {hire(self._idle.put) for _ in range(count)}

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        return self._threads.submit(self._persist, function, *arguments)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.submit(function, *arguments).result()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self._threads.map(lambda item: self._persist(function, item), items)

    def _persist(self, function: Callable[..., Result], *arguments: Any) -> Result:
        deaths = 0
        while deaths < ATTEMPTS:
            if (worker := self._idle.get()) is None or self._closed:
                raise HandloomError("The run was stopped.")
            with suppress(Died), self._lent(worker):
                if deaths:
                    worker.run(int)  # a lost node leaves many dead workers idle, which is no fault of this job
                deaths += 1
                return worker.run(function, *arguments)
        raise BadInput(
            "crashed",
            f"crashed or hung its worker {ATTEMPTS} times. Re-encode it or, if memory is short, use fewer --workers.",
        )

    @contextmanager
    def _lent(self, worker: Worker) -> Iterator[None]:
        alive = True
        try:
            yield
        except Died:
            alive = False
            raise
        finally:
            with self._lock:
                if alive:
                    self._idle.put(worker)
                elif not self._closed:
                    worker.close()
                    self._hired ^= {worker, self._hire(self._idle.put)}

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._hired:
            worker.close()
            self._idle.put(None)


@dataclass(frozen=True)
class Workers:
    cores: Crew
    models: Crew  # where a model is loaded
    gpus: Crew | None = None  # the same, on a cluster that has some

    @property
    def count(self) -> int:
        return self.cores.count

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.cores.run(function, *arguments)


class _Here:
    def __init__(self, ready: Callable[[Worker], None]) -> None:
        ready(self)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def close(self) -> None:
        pass


class _Process:
    """A pool of its own, as one death breaks a whole pool. It starts at its first job."""

    def __init__(self, ready: Callable[[Worker], None], stall_s: float) -> None:
        # Unlike the standard pool, loky's needs neither `fork` nor a main guard in the user's script.
        self.pool = loky.ProcessPoolExecutor(
            1, env=WORKER_ENVIRONMENT, initializer=_start, initargs=(os.getpid(), stall_s)
        )
        ready(self)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return self.pool.submit(function, *arguments).result()
        except loky.process_executor.TerminatedWorkerError as error:
            raise Died from error

    def close(self) -> None:
        with suppress(BrokenExecutor):
            self.pool.shutdown(kill_workers=True)


def core_count() -> int:
    """Those that this process may use, also in a container."""
    return int(loky.cpu_count())


@contextmanager
def local_workers(wanted: int | None, stall_s: float = STALL_S) -> Iterator[Workers]:
    """Models stay in this process, where one copy has all cores or the GPU. With no workers, so does the rest."""
    _allow_open_files(1024 + FILES_A_WORKER * (wanted or core_count()))
    with threadpool_limits(1, "blas"), ExitStack() as stack:
        cores = Crew(_Here, 1) if wanted == 0 else Crew(lambda ready: _Process(ready, stall_s), wanted or core_count())
        yield Workers(stack.enter_context(closing(cores)), stack.enter_context(closing(Crew(_Here, 1))))


def _allow_open_files(count: int) -> None:
    with suppress(ImportError, ValueError):  # Windows has no such limit, and the system may refuse
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard) if hard > 0 else count, hard))


def _start(parent: int, stall_s: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all processes, and the parent ends the others
    end_when(lambda: longest_wait_s() > stall_s or not psutil.pid_exists(parent))


def end_when(is_lost: Callable[[], bool]) -> None:
    """Nothing else stops a decoder that hangs, or a worker whose run was killed."""

    def watch() -> None:
        while not is_lost():
            time.sleep(0.25)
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
