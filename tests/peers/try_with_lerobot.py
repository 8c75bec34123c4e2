"""Run by an official lerobot's own Python: loads each dataset's rows, and says what came of it."""

import json
import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata

step, results = int(sys.argv[1]), {}
for root in sys.argv[2:]:
    try:
        meta = LeRobotDatasetMetadata("local/x", root)
        window = {"action": [0, 1 / meta.fps]} if "action" in meta.features else None
        dataset = LeRobotDataset("local/x", root, delta_timestamps=window, video_backend="pyav")
        numbers = [int(each) for each in dataset.hf_dataset["episode_index"]]
        rows = [
            row for row, own in enumerate(numbers) if row % step == 0 or numbers[max(row - 1, 0) : row + 2] != [own] * 3
        ]
        results[root] = {"rows": rows, "items": []}
        for item in (dataset[row] for row in rows):
            lines = {
                key: (255 * item[key][1, item[key].shape[1] // 2]).round().tolist() for key in dataset.meta.camera_keys
            }
            shapes = {key: list(getattr(value, "shape", ())) for key, value in item.items()}
            results[root]["items"].append(
                {
                    "task": str(item["task"]),
                    "lines": lines,
                    "shapes": shapes,
                    "action": window and item["action"].tolist(),
                }
            )
    except Exception as error:
        results[root] = {"error": repr(error)[:300]}
print(json.dumps(results))
