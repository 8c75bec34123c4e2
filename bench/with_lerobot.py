"""Run by lerobot 0.6.1's own Python."""

import sys
from pathlib import Path

import av
import numpy as np
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

CAMERAS = ("top", "left", "right")


def record(out: Path, source: str, rows: int, episodes: int) -> None:
    with av.open(source) as video:
        pictures = [frame.to_ndarray(width=640, height=480, format="rgb24") for frame in video.decode(video=0)]
    joints = {"dtype": "float32", "shape": (14,), "names": [f"joint_{number}" for number in range(14)]}
    camera = {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    features = {"observation.state": joints, "action": joints} | {f"observation.images.{n}": camera for n in CAMERAS}
    # Its fastest way, with a queue that is long enough to drop no frame.
    dataset = LeRobotDataset.create(
        "local/x", 30, features=features, root=out, streaming_encoding=True, encoder_queue_maxsize=rows
    )
    for episode in range(episodes):
        for row in range(rows):
            angles = np.sin(np.arange(14) + episode + row / 30).astype(np.float32)
            seen = {f"observation.images.{name}": pictures[(row + episode) % len(pictures)] for name in CAMERAS}
            dataset.add_frame({"observation.state": angles, "action": angles, "task": "Pick", **seen})
        dataset.save_episode()
    dataset.finalize()


def opened(root: str) -> LeRobotDataset:
    return LeRobotDataset("local/x", root, video_backend="pyav")


if __name__ == "__main__":
    verb, out, *inputs = sys.argv[1:]
    if verb == "record":
        record(Path(out), inputs[0], int(inputs[1]), int(inputs[2]))
    elif verb == "drop":
        delete_episodes(opened(inputs[0]), [1], output_dir=out, repo_id="local/y")
    else:
        merge_datasets([opened(root) for root in inputs], "local/y", output_dir=out)
