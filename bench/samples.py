"""Run by either loader's Python. Prints the processor time of a sample in random order, for each kind of window."""

import sys
import time

import numpy as np
import torch

WINDOWS = {"one frame": ([0], 200), "8 consecutive": (range(8), 60), "33 at stride 6": (range(0, 198, 6), 20)}
CAMERAS = [f"observation.images.{name}" for name in ("top", "left", "right")]

if __name__ == "__main__":
    torch.set_num_threads(1)  # as in a DataLoader's worker
    if sys.argv[1] == "ours":
        from handloom import Dataset as load
    else:
        from functools import partial

        from lerobot.datasets.lerobot_dataset import LeRobotDataset

        load = partial(LeRobotDataset, "local/x", video_backend=sys.argv[1])
    for steps, count in WINDOWS.values():
        dataset = load(sys.argv[2], delta_timestamps={key: [step / 30 for step in steps] for key in CAMERAS})
        dataset[0]
        start_s = time.process_time()
        for number in np.random.default_rng(0).integers(len(dataset), size=count).tolist():
            dataset[number]
        print(f"\nms {1e3 * (time.process_time() - start_s) / count}")
