"""Run by an official lerobot's own Python: reads the ends of every episode, with an action window."""

import json
import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata

root, lengths = sys.argv[1], json.loads(sys.argv[2])
meta = LeRobotDatasetMetadata("local/x", root)
window = {"action": [step / meta.fps for step in range(16)]}
dataset = LeRobotDataset("local/x", root, delta_timestamps=window, video_backend="pyav")
ends = [sum(lengths[:index]) + row for index, length in enumerate(lengths) for row in (0, length - 1)]
items = [
    {
        "action": item["action"].tolist(),
        "padded": int(item["action_is_pad"].sum()),
        "task": item["task"],
        "line": (255 * item[meta.camera_keys[0]][1, item[meta.camera_keys[0]].shape[1] // 2]).tolist(),
    }
    for item in (dataset[row] for row in ends)
]
print(json.dumps({"rows": len(dataset), "items": items, "mean": meta.stats["action"]["mean"].tolist()}))
