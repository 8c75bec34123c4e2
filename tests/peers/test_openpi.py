import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers
PYTHON = Path(__file__).parents[2] / ".peers/openpi-client/bin/python"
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


def test_the_official_client_talks_to_serve(hand_run):
    command = [Path(sys.executable).with_name("handloom"), "serve", hand_run, "--port", "0"]
    environment = os.environ | {"HANDLOOM_SERVE_KEY": "sesame", "no_proxy": "127.0.0.1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            port = re.search(r"ws://127.0.0.1:(\d+)", process.stdout.readline())[1]
            said = subprocess.check_output([PYTHON, "-c", CLIENT, port], text=True, env=environment, timeout=120)
        finally:
            process.kill()
    assert said == "(16, 104) ['infer_ms', 'prev_total_ms']\n"
