"""Workers on a Ray cluster. No other module imports Ray."""

import logging
import os
import pickle
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cloudpickle
from threadpoolctl import threadpool_limits

from handloom.errors import HandloomError, require
from handloom.pipeline.executor import WORKER_ENVIRONMENT, Crew, Died, Result, Worker, Workers, core_count, end_when
from handloom.video.watch import longest_wait_s

MAX_CHECKED_PATHS = 100


@contextmanager
def on_loopback() -> Iterator[None]:
    """A Ray that is started within this block listens on loopback, wants a token, and contacts nothing outside."""
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes clouds' metadata servers
        environment = {
            "HOME": home,
            "USERPROFILE": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        }
        # Ray reads these two once in a process, so they stay.
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        with patch.dict(os.environ, environment), patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            yield


@contextmanager
def _connection(wanted: int | None) -> Iterator[dict[str, str]]:
    """Yields the variables that workers must get back."""
    home = {name: os.environ[name] for name in ("HOME", "USERPROFILE") if name in os.environ}
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():  # by the user's script
        yield {}
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    is_own = address == "local"
    with ExitStack() as stack:
        if is_own:
            stack.enter_context(on_loopback())
        import ray

        local = {"num_cpus": wanted or core_count(), "include_dashboard": False}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **(local if is_own else {}))
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            cause = str(error).strip().splitlines()[0]
            raise HandloomError(f"RAY_ADDRESS: no cluster took the run ({cause}) Correct or unset it.") from error
        stack.callback(ray.shutdown)
        os.environ.update(home)
        yield home if is_own else {}


class _Node:
    """The worker's side. Jobs travel as bytes, because Ray would hand over arrays read-only."""

    def __init__(self, stall_s: float, environment: dict[str, str], folder: Path, shared: list[Path], own: str) -> None:
        os.environ.update(environment | WORKER_ENVIRONMENT)
        threadpool_limits(1)
        with suppress(OSError):
            os.chdir(folder)  # settings may hold relative paths
        end_when(lambda: longest_wait_s() > stall_s)
        self.faults = [
            f"cannot see {path}. Put inputs and output on storage that all nodes have at one path."
            for path in shared
            if not path.exists()
        ] + [f"has handloom {version('handloom')}. Install {own} there."] * (version("handloom") != own)

    def run(self, job: bytes) -> bytes:
        if self.faults:
            raise HandloomError(f"The node {socket.gethostname()} {self.faults[0]}")
        return bytes(cloudpickle.dumps(pickle.loads(job)()))


class _Actor:
    def __init__(self, start: Callable[[], Any], ready: Callable[[Worker], None]) -> None:
        self.actor = start()
        # On a cluster that has lost a node, it may never find a place. No job waits for it.
        self.actor.__ray_ready__.remote().future().add_done_callback(lambda _: ready(self))

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        import ray

        try:
            return pickle.loads(ray.get(self.actor.run.remote(cloudpickle.dumps(partial(function, *arguments)))))
        except ray.exceptions.RayTaskError as error:
            if not isinstance(error, ray.exceptions.RayActorError):
                raise error.cause from error
            raise _cannot_start(error) from error
        except ray.exceptions.RayError as error:
            if getattr(error, "actor_init_failed", False):
                raise _cannot_start(error) from error
            raise Died from error

    def close(self) -> None:
        import ray

        ray.kill(self.actor)


def _cannot_start(error: Exception) -> HandloomError:
    causes = [line for line in str(error).splitlines() if "Error" in line] or [str(error)]
    return HandloomError(f"A node cannot start a worker ({causes[-1].strip()}). Install handloom[ray] on all nodes.")


@contextmanager
def ray_workers(wanted: int | None, stall_s: float, shared: Sequence[Path]) -> Iterator[Workers]:
    """Every node must see the `shared` paths."""
    require("ray", "--executor ray", "ray")
    with _connection(wanted) as environment, ExitStack() as stack:
        import ray

        seen = [path.absolute() for path in shared[:MAX_CHECKED_PATHS] if path.exists()]
        setup, node = (stall_s, environment, Path.cwd(), seen, version("handloom")), ray.remote(_Node)

        def crew(count: int, **resources: int) -> Crew:
            start = partial(node.options(**resources).remote, *setup)
            return stack.enter_context(closing(Crew(partial(_Actor, start), count)))

        cpu_count, gpu_count = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
        if not (wanted or cpu_count):
            raise HandloomError("The cluster has no processors yet. Give --workers N, and the run waits for them.")
        cores = crew(wanted or cpu_count, num_cpus=1)
        gpus = crew(gpu_count, num_cpus=0, num_gpus=1) if gpu_count else None
        yield Workers(cores, gpus or cores, gpus)
