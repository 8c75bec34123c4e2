"""Encodes and measures an episode's pictures into the work folder, once."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from handloom.episode import Clip, Episode
from handloom.files import digest, write_json
from handloom.lerobot.stats import ImageStats, image_stats, sample_rows
from handloom.pipeline.executor import Workers, in_order
from handloom.quality import scores
from handloom.quality.scores import Scores
from handloom.video.probe import probe
from handloom.video.read import Picture
from handloom.video.write import write

VERSION = 2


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
        return Clip(video=probe(path), frames=np.arange(len(episode)), lens=clip.pinhole, canvas=clip.canvas)


@dataclass(frozen=True)
class StoreScores:
    """Measures a clip once, so that a changed limit needs no decoding."""

    folder: Path
    workers: Workers

    def __call__(self, episode: Episode, camera: str) -> Scores:
        path = self.folder / f"scores-{digest(scores.VERSION, picture_key(episode, camera))}.npz"
        if not path.exists():
            self.workers.run(scores.measure, episode.clips[camera]).save(path)
        return Scores.load(path)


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
