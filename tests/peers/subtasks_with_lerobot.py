"""Run by lerobot 0.6's own Python: prints each row's task, and the subtask that is active in it."""

import json
import sys

from lerobot.datasets.language_render import active_at
from lerobot.datasets.lerobot_dataset import LeRobotDataset

items = LeRobotDataset("local/x", sys.argv[1], video_backend="pyav")
found = [
    (item["task"], active_at(float(item["timestamp"]), persistent=item["language_persistent"], style="subtask"))
    for item in (items[row] for row in range(len(items)))
]
print(json.dumps([(task, subtask["content"]) for task, subtask in found]))
