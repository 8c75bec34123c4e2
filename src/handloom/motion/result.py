"""The motion of a camera and two hands, and its file."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from handloom.arrays import open_npz
from handloom.files import atomic
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import ANGLES, Skeleton, vitra_angles
from handloom.geometry.lens import Lens
from handloom.geometry.poses import blend, identity, transform

FORMAT_VERSION = 1
_ROWS = ("timestamp_s", "world_from_camera", "valid_camera", "broken", "camera_from_wrist", "angles_rad", "valid")


@dataclass(frozen=True, kw_only=True)
class Motion:
    timestamp_s: Float[np.ndarray, " time"]
    world_from_camera: Float[np.ndarray, "time 4 4"]
    valid_camera: Bool[np.ndarray, " time"]
    broken: Bool[np.ndarray, " time"]  # nothing links this row to the last: a cut, a gap or a lost camera
    camera_from_wrist: Float[np.ndarray, "time 2 4 4"]
    angles_rad: Float[np.ndarray, "time 2 21"]
    valid: Bool[np.ndarray, "time 2"]
    skeleton: Skeleton
    lens: Lens
    focal_source: str = ""
    scale_source: str = "unknown"
    camera_moves: bool = False

    @classmethod
    def empty(cls, timestamp_s: Float[np.ndarray, " time"], skeleton: Skeleton, lens: Lens) -> Self:
        count = len(timestamp_s)
        return cls(
            timestamp_s=timestamp_s,
            world_from_camera=identity(count),
            valid_camera=np.zeros(count, bool),
            broken=np.zeros(count, bool),
            camera_from_wrist=identity(2 * count).reshape(count, 2, 4, 4),
            angles_rad=np.zeros((count, 2, ANGLES)),
            valid=np.zeros((count, 2), bool),
            skeleton=skeleton,
            lens=lens,
        )

    def __len__(self) -> int:
        return len(self.timestamp_s)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ROWS})

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        rows = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ROWS}
        return replace(next((part for part in parts if part.scale_source != "unknown"), parts[0]), **rows)  # type: ignore[arg-type]

    @property
    def joints_camera(self) -> Float[np.ndarray, "time 2 21 3"]:
        local = np.stack([self.skeleton.joints(self.angles_rad[:, side], side) for side in (LEFT, RIGHT)], 1)
        return transform(self.camera_from_wrist, local)

    @property
    def finger_angles(self) -> Float[np.ndarray, "time 2 15 3"]:
        return vitra_angles(self.angles_rad.reshape(-1, ANGLES)).reshape(-1, 2, 15, 3)

    def at(self, time_s: Float[np.ndarray, " row"]) -> Self:
        """Interpolates. A time between two rows is valid only if both are, and nothing broke between them."""
        position = np.interp(time_s, self.timestamp_s, np.arange(len(self)))
        position = np.where(np.abs(position - position.round()) < 0.02, position.round(), position)
        before, after = np.floor(position).astype(int), np.ceil(position).astype(int)
        share, stretch = position - before, np.cumsum(self.broken)
        linked = stretch[before] == stretch[after]
        wrists = [blend(poses[before], poses[after], share) for poses in self.camera_from_wrist.swapaxes(0, 1)]
        return replace(
            self,
            timestamp_s=time_s,
            world_from_camera=blend(self.world_from_camera[before], self.world_from_camera[after], share),
            valid_camera=self.valid_camera[before] & self.valid_camera[after] & linked,
            broken=np.diff(stretch[before], prepend=stretch[before[0]]) > 0,
            camera_from_wrist=np.stack(wrists, 1),
            angles_rad=self.angles_rad[before] + share[:, None, None] * np.subtract(*self.angles_rad[[after, before]]),
            valid=self.valid[before] & self.valid[after] & linked[:, None],
        )

    def save(self, path: Path, segments: Int[np.ndarray, "segment 3"] | None = None) -> None:
        """With `segments` it is a user's `track` file, which also spells out what the rest implies."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays |= asdict(arrays.pop("skeleton")) | {"format_version": FORMAT_VERSION}
        lens = arrays.pop("lens")
        arrays |= {"intrinsics": lens.matrix, "distortion": lens.distortion, "image_size": (lens.width, lens.height)}
        if segments is not None:
            seen = self.valid[..., None, None]
            arrays["segments"] = segments
            arrays["joints_camera"] = np.where(seen, self.joints_camera, np.nan)
            arrays["finger_angles"] = np.where(seen, self.finger_angles, np.nan)
        with atomic(path) as scratch:
            np.savez(scratch, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with open_npz(path) as file:
            (fx, _, cx), (_, fy, cy), _ = file["intrinsics"].tolist()
            width, height = file["image_size"].tolist()
            return cls(
                **{name: file[name] for name in _ROWS},
                **{name: file[name].item() for name in ("focal_source", "scale_source", "camera_moves")},
                skeleton=Skeleton(file["bases_m"], file["lengths_m"]),
                lens=Lens(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, distortion=float(file["distortion"])),
            )
