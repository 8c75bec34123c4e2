"""The VLA's loss and its sampler. All chance comes in with the batch, so no result depends on who computes it."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers.initialization import no_init_weights

from handloom.geometry.hand_actions import WRIST_VALUES
from handloom.models.checkpoint import Checkpoint
from handloom.models.vla.backbone import Backbone
from handloom.models.vla.expert import VALUES, Expert
from handloom.models.vla.settings import VlaSettings
from handloom.models.vla.text import Text

LEVELS = 100
TOKENIZER = "tokenizer"
Batch = Mapping[str, torch.Tensor]


def signal_shares(shift: float) -> np.ndarray:
    """The cosine schedule: how much of the variance is still the action's, at each level."""
    curve = np.cos((np.arange(LEVELS + 1) / LEVELS + 0.008) / 1.008 * np.pi / 2) ** 2
    shares = np.cumprod(np.maximum(curve[1:] / curve[:-1], 0.001))
    return shares / (shares + shift**2 * (1 - shares))


def chance(settings: VlaSettings, rng: np.random.Generator) -> dict[str, torch.Tensor]:
    """For one sample."""
    draws = settings.draws
    drawn = {
        "noise": rng.standard_normal((draws, settings.chunk, VALUES), np.float32),
        "level": rng.integers(LEVELS, size=draws),
        "drops_cognition": rng.random(draws) < settings.cognition_dropout,
        "drops_state": rng.random(1) < settings.state_dropout,
    }
    return {name: torch.from_numpy(each) for name, each in drawn.items()}


class Vla(nn.Module):
    def __init__(self, settings: VlaSettings, backbone: Backbone, text: Text) -> None:
        super().__init__()
        self.settings, self.backbone, self.text = settings, backbone, text
        self.expert = Expert(settings, backbone.width)
        self.signal = signal_shares(settings.noise_shift)

    @classmethod
    def restore(cls, checkpoint: Checkpoint, settings: VlaSettings | None = None) -> "Vla":
        facts, tensors = checkpoint.facts, checkpoint.tensors()
        stored = tensors.pop(TOKENIZER).numpy().tobytes().decode()
        with no_init_weights():
            backbone = Backbone(facts["backbone"])
            model = cls(settings or VlaSettings(**facts["model"]), backbone, Text(stored or None, facts["first_token"]))
        model.load_state_dict(tensors)
        return model

    def facts(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        """All but weights and settings that `restore` needs, so that it downloads nothing."""
        stored = torch.tensor(np.frombuffer((self.text.tokenizer_json or "").encode(), np.uint8))
        return {"backbone": self.backbone.config, "first_token": self.text.first_token}, {TOKENIZER: stored}

    def blocks(self) -> list[nn.Module]:
        return [*self.backbone.blocks(), *self.expert.blocks]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        parts = self.backbone.vision, self.backbone.connector, self.backbone.language
        return [parameter for part in parts for parameter in part.parameters()]

    def cognition(self, batch: Batch) -> torch.Tensor:
        return self.backbone(batch["image"], batch["tokens"], batch["lengths"], batch["fov"])

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Each sample's summed loss, and how many chunks' worth of one hand that sum is over."""
        settings, draws = self.settings, batch["level"].shape[1]
        given = self.cognition(batch), batch["state"], batch["state_mask"] & ~batch["drops_state"]
        cognition, state, state_mask, action, mask = (
            each.repeat_interleave(draws, 0) for each in (*given, batch["action"], batch["action_mask"])
        )
        cognition = torch.where(batch["drops_cognition"].reshape(-1, 1), self.expert.no_cognition, cognition)
        noise, level, action = batch["noise"].flatten(0, 1), batch["level"].flatten(), torch.where(mask, action, 0)
        signal = noise.new_tensor(self.signal)[level, None, None]
        noisy = signal.sqrt() * action + (1 - signal).sqrt() * noise
        guess = self.expert(noisy, mask, level, cognition, state, state_mask)
        errors = torch.where(mask, guess - (noise if settings.predicts == "noise" else action), 0).square()
        errors, mask = (each.unflatten(-1, (2, -1)) for each in (errors, mask))
        # The wrist's 6 values weigh as much as the fingers' 45.
        parts = {(0, WRIST_VALUES): settings.wrist_weight, (WRIST_VALUES, None): settings.finger_weight}
        loss = sum(
            w / 2 * errors[..., a:b].sum(-1) / mask[..., a:b].sum(-1).clamp(min=1) for (a, b), w in parts.items()
        )
        by_sample = (len(batch["level"]), -1)
        return 2 * torch.as_tensor(loss).reshape(by_sample).mean(1), 2 * mask.any(-1).float().reshape(by_sample).mean(1)

    @torch.no_grad()
    def sample(self, batch: Batch, noise: torch.Tensor, guidance: float) -> torch.Tensor:
        """DDIM. For a batch of one, a chunk for each row of `noise`. A guidance of 1 is none."""
        cognition = self.cognition(batch).repeat(len(noise), 1)  # a copy, as a CUDA graph reuses its output
        if guidance != 1:
            cognition = torch.cat([cognition, self.expert.no_cognition.expand_as(cognition).to(cognition.dtype)])
        state, state_mask, mask = (
            batch[name].expand(len(cognition), *batch[name].shape[1:])
            for name in ("state", "state_mask", "action_mask")
        )
        # From 90 and not 99: there the action is so faint that the smallest error in the noise would swamp it.
        levels = [*(LEVELS * np.arange(steps := self.settings.sampling_steps) // steps).tolist()[::-1], None]
        noisy = noise
        for level, following in pairwise(levels):
            signal, later = float(self.signal[level]), 1.0 if following is None else float(self.signal[following])
            both, at = noisy.repeat(len(cognition) // len(noise), 1, 1), noise.new_full((len(cognition),), level)
            guess = self.expert(both, mask, at, cognition, state, state_mask)
            guess = guess if guidance == 1 else torch.lerp(*guess.chunk(2)[::-1], guidance)
            action = (noisy - (1 - signal) ** 0.5 * guess) / signal**0.5 if self.settings.predicts == "noise" else guess
            noisy = later**0.5 * action + ((1 - later) / (1 - signal)) ** 0.5 * (noisy - signal**0.5 * action)
        return torch.where(mask[: len(noise)], noisy, 0)
