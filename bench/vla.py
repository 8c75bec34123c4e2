"""The VLA at the paper's size with random weights: training with the loader in the loop, and one chunk."""

import os
import statistics
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers

import handloom
from bench.commands import scratch
from handloom.evaluation.offline import cases
from handloom.evaluation.scenes import render_scenes
from handloom.models.vla.backbone import Backbone
from handloom.models.vla.text import Text
from handloom.serving.vla import speed_up

# PaliGemma 2 3B. Its text is Gemma 2 2B, which is what the configuration's defaults describe.
VISION = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
TEXT = {"model_type": "gemma2", "vocab_size": 257_216, "hidden_size": 2304}
TOY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
STEPS, CALLS = 6, 30


def random_backbone(is_toy: bool) -> tuple[Backbone, Text]:
    vision, text = (TOY, TEXT | TOY | {"num_key_value_heads": 1}) if is_toy else (VISION, TEXT)
    vision = vision | {"image_size": 224, "patch_size": 14, "vision_use_head": False}
    config = transformers.PaliGemmaConfig(vision_config=vision, text_config=text, projection_dim=text["hidden_size"])
    return Backbone(config.to_dict()), Text(None)


def run(data: Path) -> None:
    if is_toy := not torch.cuda.is_available():
        print(
            "There is no CUDA device. A toy of the same kind goes through the same steps, and its figures mean nothing."
        )
    toy = {"batch_size": 4, "depth": 1, "width": 32, "heads": 2} if is_toy else {}
    with (
        scratch() as folder,
        patch.dict(os.environ, HANDLOOM_CACHE=str(folder / "cache")),
        patch.object(Backbone, "pretrained", lambda name: random_backbone(is_toy)),
    ):
        handloom.cache(reaches := render_scenes(folder / "reaches", count=10 if is_toy else 100, reaches=True))
        trained = handloom.train("vla", reaches, folder / "run", preset="paper", steps=STEPS, frozen_steps=0, **toy)
        print(f"Training: {trained.batch_size / statistics.median(trained.step_times_s[2:]):.1f} samples/s")
        policy, actions = handloom.HandPolicy(folder / "run"), {}
        case = next(cases(policy, reaches, 10, everything=True))
        for parameter in policy.model.expert.parameters():  # it is still nearly silent, and silence is always equal
            parameter.data += 0.02 * torch.randn_like(parameter)
        for name in ("plain", "fast"):
            times_ms = []
            if name == "fast":
                speed_up(policy.model)
            for _ in range(CALLS):
                start_s, prediction = time.perf_counter(), policy.predict(case.rgb, case.truth)
                times_ms.append(1e3 * (time.perf_counter() - start_s))
            actions[name] = policy.normalisers[policy.source]["action"](prediction.actions)
            print(f"One chunk, {name}: {statistics.median(times_ms[5:]):.1f} ms")
    print(
        f"The two differ by {np.linalg.norm(actions['fast'] - actions['plain']) / np.linalg.norm(actions['plain']):.2%}"
    )
