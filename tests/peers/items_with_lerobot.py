"""Run by an official lerobot's own Python: saves some of its items."""

import json
import sys

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

items = []
for root, windows, numbers in json.loads(sys.argv[1]):
    dataset = LeRobotDataset("local/x", root, delta_timestamps=windows, video_backend="pyav")
    items.append([dataset[number] for number in numbers])
torch.save(items, sys.argv[2])
