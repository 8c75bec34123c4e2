"""A run of the world-action model as a policy: pictures, a state and a prompt in, a chunk of actions out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8

from handloom.errors import HandloomError
from handloom.geometry.arms import continuous
from handloom.geometry.poses import arm_poses, invert, moved_arms
from handloom.judges.loading import best_device
from handloom.lerobot.layout import ARM_NAMES
from handloom.loading.canvas import CanvasWindow, cropped, moving_values, tiled, view_size
from handloom.loading.mixfile import View
from handloom.loading.prompts import Prompts
from handloom.models.checkpoint import Checkpoint
from handloom.models.wam import backbone
from handloom.models.wam.model import Wam
from handloom.models.wam.sampler import Dream, speed_up
from handloom.models.wam.settings import VALUES
from handloom.video.images import resized

Pictures = Mapping[View, UInt8[np.ndarray, "_frame _y _x 3"]]


class Body:
    """Between a source's units and the model's values. It undoes what `CanvasWindow` does."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self.facts, self.is_posed = facts, facts["names"]["action"] == facts["names"]["state"] == ARM_NAMES
        self.state, self.action = (CanvasWindow().normaliser(facts["statistics"][role]) for role in ("state", "action"))

    def check(self, state: np.ndarray) -> None:
        if not np.isfinite(state).all():
            raise HandloomError("The state holds NaN or infinity. Send the robot's last known values.")
        if self.is_posed and not np.allclose(np.linalg.norm(state.reshape(2, 8)[:, 3:7], axis=1), 1, atol=0.05):
            raise HandloomError("Each arm's state should be x, y, z, a unit quaternion w, x, y, z, and the gripper.")

    def seen(self, state: np.ndarray, at_start: np.ndarray) -> np.ndarray:
        if self.is_posed and self.facts["relative"]:
            state = moved_arms(invert(arm_poses(at_start[None])), state[None])[0]
        elif self.is_posed:  # q and -q are one rotation, but not to the model
            state = _signed_as(state[None], np.array(self.facts["statistics"]["state"]["mean"]))[0]
        return self.state(state)

    def commands(self, values: Float[np.ndarray, "step value"], state: np.ndarray) -> Float[np.ndarray, "step _value"]:
        actions = self.action.undo(values[:, : len(self.action.centre)].clip(-self.action.limit, self.action.limit))
        if not self.is_posed:
            return (
                actions + np.where(moving_values(self.facts["names"]["action"]), state, 0)
                if self.facts["relative"]
                else actions
            )
        arms = actions.reshape(-1, 2, 8)
        lengths = np.linalg.norm(arms[..., 3:7], axis=2, keepdims=True)
        # An arm that the data never showed has no rotation, and stays where it is.
        still = np.array([0, 0, 0, 1, 0, 0, 0, 0]) if self.facts["relative"] else state.reshape(2, 8)
        arms = np.where(lengths > 1e-6, arms, still)
        arms[..., 3:7] /= np.linalg.norm(arms[..., 3:7], axis=2, keepdims=True)
        actions = (
            moved_arms(arm_poses(state[None]), arms.reshape(-1, 16)) if self.facts["relative"] else arms.reshape(-1, 16)
        )
        return _signed_as(actions, state)


def _signed_as(rows: Float[np.ndarray, "step 16"], like: np.ndarray) -> Float[np.ndarray, "step 16"]:
    arms = rows.reshape(-1, 2, 8).copy()
    for side, before in enumerate(like.reshape(2, 8)[:, 3:7]):
        arms[:, side, 3:7] = continuous(np.vstack([before, arms[:, side, 3:7]]))[1:]
    return arms.reshape(-1, 16)


class WorldPolicy:
    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        source: str | None = None,
        device: str | None = None,
        guidance: float | None = None,
        fast: bool = False,
    ) -> None:
        """`source` is the dataset whose units and cameras count: by default a robot's, else the largest share.

        `fast` takes minutes to compile, which only pays for many calls.
        """
        checkpoint = Checkpoint.open(run, "wam")
        facts = self.facts = checkpoint.facts
        self.source = checkpoint.source(
            source, lambda each: (bool(each["statistics"]["action"]["mean"]), each["recipe"] in (None, "robot"))
        )
        self.body, self.fps, self.device = Body(self.source), facts["data"]["fps"], best_device(device)
        self.prompts = Prompts(**{name: facts["training"][name] for name in Prompts.model_fields})
        self.model = Wam.restore(checkpoint).to(self.device).float().eval()
        self.settings, self.encoders = (
            self.model.settings,
            backbone.encoders(backbone.backbone_of(checkpoint), self.device),
        )
        self.guidance = self.settings.guidance if guidance is None else guidance
        self.read = lru_cache(16)(self._read)
        if fast:
            speed_up(self.model)

    def _read(self, prompt: str) -> dict[str, torch.Tensor]:
        return backbone.padded(
            self.encoders.read([self.prompts.compose(self.source, prompt), ""][: 1 + (self.guidance != 1)])
        )

    def canvas(self, pictures: Pictures) -> torch.Tensor:
        size, stacks = view_size(self.settings.canvas, len(self.source["views"])), {}
        for view in self.source["views"]:
            small = [resized(rgb, size) for rgb in pictures[view]]
            stack = np.ascontiguousarray(np.transpose(small, (0, 3, 1, 2)))
            stacks[view] = cropped(stack, np.full(2, 0.5)) if self.facts["training"]["augment"] else stack
        return torch.from_numpy(tiled(stacks, self.settings.canvas)).to(self.device)[None]

    def dream(self, prompt: str) -> Dream:
        text = self.read(prompt)
        return Dream(self.model, text["tokens"], text["lengths"], self.guidance)

    def rollout(self, seed: int = 0) -> "Rollout":
        return Rollout(self, np.random.default_rng(seed))


@dataclass
class Rollout:
    """One episode. It remembers up to a window of frames, and then starts again from the newest."""

    policy: WorldPolicy
    rng: np.random.Generator
    dream: Dream | None = None
    prompt: str = ""
    chunks: int = 0  # since the window's start
    at_start: np.ndarray = field(default_factory=lambda: np.zeros(0))
    carried: list[Any] = field(default_factory=list)

    def act(self, pictures: Pictures, state: np.ndarray, prompt: str, *, follows: bool = False) -> np.ndarray:
        """If it `follows` the last call, the pictures are those of that call's chunk. Else only the newest counts."""
        policy, body, video = self.policy, self.policy.body, self.policy.canvas(pictures)
        body.check(state)
        if not (follows and self.dream and prompt == self.prompt and self.chunks < policy.settings.chunks):
            self.dream, video = policy.dream(prompt), video[:, -1:]
            self.prompt, self.chunks, self.at_start, self.carried = prompt, 0, state, []
        self.dream.see(policy.encoders.encode(video, self.carried))
        values = torch.tensor(np.pad(body.seen(state, self.at_start), (0, VALUES - len(state))), dtype=torch.float32)
        known, wanted = (
            torch.arange(VALUES, device=policy.device) < len(each.centre) for each in (body.state, body.action)
        )
        _, actions = self.dream.next_chunk(values.to(policy.device)[None], known, wanted, self.rng)
        self.chunks += 1
        return body.commands(actions[0].cpu().numpy().astype(float), state)
