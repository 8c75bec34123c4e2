"""`handloom.Dataset`: LeRobotDataset's items, from any version of the format."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from handloom.errors import BadInput, HandloomError
from handloom.lerobot.findings import ranges
from handloom.lerobot.layout import camera_keys, is_depth
from handloom.lerobot.paths import locate
from handloom.lerobot.rows import TOLERANCE_S
from handloom.loading.index import Index, index_of
from handloom.loading.pictures import Pictures
from handloom.video.stills import decode_image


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
        self.root = locate(root).absolute()
        self._index = Index(index_of(self.root))
        self.fps, self.features = self._index.fps, self._index.features
        self.camera_keys, self.image_transforms = camera_keys(self.features), image_transforms
        if depth := [key for key in self.camera_keys if is_depth(self.features[key])]:
            raise HandloomError(f"{root}: {depth[0]} is depth, which does not load. Use `convert --drop-camera`.")
        if size is not None and (np.shape(size) != (2,) or min(size) < 1):
            raise HandloomError(f"size is {size!r}. Give a width and a height, such as (320, 240).")
        self._pictures = Pictures(size and (int(size[0]), int(size[1])), return_uint8)
        self._steps = {name: self._as_steps(name, times_s) for name, times_s in (delta_timestamps or {}).items()}
        self._episodes = self._chosen(episodes)
        self._ends = self._episodes[:, 2].cumsum()
        self.num_episodes, self.num_frames = len(self._ends), int(self._ends[-1])

    def _as_steps(self, name: str, times_s: Sequence[float]) -> np.ndarray:
        if name not in self.features:
            raise HandloomError(f"delta_timestamps: there is no {name!r}. There are: {', '.join(self.features)}.")
        exact = np.array(times_s, float).ravel() * self.fps
        if not len(exact) or not (np.abs(exact - exact.round()) <= TOLERANCE_S * self.fps).all():
            raise HandloomError(f"delta_timestamps: {name} needs a list of multiples of 1/{self.fps:g} s.")
        return exact.round().astype(np.int64)

    def _chosen(self, episodes: Iterable[int] | None) -> np.ndarray:
        listed, faults = self._index.episodes, self._index.faults
        known = {*listed[:, 0].tolist(), *faults}
        wanted = known if episodes is None else set(map(operator.index, episodes))
        if not wanted or wanted - known:
            given = ranges(sorted(wanted - known)) or "at all"
            raise HandloomError(f"episodes: there is no episode {given}. Choose from {ranges(sorted(known))}.")
        if broken := sorted(wanted & faults.keys()):
            raise HandloomError(
                f"{self.root}: episode {broken[0]}: {faults[broken[0]]}. "
                f"Leave {ranges(broken)} out of `episodes`, or see what `handloom check` advises."
            )
        return listed[np.isin(listed[:, 0], list(wanted))]

    def __len__(self) -> int:
        return self.num_frames

    def __getitem__(self, number: int) -> dict[str, Any]:
        number = range(len(self))[number]
        position = int(np.searchsorted(self._ends, number, side="right"))
        episode, first, length = self._episodes[position].tolist()
        frame, item = number - int(self._ends[position]) + length, {}
        for name in (*self._index.arrays, *self._index.others.column_names):
            frames = frame + self._steps[name] if name in self._steps else np.array([frame])
            try:
                values = self._values(name, first, frames.clip(0, length - 1))
            except BadInput as error:
                raise HandloomError(f"{self.root}: episode {episode}, {name}: {error}") from error
            # LeRobot drops the axis of time from a video's window of one step, but not from a column's.
            is_single = name not in self._steps or (len(frames) == 1 and self.features[name]["dtype"] == "video")
            item[name] = values[0] if is_single else values
            if name in self._steps:
                item[f"{name}_is_pad"] = torch.from_numpy((frames < 0) | (frames >= length))
            if self.image_transforms and name in self.camera_keys:
                item[name] = self.image_transforms(item[name])
        return item | {"task": self._index.tasks[int(self._index.arrays["task_index"][first + frame])]}

    def _values(self, name: str, first: int, frames: np.ndarray) -> Any:
        index = self._index
        if name not in self.camera_keys:
            if name in index.arrays:
                return torch.from_numpy(index.arrays[name][first + frames])
            return [index.others[name][first + frame].as_py() for frame in frames.tolist()]
        frames, places = np.unique(frames, return_inverse=True)
        if name in index.arrays:
            routes = index.arrays[name][first + frames]
            pictures = self._pictures.decode(
                self.root / index.videos[routes[0, 0]], index.folder.name, routes[:, 1:], frames
            )
        else:
            pictures = (decode_image(index.others[name][first + n]["bytes"].as_py(), n) for n in frames.tolist())
        return torch.from_numpy(self._pictures.stack(pictures, places))
