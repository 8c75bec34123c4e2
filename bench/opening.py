"""`handloom.Dataset` on 100,000 episodes: the time to open, and a worker's own memory over an epoch."""

import os
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

import handloom
from bench.commands import scratch
from bench.episodes import tables
from tests.datasets import make_dataset


def own_mb() -> float:
    """Without mapped files, whose pages all workers share and the system can take back."""
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def epoch(dataset: handloom.Dataset, most: int) -> str:
    readings = []
    for part in np.array_split(np.random.default_rng(0).permutation(len(dataset))[:most].copy(), 5):
        for number in part.tolist():
            dataset[number]
        readings.append(f"{own_mb():.0f}")
    return f"{', '.join(readings)} MB after each fifth of {min(most, len(dataset)):,} samples"


def run(data: Path) -> None:
    with scratch() as folder, patch.dict(os.environ, HANDLOOM_CACHE=str(folder / "cache")):
        for version in ("v3.0", "v2.1"):
            root, times_s = tables(folder / version, 100_000, version), []
            for _ in range(2):
                start_s, dataset = time.perf_counter(), handloom.Dataset(root)
                times_s.append(time.perf_counter() - start_s)
            print(f"{version}: {times_s[0]:.1f} s the first time, then {times_s[1]:.2f} s; {epoch(dataset, 500_000)}")
        videos = handloom.Dataset(make_dataset(folder / "videos", lengths=[30] * 300))
        print(f"300 videos: {epoch(videos, len(videos))}")
