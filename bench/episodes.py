"""Many episodes of 100 rows and 14 joints, without cameras: time and peak memory."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from bench.commands import HANDLOOM, scratch, timed
from handloom.lerobot.formats import WRITERS
from handloom.lerobot.layout import ACTION, STATE, vector
from handloom.lerobot.modality import describe
from handloom.lerobot.tables import to_column
from handloom.lerobot.write import EpisodeData

ROWS = 100


def tables(root: Path, episodes: int, version: str) -> Path:
    joints = vector([f"joint_{number}" for number in range(14)])
    writer = WRITERS[version](root, 30, {STATE: joints, ACTION: joints})
    for episode in range(episodes):
        angles = to_column(np.sin(np.arange(14) + episode + np.arange(ROWS)[:, None] / 30), joints)
        tasks = np.full(ROWS, writer.task_index(f"Task {episode % 50}"))
        writer.add(
            EpisodeData(table=pa.table({STATE: angles, ACTION: angles}), task_indices=tasks, videos={}, image_stats={})
        )
    writer.finish(describe(writer.features), {})
    return root


def run(data: Path) -> None:
    for episodes in (10_000, 100_000):
        with scratch() as folder:
            new, old = tables(folder / "v3.0", episodes, "v3.0"), folder / "v2.1"
            jobs = {
                "check v3.0": ("check", new),
                "convert v3.0 to v2.1": ("convert", new, "--format", "v2.1", "-o", old),
                "check v2.1": ("check", old),
                "convert v2.1 to v3.0": ("convert", old, "--format", "v3.0", "-o", folder / "out"),
            }
            for job, arguments in jobs.items():
                cost = timed(HANDLOOM, *arguments)
                print(f"{episodes:7,} episodes  {job:22} {cost.cpu_s:6.1f} cpu-s {cost.peak_gb:5.2f} GB", flush=True)
