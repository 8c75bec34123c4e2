"""Two Ray nodes of one core on loopback against two local workers, on one long video and twelve short ones."""

import time
from pathlib import Path
from unittest.mock import patch

from bench.commands import HANDLOOM, scratch, timed
from bench.footage import full_hd
from tests.footage import contents
from tests.nodes import two_nodes


def run(data: Path) -> None:
    with scratch() as folder:
        inputs, wall_s = [full_hd(data, 2, folder), data / "ego"], {}
        command = (HANDLOOM, "curate", "--no-report", *inputs, "--objects", "none", "-o")
        wall_s["local"] = timed(*command, folder / "local", "--workers", 2).wall_s
        with two_nodes() as nodes, patch.dict("os.environ", nodes.environment):
            time.sleep(5)  # the nodes' own start
            wall_s["ray"] = timed(*command, folder / "ray", "--executor", "ray").wall_s
        same = contents(folder / "local") == contents(folder / "ray")
    print(f"local {wall_s['local']:.1f} s, Ray {wall_s['ray']:.1f} s: {wall_s['ray'] / wall_s['local'] - 1:+.1%}")
    print("The datasets are the same, byte for byte." if same else "The datasets differ.")
