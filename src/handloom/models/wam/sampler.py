"""Joint denoising of one chunk's video and actions, over a memory of the real frames before it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from handloom.models.wam.model import Wam, latent_shape, with_mask
from handloom.models.wam.settings import VALUES
from handloom.models.wam.video import Seen


@dataclass
class Dream:
    """One window. With guidance, `text` has a second row, of the empty prompt."""

    model: Wam
    text: Tensor
    lengths: Tensor
    guidance: float
    memory: list[Seen] = field(default_factory=list)

    @torch.no_grad()
    def see(self, latents: Tensor) -> None:
        seen = self.model.remember(latents, self.text, self.lengths, self.memory)
        self.memory = [Seen(*(each.clone() for each in layer)) for layer in seen]  # a CUDA graph reuses its outputs

    @torch.no_grad()
    def next_chunk(
        self, state: Tensor, state_mask: Tensor, mask: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Latents (1, frame, channel, y, x) and actions (1, step, value)."""
        from diffusers import UniPCMultistepScheduler

        settings, state = self.model.settings, with_mask(state, state_mask)
        shapes = (1, *latent_shape(settings, self.model.video.shape.in_channels)), (1, settings.chunk, VALUES)
        sizes = [int(np.prod(shape)) for shape in shapes]
        solver = UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=settings.noise_shift
        )
        solver.set_timesteps(settings.sampling_steps)
        solver.set_begin_index(0)
        both = torch.from_numpy(rng.standard_normal((1, sum(sizes)), np.float32)).to(state.device)

        def parts() -> tuple[Tensor, Tensor]:
            video, actions = both.split(sizes, 1)
            return video.view(shapes[0]), actions.view(shapes[1])

        for step, (timestep, level) in enumerate(zip(solver.timesteps, solver.sigmas.to(state.device), strict=False)):
            if step not in settings.skipped_steps:
                video, actions = parts()
                given = video, with_mask(actions, mask), state, level.clone(), self.text, self.lengths, self.memory
                video, actions = self.model.denoise(*given)
                guess = torch.cat([torch.lerp(video[-1], video[0], self.guidance).flatten(), actions.flatten()])[None]
                velocity = guess if settings.predicts == "velocity" else (both - guess) / level
            both = solver.step(velocity, timestep, both).prev_sample
        return parts()


def speed_up(model: Wam) -> None:
    """For a fixed model: half the bytes to read, fused kernels and, on CUDA, one launch for each pass."""
    model.bfloat16()
    torch._dynamo.config.recompile_limit = 64  # each chunk of a window, at each length of prompt
    for name in ("remember", "denoise"):
        setattr(model, name, torch.compile(getattr(model, name), mode="reduce-overhead", dynamic=False))
