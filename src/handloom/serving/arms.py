"""The world-action model behind the wire, under the names that openpi's and SWAM's clients use."""

from functools import partial
from typing import Any

import numpy as np

from handloom.errors import HandloomError
from handloom.lerobot.layout import STATE, short_name
from handloom.serving import wire
from handloom.serving.server import Session
from handloom.serving.wam import Rollout, WorldPolicy

# SWAM's client sends the head's view under a wrist's name, and the wrists' as exterior ones.
SWAM = {"head": "wrist_image_left", "left_wrist": "exterior_image_0_left", "right_wrist": "exterior_image_1_left"}
ALOHA = {"head": "cam_high", "left_wrist": "cam_left_wrist", "right_wrist": "cam_right_wrist"}
STATES = ("state", STATE, "observation/state", "observation/eef_state")


class ServedArms:
    def __init__(self, policy: WorldPolicy) -> None:
        self.policy, settings, source = policy, policy.settings, policy.source
        if not len(policy.body.action.centre):
            raise HandloomError(f"The run has learnt no actions of {source['name']}. Train it on a robot with --init.")
        self.metadata = {"model": "wam", "fps": policy.fps, "steps": settings.chunk, "frames": settings.chunk_frames}
        self.metadata |= {
            "views": source["views"],
            "state": source["names"]["state"],
            "action": source["names"]["action"],
        }

    def session(self) -> Session:
        return partial(self._act, self.policy.rollout())

    def _pictures(self, observation: dict[str, Any], view: str) -> np.ndarray:
        key, nested = self.policy.source["cameras"][view], observation.get("images")
        given = observation | (nested if isinstance(nested, dict) else {})
        names = [view, key, short_name(key), ALOHA[view]]
        if "observation/eef_state" in observation:
            names.append(f"observation/{SWAM[view]}")
        if (name := next((each for each in names if each in given), None)) is None:
            raise HandloomError(f"images has no {view}. Send {', '.join(self.policy.source['views'])}.")
        if not (isinstance(stack := given[name], np.ndarray) and stack.ndim == 4):
            return wire.picture(given, name)
        if len(stack) not in (1, frames := self.policy.settings.chunk_frames):
            raise HandloomError(f"{name} has {len(stack)} frames. Send the newest, or the last chunk's {frames}.")
        return np.array([wire.picture({name: each}, name) for each in stack])

    def _act(self, rollout: Rollout, observation: dict[str, Any]) -> dict[str, Any]:
        pictures = {view: self._pictures(observation, view) for view in self.policy.source["views"]}
        key, width = next((name for name in STATES if name in observation), "state"), len(self.policy.body.state.centre)
        state = wire.numbers(observation, key, (width,)) if width else np.zeros(0)
        if not isinstance(prompt := observation.get("prompt"), str):
            raise HandloomError("prompt should be a text.")
        # A client that sends single pictures may have reset, or cut the chunk short, and would not say so.
        follows = all(each.shape[:-3] == (self.policy.settings.chunk_frames,) for each in pictures.values())
        stacks = {view: each if follows else each.reshape(-1, *each.shape[-3:])[-1:] for view, each in pictures.items()}
        return {"actions": rollout.act(stacks, state, prompt, follows=follows).astype(np.float32)}
