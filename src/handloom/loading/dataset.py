"""`handloom.Dataset`: LeRobotDataset's items, from any version of the format."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from handloom.errors import HandloomError
from handloom.lerobot.layout import camera_keys
from handloom.lerobot.paths import locate
from handloom.lerobot.rows import TOLERANCE_S
from handloom.loading.index import Index
from handloom.loading.pictures import Pictures


class Dataset(torch.utils.data.Dataset):
    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        episodes: Iterable[int] | None = None,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None = None,
        return_uint8: bool = False,
        size: tuple[int, int] | None = None,
    ) -> None:
        """`root` is a folder or a Hub id. `size` is the width and height to which every picture is stretched."""
        self._index = Index.of(locate(root))
        self.root, self.fps, self.features = self._index.root, self._index.fps, self._index.features
        self.camera_keys, self.image_transforms = camera_keys(self.features), image_transforms
        if size is not None and (np.shape(size) != (2,) or min(size) < 1):
            raise HandloomError(f"size is {size!r}. Give a width and a height, such as (320, 240).")
        size, self.return_uint8 = size and (int(size[0]), int(size[1])), return_uint8
        self._pictures = {key: Pictures(self._index, key, size) for key in self.camera_keys}
        self._steps = {name: self._as_steps(name, times_s) for name, times_s in (delta_timestamps or {}).items()}
        self._episodes = self._index.select(episodes)
        self._ends = self._episodes[:, 2].cumsum()
        self.num_episodes, self.num_frames = len(self._ends), int(self._ends[-1])

    def _as_steps(self, name: str, times_s: Sequence[float]) -> np.ndarray:
        if name not in self.features:
            raise HandloomError(f"delta_timestamps: there is no {name!r}. There are: {', '.join(self.features)}.")
        exact = np.array(times_s, float).ravel() * self.fps
        if not len(exact) or not (np.abs(exact - exact.round()) <= TOLERANCE_S * self.fps).all():
            raise HandloomError(f"delta_timestamps: {name} needs a list of multiples of 1/{self.fps:g} s.")
        return exact.round().astype(np.int64)

    def __len__(self) -> int:
        return self.num_frames

    def __getitem__(self, number: int) -> dict[str, Any]:
        number = range(len(self))[number]
        position = int(np.searchsorted(self._ends, number, side="right"))
        _, first, length = self._episodes[position].tolist()
        frame, item = number - int(self._ends[position]) + length, {}
        alone = np.array([first + frame])
        for name in (*self._index.arrays, *self._index.others.column_names):
            if name in self._steps:
                frames = frame + self._steps[name]
                values = self._values(name, first + frames.clip(0, length - 1))
                # LeRobot drops the axis of time from a video's window of one step, but not from a column's.
                item[name] = values[0] if len(frames) == 1 and self.features[name]["dtype"] == "video" else values
                item[f"{name}_is_pad"] = torch.from_numpy((frames < 0) | (frames >= length))
            else:
                item[name] = self._values(name, alone)[0]
            if self.image_transforms and name in self._pictures:
                item[name] = self.image_transforms(item[name])
        return item | {"task": self._index.task(first + frame)}

    def _values(self, name: str, rows: np.ndarray) -> Any:
        if name in self._pictures:
            return torch.from_numpy(self._pictures[name].stack(rows, uint8=self.return_uint8))
        if name in self._index.arrays:
            return torch.from_numpy(self._index.arrays[name][rows])
        return [self._index.others[name][row].as_py() for row in rows.tolist()]
