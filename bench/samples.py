"""Run by either loader's Python. Prints the processor time of a sample in random order, for each kind of window."""

import sys
import time

import numpy as np
import torch

WINDOWS = {"one frame": ([0], 200), "8 consecutive": (range(8), 60), "33 at stride 6": (range(0, 198, 6), 20)}
CAMERAS = [f"observation.images.{name}" for name in ("top", "left", "right")]

if __name__ == "__main__":
    torch.set_num_threads(1)  # as in a DataLoader's worker
    loader, root, size = sys.argv[1], sys.argv[2], tuple(map(int, sys.argv[3:])) or None
    if loader == "ours":
        from handloom import Dataset

        def load(**options: object) -> Dataset:
            return Dataset(root, size=size, **options)
    else:
        from lerobot.datasets.lerobot_dataset import LeRobotDataset
        from torchvision.transforms.v2 import Resize

        def load(**options: object) -> LeRobotDataset:
            resize = size and Resize(size[::-1])
            return LeRobotDataset("local/x", root, video_backend=loader, image_transforms=resize, **options)

    for steps, count in WINDOWS.values():
        dataset = load(delta_timestamps={key: [step / 30 for step in steps] for key in CAMERAS})
        dataset[0]
        count *= 10 if size and loader == "ours" else 1  # so that it takes long enough to time
        start_s = time.process_time()
        for number in np.random.default_rng(0).integers(len(dataset), size=count).tolist():
            dataset[number]
        print(f"\nms {1e3 * (time.process_time() - start_s) / count}")
