"""Encodes and measures an episode's pictures into the work folder, once."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from handloom.arrays import open_npz
from handloom.episode import Clip, Episode
from handloom.files import atomic, digest, write_json
from handloom.judges.matcher import Matcher
from handloom.lerobot.stats import ImageStats, image_stats, sample_rows
from handloom.pipeline.executor import Workers, in_order
from handloom.quality import scores
from handloom.quality.scores import Scores
from handloom.video.probe import probe
from handloom.video.read import Picture
from handloom.video.write import write

VERSION = 2
BLOCK_S = 60


@dataclass(frozen=True)
class StorePictures:
    """The episode's clips become the encoded files, which later stages can seek in cheaply."""

    folder: Path
    workers: Workers

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        stored = in_order(partial(self._stored, episode), episode.clips, max(len(episode.clips), 1))
        yield replace(episode, clips=dict(zip(episode.clips, stored, strict=True)))

    def _stored(self, episode: Episode, camera: str) -> Clip:
        clip = episode.clips[camera]
        lens = clip.lens if clip.undistorts else None
        seen = picture_key(episode, camera)
        path = self.folder / f"pictures-{digest(VERSION, episode.fps, seen, clip.canvas, lens)}.mp4"
        if not (path.exists() and path.with_suffix(".json").exists()):
            self.workers.run(_encode, clip, episode.fps, path)
        return Clip(
            video=self.workers.run(probe, path), frames=np.arange(len(episode)), lens=clip.pinhole, canvas=clip.canvas
        )


@dataclass(frozen=True)
class StoreScores:
    """Measures a clip once, so that a changed limit needs no decoding. Workers share a long one block by block."""

    folder: Path
    workers: Workers
    _loaded: dict[str, Scores] = field(default_factory=dict)

    def __call__(self, episode: Episode, camera: str) -> Scores:
        key, clip = digest(scores.VERSION, episode.fps, picture_key(episode, camera)), episode.clips[camera]
        if key not in self._loaded:
            rows, paths, jobs = BLOCK_S * episode.fps, [], []
            for start in range(0, len(episode), rows):
                paths.append(self.folder / f"scores-{key}-{start}.npz")
                if not (paths[-1].exists() and paths[-1].with_suffix(".jpegs").exists()):
                    block = replace(clip, frames=clip.frames[max(start - 1, 0) : start + rows])
                    jobs.append(
                        self.workers.cores.submit(
                            partial(scores.measure, continues=start > 0), block, episode.fps, paths[-1]
                        )
                    )
            for job in jobs:
                job.result()
            self._loaded[key] = Scores.load(paths)
        return self._loaded[key]


@dataclass(frozen=True)
class StoreEmbeddings:
    """What the image-text model made of some glimpses."""

    matcher: Matcher

    def __call__(self, clip: Scores, glimpses: list[int]) -> np.ndarray:
        path = clip.files[0].with_name(f"seen-{digest(clip.files[0].name, self.matcher.model)}.npz")
        known = {}
        if path.exists():
            with open_npz(path) as stored:
                known = dict(zip(stored["numbers"].tolist(), stored["vectors"], strict=True))
        if new := sorted(set(glimpses) - known.keys()):
            known |= zip(new, self.matcher.pictures(map(clip.glimpse, new)), strict=True)
            with atomic(path) as scratch:
                np.savez(scratch, numbers=list(known), vectors=list(known.values()))
        return np.array([known[number] for number in glimpses])


def picture_key(episode: Episode, camera: str) -> str:
    """Names a clip's frames among those of its input. A mapping can give any camera any name."""
    return digest(episode.origin.get("cameras", {}).get(camera, camera), episode.clips[camera].frames.tolist())


def stored_stats(clip: Clip) -> ImageStats:
    return np.array(json.loads(clip.file.with_suffix(".json").read_bytes()))


def _encode(clip: Clip, fps: int, path: Path) -> None:
    rows, sample = set(sample_rows(len(clip.frames)).tolist()), []

    def pictures() -> Iterator[Picture]:
        for row, picture in enumerate(clip.read()):
            if row in rows:
                sample.append(picture.rgb[::4, ::4].copy())
            yield picture

    write(path, pictures(), fps)
    write_json(path.with_suffix(".json"), image_stats(sample))
