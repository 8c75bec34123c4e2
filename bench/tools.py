"""LeRobot datasets: whole commands, against lerobot 0.6.1 and lerobot-doctor."""

import shutil
from pathlib import Path

import av
import h5py
import numpy as np

from bench.commands import HANDLOOM, PEERS, Cost, scratch, timed
from bench.episodes import tables

SOURCE = "egodex/insert_remove_2.mp4"
ROWS, EPISODES, COPIES = 120, 8, 20
TABLE_CHECKS = "metadata,temporal,actions,statistics,episodes,consistency,training,anomalies"


def lerobot(*arguments: object) -> Cost:
    script = Path(__file__).with_name("with_lerobot.py")
    return timed("env", "HF_HUB_OFFLINE=1", PEERS / "lerobot-0.6.1/bin/python", script, *arguments)


def show(job: str, ours: Cost, peer: Cost) -> None:
    costs = [f"{cost.cpu_s:6.2f} cpu-s {cost.wall_s:6.2f} s" for cost in (ours, peer)]
    ratios = f"{peer.cpu_s / ours.cpu_s:5.1f}x, {peer.wall_s / ours.wall_s:5.1f}x"
    print(f"{job:36} ours {costs[0]}   peer {costs[1]}   {ratios}", flush=True)


def same_as_logs(folder: Path, source: Path) -> Path:
    """What `record` gives lerobot, as ALOHA's files of raw pictures."""
    with av.open(str(source)) as video:
        pictures = np.array(
            [frame.to_ndarray(width=640, height=480, format="rgb24") for frame in video.decode(video=0)]
        )
    folder.mkdir()
    for episode in range(EPISODES):
        with h5py.File(folder / f"episode_{episode}.hdf5", "w") as file:
            file["observations/qpos"] = file["action"] = np.sin(np.arange(14) + episode + np.arange(ROWS)[:, None] / 30)
            for camera in ("top", "left", "right"):
                file[f"observations/images/{camera}"] = pictures[(np.arange(ROWS) + episode) % len(pictures)]
    (folder / "run.toml").write_text("source_fps = 30")
    return folder


def run(data: Path) -> None:
    with scratch() as folder:
        small, large, out = folder / "small", folder / "large", folder / "out"

        def pair(job: str, ours: tuple[object, ...], theirs: tuple[object, ...]) -> None:
            peer = lerobot(theirs[0], folder / "theirs", *theirs[1:])
            show(job, timed(HANDLOOM, *ours, "-o", out), peer)
            for made in (out, folder / "theirs"):
                shutil.rmtree(made)

        logs, recorded = (
            same_as_logs(folder / "logs", data / SOURCE),
            lerobot("record", small, data / SOURCE, ROWS, EPISODES),
        )
        flags = ("--format", "v3.0", "--config", logs / "run.toml", "-o")
        ours = timed(HANDLOOM, "curate", "--no-report", logs, *flags, folder / "written", "--review", "none")
        show(f"Write {ROWS * EPISODES} rows of 3 cameras", ours, recorded)
        show(
            "  and review their content",
            timed(HANDLOOM, "curate", "--no-report", logs, *flags, folder / "reviewed"),
            recorded,
        )
        pair(f"Drop 1 of {EPISODES} episodes", ("convert", small, "--drop-episodes", 1), ("drop", small))
        pair(f"Merge 2 x {EPISODES} episodes", ("convert", small, small), ("merge", small, small))
        timed(HANDLOOM, "convert", *[small] * COPIES, "-o", large)
        pair(f"Merge 2 x {EPISODES * COPIES} episodes", ("convert", large, large), ("merge", large, large))
        for root in (
            data / "lerobot/rebot_b601_v30",
            data / "lerobot/agibot_gong_v30",
            tables(folder / "1000", 1000, "v3.0"),
        ):
            peer = timed(
                PEERS / "lerobot-doctor/bin/lerobot-doctor", "check", root, "--checks", TABLE_CHECKS, ok=(0, 1)
            )
            show(f"Check the tables of {root.name}", timed(HANDLOOM, "check", root, "--no-video", ok=(0, 1)), peer)
