"""A RoboTwin 2.0 policy that asks `handloom serve`. It stands alone, so that it can be copied into RoboTwin."""

import os
import uuid
from typing import Any

import numpy as np

CAMERAS = {"head": "head_camera", "left_wrist": "left_camera", "right_wrist": "right_camera"}


class Client:
    def __init__(self, host: str, port: int) -> None:
        from openpi_client.websocket_client_policy import WebsocketClientPolicy

        self.policy = WebsocketClientPolicy(host, port, os.environ.get("HANDLOOM_SERVE_KEY"))
        self.metadata = self.policy.get_server_metadata()
        self.session_id = ""
        self.seen: list[dict[str, Any]] = []  # the last chunk's observations


def get_model(usr_args: dict[str, Any]) -> Client:
    return Client(usr_args.get("host", "127.0.0.1"), int(usr_args.get("port", 8000)))


def reset_model(model: Client) -> None:
    model.session_id, model.seen = uuid.uuid4().hex, []


def eval(task_env: Any, model: Client, observation: dict[str, Any]) -> None:
    seen, poses = model.seen or [observation["observation"]], observation["endpose"]
    request = {
        "images": {view: np.array([each[CAMERAS[view]]["rgb"] for each in seen]) for view in model.metadata["views"]},
        "state": np.hstack([poses[f"{side}_{part}"] for side in ("left", "right") for part in ("endpose", "gripper")]),
        "prompt": str(task_env.get_instruction()),
        "session_id": model.session_id,
    }
    model.seen, stride = [], model.metadata["steps"] // model.metadata["frames"]
    for step, action in enumerate(model.policy.infer(request)["actions"].astype(float), 1):
        task_env.take_action(action, action_type="ee")
        if step % stride == 0:
            cameras = task_env.get_obs()["observation"]
            model.seen.append(
                {name: {"rgb": np.array(cameras[name]["rgb"])} for name in CAMERAS.values() if name in cameras}
            )
