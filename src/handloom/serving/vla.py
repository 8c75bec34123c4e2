"""A run of the hand VLA as a policy: a picture, the hands and what they are to do in, their next poses out."""

import os
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float

from handloom.errors import HandloomError
from handloom.geometry.arms import SIDES
from handloom.geometry.hand import AVERAGE, Skeleton
from handloom.geometry.hand_actions import WRIST_VALUES, follow_steps
from handloom.geometry.poses import transform
from handloom.judges.loading import best_device
from handloom.lerobot.normalise import Normaliser
from handloom.loading.augment import Change
from handloom.loading.handmap import HandMap
from handloom.loading.moment import Moment
from handloom.models.checkpoint import Checkpoint
from handloom.models.vla.expert import VALUES
from handloom.models.vla.model import Vla
from handloom.video.images import Rgb

TOKEN_BUCKET = 32  # a CUDA graph holds for one length


@dataclass(frozen=True)
class Prediction:
    """In the picture's camera. Entry 0 of `time` is the present, and a hand that does not act stays there."""

    actions: Float[np.ndarray, "sample step 102"]
    camera_from_wrist: Float[np.ndarray, "sample time 2 4 4"]
    fingers_rad: Float[np.ndarray, "sample time 2 45"]
    acting: Bool[np.ndarray, " 2"]

    def joints_m(self, skeleton: Skeleton = AVERAGE) -> Float[np.ndarray, "sample time 2 21 3"]:
        return transform(self.camera_from_wrist, skeleton.posed(self.fingers_rad))


def speed_up(model: Vla) -> None:
    """For a fixed model: half the bytes to read, fused kernels and, on CUDA, one launch for each network."""
    for parameter in model.parameters():  # not the buffers: rounded frequencies would shift every late position
        parameter.data = parameter.data.bfloat16()
    for part in (model.backbone, model.expert):
        part.compile(mode="reduce-overhead", dynamic=False)


class HandPolicy:
    def __init__(
        self, run: str | os.PathLike[str], *, source: str | None = None, device: str | None = None, fast: bool = False
    ) -> None:
        """`source` is the dataset whose statistics count: by default a robot's, else the one with the largest share.

        `fast` takes minutes to compile, which only pays for many calls.
        """
        checkpoint = Checkpoint.open(run, "vla")
        sources, self.fps = (
            {each["name"]: each for each in checkpoint.facts["sources"]},
            checkpoint.facts["data"]["fps"],
        )
        self.source = checkpoint.source(source, lambda each: each["is_robot"])["name"]
        self.normalisers = {
            name: {role: Normaliser.from_moments(stats) for role, stats in each["statistics"].items()}
            for name, each in sources.items()
        }
        self.hand = HandMap(**checkpoint.facts["data"]["hand"]) if sources[self.source]["is_robot"] else None
        self.device = best_device(device)
        self.model = Vla.restore(checkpoint).to(self.device).eval()
        if fast:
            speed_up(self.model)

    def sides(self, source: str = "") -> Bool[np.ndarray, " 2"]:
        """The hands that it has seen move."""
        normalisers = self.normalisers.get(source) or self.normalisers[self.source]
        return normalisers["action"].half_range.reshape(2, -1).max(1) > 0

    def predict(
        self, rgb: Rgb, now: Moment, *, samples: int = 1, seed: int = 0, guidance: float | None = None, source: str = ""
    ) -> Prediction:
        """Only the first entry of `now` is read. The hands that have a caption act."""
        model, steps = self.model, self.model.settings.chunk
        acting, change = np.array([bool(text) for text in now.captions]), Change.none(now.lens, model.backbone.side_px)
        rows, normalisers = np.zeros(steps + 1, int), self.normalisers.get(source) or self.normalisers[self.source]
        for side in np.flatnonzero(acting & ~self.sides(source)):
            raise HandloomError(f"The run has never seen a {SIDES[side]} hand move. Ask the other, or train on one.")
        held = replace(
            now,
            camera_from_wrist=now.camera_from_wrist[rows],
            fingers_rad=now.fingers_rad[rows],
            valid=np.vstack([now.valid[0], np.tile(acting, (steps, 1))]),
            known_fingers=self.hand.known if self.hand else now.known_fingers,
        )
        seen = change.moment(held).sample()
        tokens, mask = model.text(seen["task"]), seen["action_mask"]
        inputs = {
            "image": change.picture(rgb, now.lens).transpose(2, 0, 1),
            "tokens": np.pad(tokens.numpy(), (0, -len(tokens) % TOKEN_BUCKET)),
            "lengths": len(tokens),
            "state": normalisers["state"](seen["state"]).astype(np.float32),
        } | {name: seen[name] for name in ("fov", "state_mask", "action_mask")}
        batch = {name: torch.as_tensor(each, device=self.device)[None] for name, each in inputs.items()}
        noise = torch.from_numpy(np.random.default_rng(seed).standard_normal((samples, steps, VALUES), np.float32))
        drawn = model.sample(batch, noise.to(self.device), model.settings.guidance if guidance is None else guidance)
        actions = np.where(mask, normalisers["action"].undo(drawn.cpu().numpy().astype(float)), seen["action"])
        by_hand = actions.reshape(samples, steps, 2, -1)
        fingers = np.concatenate([np.tile(now.fingers_rad[:1], (samples, 1, 1, 1)), by_hand[..., WRIST_VALUES:]], 1)
        wrists = np.array([follow_steps(now.camera_from_wrist[0], each) for each in by_hand])
        return Prediction(actions, wrists, fingers, acting)
