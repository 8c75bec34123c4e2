"""Brings one input to the new dataset's rate and sizes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from handloom.episode import Clip
from handloom.errors import HandloomError
from handloom.geometry.rates import action_rows, resampled_rows, throughout
from handloom.lerobot import layout
from handloom.lerobot.layout import Features, is_depth, video_feature, video_keys
from handloom.lerobot.schema import size_of
from handloom.lerobot.tables import to_column, to_numpy
from handloom.pipeline.inspection.merging import Signature
from handloom.video.probe import probe
from handloom.video.read import letterbox, scaled, sized
from handloom.video.remux import FAITHFUL_CRF, Excerpt
from handloom.video.write import write

Size = tuple[int, int]


@dataclass(frozen=True)
class Fit:
    fps: float
    step: float = 1.0  # old rows in a new one
    sizes: dict[str, tuple[Size, Size]] = field(default_factory=dict)  # old and new, of the cameras to encode again

    def signature(self, old: Signature) -> Signature:
        cameras = {key: video_feature(new, self.fps) for key, (_, new) in self.sizes.items()}
        return replace(old, fps=self.fps, features=old.features | cameras)

    def rows(self, length: int) -> np.ndarray:
        return resampled_rows(length, self.step)

    @property
    def scale_and_shift(self) -> tuple[np.ndarray, np.ndarray]:
        """From old pixels to new ones. A dataset that states its lens has one camera."""
        old, new = next(iter(self.sizes.values()), ((2, 2), (2, 2)))
        left, top, *size = letterbox(old, new)
        return np.divide(size, old), np.array([left, top])

    def motion(self, old: pa.Table, rows: np.ndarray, new: pa.Table, features: Features) -> pa.Table:
        """`new` holds `rows` of `old`. Its actions come to lead to its own next rows, and its lens follows the size."""
        values = {}
        if layout.INTRINSICS in features and self.sizes:
            scale, shift = self.scale_and_shift
            values[layout.INTRINSICS] = to_numpy(new[layout.INTRINSICS]) * np.tile(scale, 2) + [0, 0, *shift]
        last = action_rows(np.append(rows, min(rows[-1] + np.ceil(self.step), len(old))).astype(int))
        if layout.ACTION in features and self.step != 1:
            values[layout.ACTION] = to_numpy(old[layout.ACTION])[last]
            if layout.CAMERA_POSE in features and features[layout.ACTION].get("names") == layout.ARM_NAMES:
                from handloom.geometry.poses import from_xyz_wxyz, invert, moved_arms  # SciPy would slow every convert

                cameras = from_xyz_wxyz(to_numpy(old[layout.CAMERA_POSE]))
                moved = moved_arms((invert(cameras[rows]) @ cameras[last])[:, None], values[layout.ACTION])
                arms, stored = moved.reshape(-1, 2, 8), values[layout.ACTION].reshape(-1, 2, 8)
                arms[..., 3:7] *= np.sign((arms[..., 3:7] * stored[..., 3:7]).sum(2, keepdims=True))
                values[layout.ACTION] = arms
            if layout.VALID_ACTION in features:
                values[layout.VALID_ACTION] = throughout(to_numpy(old[layout.VALID_ACTION]) > 0, rows, last)
        columns = {name: new[name] for name in new.column_names}
        return pa.table(columns | {name: to_column(each, features[name]) for name, each in values.items()})

    def pictures(self, key: str, excerpt: Excerpt, path: Path) -> Excerpt:
        rows = self.rows(excerpt.count)
        clip = replace(Clip.plain(probe(excerpt.path), excerpt.start + rows), canvas=self.sizes[key][1])
        write(path, clip.read(), self.fps, crf=FAITHFUL_CRF)
        return Excerpt(path, 0, len(rows), whole=True)


def common_sizes(inputs: list[tuple[Signature, float]], wanted: int | Size | None) -> dict[str, Size]:
    """By camera. Each input comes with its duration, by which the commonest size is found."""
    seen: dict[str, Counter[Size]] = defaultdict(Counter)
    for signature, duration_s in inputs:
        for key in video_keys(signature.features):
            seen[key][size_of(signature.features[key])] += 1 + round(duration_s)
    usual = {key: counts.most_common(1)[0][0] for key, counts in seen.items()}
    return {key: sized(size, wanted) for key, size in usual.items()}


def fit_of(signature: Signature, fps: float, sizes: Mapping[str, Size]) -> Fit:
    fit = Fit(fps, 1.0 if abs(signature.fps - fps) < 1e-6 else signature.fps / fps)
    for key in video_keys(signature.features):
        old = size_of(signature.features[key])
        if fit.step != 1 or sizes.get(key, old) != old:
            if is_depth(signature.features[key]):
                raise HandloomError(f"{signature.name}: {key} is depth, which is not resampled. Use --drop-camera.")
            if (new := sizes.get(key, old)) != scaled(new, 1):
                raise HandloomError(f"{signature.name}: {key} would be {new[0]}x{new[1]}. Give an even --size.")
            fit.sizes[key] = old, new
    return fit
