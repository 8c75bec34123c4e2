"""The world-action model at the paper's size with random weights: training from cached latents, and one chunk."""

import os
import statistics
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import handloom
from bench.commands import scratch
from handloom.models.checkpoint import Checkpoint
from handloom.models.wam import wan
from handloom.models.wam.model import latent_shape
from handloom.models.wam.sampler import speed_up
from handloom.models.wam.settings import VALUES
from handloom.models.wam.video import VideoShape, VideoStream
from tests.datasets import make_dataset

TOY = VideoShape(num_layers=1, num_attention_heads=2, attention_head_dim=12, ffn_dim=16, in_channels=4, text_dim=8)
STEPS, WINDOWS, WORDS = 5, 6, 60


def stand_ins(shape: VideoShape) -> dict[str, object]:
    """The encoders lie outside both figures."""

    def encode(self: wan.WanEncoders, video: torch.Tensor, carried: list) -> torch.Tensor:
        count, frames, _, height, width = video.shape
        return torch.randn(count, 1 + frames // 4, shape.in_channels, height // 16, width // 16, device=self.device)

    def read(self: wan.WanEncoders, prompts: list[str]) -> list[torch.Tensor]:
        return [torch.randn(WORDS if prompt else 1, shape.text_dim, device=self.device) for prompt in prompts]

    return {"encode": encode, "read": read}


def chunks(policy: handloom.WorldPolicy, windows: int) -> tuple[list[float], torch.Tensor]:
    """Each chunk's time in the last window, and its actions."""
    settings, state = policy.settings, torch.zeros(1, VALUES, device=policy.device)
    for _ in range(windows):
        dream, rng, times_ms = policy.dream("Go"), np.random.default_rng(0), []
        shape = 1, *latent_shape(settings, policy.model.video.shape.in_channels)
        real = torch.from_numpy(rng.standard_normal(shape, np.float32)).to(policy.device)
        for number in range(settings.chunks):
            start_s = time.perf_counter()
            dream.see(real if number else real[:, :1])
            actions = dream.next_chunk(state, state == 0, state[0] == 0, rng)[1].cpu()
            times_ms.append(1e3 * (time.perf_counter() - start_s))
    return times_ms, actions


def run(data: Path) -> None:
    if is_toy := not torch.cuda.is_available():
        print("There is no CUDA device. A toy goes through the same steps, and its figures mean nothing.")
    shape = TOY if is_toy else VideoShape()
    toy = {"action_width": 16, "action_ffn": 16, "canvas": (64, 64), "chunks": 2, "batch_size": 4}
    flags = {"preset": "paper", "latents": True, "steps": STEPS, "validation_samples": 0, "batch_size": 32}
    with (
        scratch() as folder,
        patch.dict(os.environ, HANDLOOM_CACHE=str(folder / "cache")),
        patch.object(wan, "video_stream", lambda name: VideoStream(shape)),
        patch.multiple(wan.WanEncoders, **stand_ins(shape)),
    ):
        root = make_dataset(folder / "data", lengths=[400] * 8)
        trained = handloom.train("wam", root, folder / "run", **flags | (toy if is_toy else {}))
        facts, rate = (
            Checkpoint.open(folder / "run").facts,
            trained.batch_size / statistics.median(trained.step_times_s[2:]),
        )
        held = "bfloat16" if facts["training"]["half_weights"] else "float32"
        print(
            f"Training: {rate:.1f} samples/s, of {facts['model']['chunks']} chunks, with weights and moments in {held}"
        )
        policy, actions = handloom.WorldPolicy(folder / "run"), {}
        for name in ("plain", "fast"):
            if name == "fast":
                speed_up(policy.model)
            times_ms, actions[name] = chunks(policy, WINDOWS if name == "fast" else 2)
            print(f"Each chunk of a window, {name}: {', '.join(f'{each:.0f}' for each in times_ms)} ms")
    print(f"The two differ by {(actions['fast'] - actions['plain']).norm() / actions['plain'].norm():.2%}")
