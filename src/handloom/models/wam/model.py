"""Both streams under flow matching. All chance comes in with the batch, so no result depends on who computes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from handloom.models.checkpoint import Checkpoint
from handloom.models.wam.action import ActionStream
from handloom.models.wam.layers import Group
from handloom.models.wam.settings import VALUES, WamSettings
from handloom.models.wam.video import Seen, VideoShape, VideoStream

Batch = Mapping[str, Tensor]


def shifted(share: Any, shift: float) -> Any:
    """A noise level from 0 to 1, leaning towards 1."""
    return shift * share / (1 + (shift - 1) * share)


def _bell(levels: Tensor) -> Tensor:
    return torch.exp(-2 * (levels - 0.5) ** 2) - math.exp(-0.5)


def latent_shape(settings: WamSettings, channels: int) -> tuple[int, ...]:
    """Of one chunk."""
    return settings.chunk_latents, channels, *(side // settings.cell_px for side in settings.canvas[::-1])


def chance(settings: WamSettings, channels: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """For one sample. A chunk's video and actions share a level."""
    drawn = {
        "levels": shifted(1 - rng.random(settings.chunks, np.float32), settings.noise_shift),
        "video_noise": rng.standard_normal((settings.chunks, *latent_shape(settings, channels)), np.float32),
        "action_noise": rng.standard_normal((settings.chunks, settings.chunk, VALUES), np.float32),
    }
    return {name: torch.from_numpy(each) for name, each in drawn.items()}


def with_mask(values: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([torch.where(mask, values, 0), mask.expand_as(values)], -1)


class Wam(nn.Module):
    def __init__(self, settings: WamSettings, video: VideoStream) -> None:
        super().__init__()
        self.settings, self.video, self.action = settings, video, ActionStream(settings, video.shape)
        self.mean_bell = float(
            _bell(shifted(torch.linspace(0, 1, 1001, device="cpu")[1:], settings.noise_shift)).mean()
        )

    @classmethod
    def restore(cls, checkpoint: Checkpoint, settings: WamSettings | None = None) -> "Wam":
        with torch.device("meta"):
            video = VideoStream(VideoShape(**checkpoint.facts["video"]))
            model = cls(settings or WamSettings(**checkpoint.facts["model"]), video)
        model.load_state_dict({name: each.clone() for name, each in checkpoint.tensors().items()}, assign=True)
        return model

    def facts(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"video": asdict(self.video.shape)}, {}

    def blocks(self) -> list[nn.Module]:
        return [*self.video.blocks, *self.action.blocks]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.video.parameters())

    def guess(self, batch: Batch, video: Tensor, actions: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Teacher forcing: each noisy chunk sees the clean ones before it. Actions are guessed for `batch["acts"]`.

        Nothing reads the last clean chunk, or a noisy first frame, so neither is computed.
        """
        (count, chunks, size), levels = video.shape[:3], batch["levels"]
        known = 1 + (chunks - 1) * size
        starts = range(1, 1 + chunks * size, size)
        clean = [Group(0, 1, 0), *(Group(start, start + size, start) for start in starts[:-1])]
        noisy = [Group(known + start - 1, known + start - 1 + size, start) for start in starts]
        times = torch.arange(1 + chunks * size, device=video.device)
        guessed, seen = self.video(
            torch.cat([batch["latents"][:, :known], video.flatten(1, 2)], 1),
            torch.cat([levels.new_zeros(count, known), levels.repeat_interleave(size, 1)], 1),
            torch.cat([times[:known], times[1:]]),
            clean + noisy,
            batch["tokens"],
            batch["lengths"],
        )
        if actions is not None:
            rows = batch.get("acts", slice(None))
            given = actions, with_mask(batch["state"], batch["state_mask"]), levels
            read = [(layer.keys[rows], layer.values[rows]) for layer in seen]
            actions = self.action(*(each[rows] for each in given), 0, noisy, read)
        return guessed[:, known:].unflatten(1, (chunks, size)), actions

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each sample's loss, and its weight."""
        settings, levels = self.settings, batch["levels"]
        by_velocity, video = settings.predicts == "velocity", batch["latents"][:, 1:].view_as(batch["video_noise"])
        weights = _bell(levels) / self.mean_bell if by_velocity else torch.ones_like(levels)

        def mixed(clean: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
            level = levels.view(*levels.shape, *[1] * (clean.ndim - 2))
            return torch.lerp(clean, noise, level), noise - clean if by_velocity else clean

        (noisy_video, target), noisy_actions = mixed(video.float(), batch["video_noise"]), None
        if "action" in batch:
            mask = batch["action_mask"].view_as(batch["action_noise"])
            noisy_actions, wanted = mixed(torch.where(mask, batch["action"].view_as(mask), 0), batch["action_noise"])
            # Steps past an episode's end stay noise: a policy cannot know of them.
            noisy_actions = with_mask(noisy_actions, mask.any(2, keepdim=True))
        guessed, actions = self.guess(batch, noisy_video, noisy_actions)
        # A latent frame counts if its last picture is real.
        real = batch["video_mask"][:, settings.frames_a_latent :: settings.frames_a_latent].view(guessed.shape[:3])
        errors = (guessed - target).square().flatten(3).mean(3) * weights[..., None]
        loss = torch.where(real, errors, 0).sum((1, 2)) / real.sum((1, 2)).clamp(min=1)
        if actions is not None:
            rows = batch.get("acts", slice(None))
            errors = torch.where(mask[rows], actions - wanted[rows], 0).square().sum((2, 3)) * weights[rows]
            acting = torch.zeros_like(loss)
            acting[rows] = errors.sum(1) / mask[rows].sum((1, 2, 3)).clamp(min=1)
            loss = loss + settings.action_weight * acting
        return loss, torch.ones_like(loss)

    def remember(self, latents: Tensor, text: Tensor, lengths: Tensor, memory: Sequence[Seen]) -> list[Seen]:
        """Real frames join the memory: the first frame, or a chunk."""
        return self._continue(latents, latents.new_zeros(()), text, lengths, memory)[1]

    def _continue(
        self, latents: Tensor, level: Tensor, text: Tensor, lengths: Tensor, memory: Sequence[Seen]
    ) -> tuple[Tensor, list[Seen], Group]:
        known, size = memory[0].keys.shape[1] if memory else 0, latents.shape[1]
        group, times = Group(known, known + size, known), torch.arange(known, known + size, device=latents.device)
        rows = latents.expand(len(text), *latents.shape[1:])
        guessed, seen = self.video(rows, level.expand(len(text), size), times, [group], text, lengths, memory)
        return guessed, seen, group

    def denoise(
        self,
        video: Tensor,
        actions: Tensor,
        state: Tensor,
        level: Tensor,
        text: Tensor,
        lengths: Tensor,
        memory: Sequence[Seen],
    ) -> tuple[Tensor, Tensor]:
        """For the chunk after the memory: the video under each text, and the actions under the first."""
        guessed, seen, group = self._continue(video, level, text, lengths, memory)
        read = [(layer.keys[:1], layer.values[:1]) for layer in seen]
        chunk = (group.start - 1) // video.shape[1]
        return guessed, self.action(actions[:, None], state[:, None], level.expand(1, 1), chunk, [group], read)[:, 0]
