"""RoboTwin's loop around our adapter and the official client. The simulator is at the other end of the pipes."""

import runpy
import sys
from types import SimpleNamespace

from openpi_client import msgpack_numpy

adapter, replies = SimpleNamespace(**runpy.run_path(sys.argv[1])), msgpack_numpy.Unpacker(sys.stdin.buffer.raw)


def call(name, **arguments):
    sys.stdout.buffer.write(msgpack_numpy.packb({"call": name, **arguments}))
    sys.stdout.buffer.flush()
    return next(replies)


task_env = SimpleNamespace(
    get_obs=lambda: call("observe"),
    get_instruction=lambda: call("observe")["instruction"],
    take_action=lambda action, action_type: call(action_type, action=action.tolist()),
)
model = adapter.get_model({"port": sys.argv[2]})
adapter.reset_model(model)
while not (observation := task_env.get_obs())["is_over"]:
    adapter.eval(task_env, model, observation)
