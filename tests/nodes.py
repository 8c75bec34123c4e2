"""A Ray cluster of two nodes on loopback, in a process of its own. Each line on stdin kills one."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


@dataclass
class Nodes:
    process: subprocess.Popen
    environment: dict[str, str]  # for a command that is to use them

    def lose_one(self):
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()


@contextmanager
def two_nodes(gpus=0):
    """Ray only counts GPUs, so the first node can claim some that it lacks."""
    with subprocess.Popen(
        [sys.executable, __file__, str(gpus)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Nodes(process, os.environ | json.loads(process.stdout.readline()))


def _serve(gpus):
    from handloom.pipeline.cluster import on_loopback

    home = os.environ["HOME"]
    with on_loopback():
        from ray.cluster_utils import Cluster

        cluster, small = Cluster(), {"num_cpus": 1, "object_store_memory": 200 << 20}
        cluster.add_node(**small, num_gpus=gpus, include_dashboard=False)
        second = cluster.add_node(**small)
        ours = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        print(json.dumps(ours | {"RAY_ADDRESS": cluster.address, "HOME": home}), flush=True)
        for _ in sys.stdin:
            raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
            for process in [*raylet.children(recursive=True), raylet]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            print(flush=True)
        cluster.shutdown()


if __name__ == "__main__":
    # Workers get the cluster's temporary home, and need the caches of the real one.
    os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))  # noqa: PTH111
    _serve(int(sys.argv[1]))
