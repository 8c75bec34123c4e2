import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import msgpack
import numpy as np
import pytest

from handloom.evaluation.sim.tasks import TASKS
from handloom.evaluation.sim.trials import Trial, run_trial
from handloom.evaluation.sim.world import shared_world
from handloom.serving import robotwin, wire
from handloom.serving.load import load_served

pytestmark = pytest.mark.peers
HERE, ENVIRONMENT = Path(__file__).parent, os.environ | {"HANDLOOM_SERVE_KEY": "sesame", "no_proxy": "127.0.0.1"}
PYTHON = HERE.parents[1] / ".peers/openpi-client/bin/python"
CLIENT = """
import sys, numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy
policy = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), "sesame")
state = np.tile([0, 0, 0.4, 1, 0, 0, 0] + [0] * len(policy.get_server_metadata()["joints"]), 2)
for _ in range(3):
    reply = policy.infer({"image": np.zeros((48, 64, 3), "u1"), "state": state, "fov": np.float32(70), "prompt": "Go"})
    state = reply["actions"][5]
print(reply["actions"].shape, sorted(reply["server_timing"]))
"""


@contextmanager
def serving(run):
    command = [Path(sys.executable).with_name("handloom"), "serve", run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        try:
            yield re.search(r"ws://127.0.0.1:(\d+)", process.stdout.readline())[1]
        finally:
            process.kill()


def drive(port, world, task):
    """An episode from where the world stands. Returns the subtasks done, and the actions."""
    command, done, actions = [PYTHON, HERE / "robotwin_with_openpi.py", robotwin.__file__, port], 0, []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT) as client:
        for request in msgpack.Unpacker(client.stdout.raw):
            if request["call"] == "ee":
                actions.append(np.array(request["action"]))
                world.step(actions[-1], 0.1)
                done = task.advanced(world, done)
            arms = dict(zip(("left", "right"), world.state().reshape(2, 8).tolist(), strict=True))
            reply = {
                "observation": {name: {"rgb": world.picture(view)} for view, name in robotwin.CAMERAS.items()},
                "endpose": {f"{side}_endpose": arm[:7] for side, arm in arms.items()}
                | {f"{side}_gripper": arm[7] for side, arm in arms.items()},
                "instruction": task.instruction.format(world.layout.colour()),
                "is_over": done == len(task.subtasks) or len(actions) >= 10 * task.limit_s,
            }
            client.stdin.write(wire.pack(reply))
            client.stdin.flush()
    assert client.returncode == 0
    return done, actions


def test_the_official_client_talks_to_the_vla(hand_run):
    with serving(hand_run) as port:
        said = subprocess.check_output([PYTHON, "-c", CLIENT, port], text=True, env=ENVIRONMENT, timeout=120)
    assert said == "(16, 104) ['infer_ms', 'prev_total_ms']\n"


def test_the_official_client_in_the_robotwin_adapter_drives_the_episode_that_eval_does(world_run):
    world, task = shared_world(), TASKS["place"]
    expected = run_trial(world, load_served(world_run), Trial(task=task, condition="C2C", seed=0, number=0))
    end = world.state()
    world.reset(world.layout)
    with serving(world_run) as port:
        done, actions = drive(port, world, task)
    assert (done, len(actions) >= 80, world.state()) == (expected, True, pytest.approx(end, abs=1e-4))
