"""Run by an official lerobot's own Python: records a small dataset."""

import inspect
import sys

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

joints = {"dtype": "float32", "shape": (3,), "names": ["shoulder.pos", "elbow.pos", "gripper.pos"]}
camera = {"shape": (96, 128, 3), "names": ["height", "width", "channels"]}
features = {"observation.state": joints, "action": joints, "grid": {"dtype": "float32", "shape": (2, 3), "names": None}}
features |= {
    "observation.images.top": camera | {"dtype": "video"},
    "observation.images.side": camera | {"dtype": "image"},
}

if __name__ == "__main__":
    dataset = LeRobotDataset.create("local/x", 30, features=features, root=sys.argv[1])
    for episode in range(3):
        for row in range(40 + 5 * episode):
            angles = np.array([np.sin(row / 9 + episode), np.cos(row / 7), row > 20], np.float32)
            picture = np.full((96, 128, 3), (60, 110, 90), np.uint8)
            picture[20:60, row : row + 40] = (230, 200, 40)
            frame = {"observation.state": angles, "action": angles, "grid": np.full((2, 3), row, np.float32)}
            frame |= {"observation.images.top": picture, "observation.images.side": picture}
            if "task" in inspect.signature(dataset.add_frame).parameters:
                dataset.add_frame(frame, task=f"Task {episode % 2}")
            else:
                dataset.add_frame(frame | {"task": f"Task {episode % 2}"})
        dataset.save_episode()
    getattr(dataset, "finalize", lambda: None)()
