"""Encodes an episode's pictures into the work folder, once."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from handloom.episode import HEAD, Clip, Episode
from handloom.files import digest, write_json
from handloom.lerobot.stats import Stats, image_stats, sample_rows
from handloom.pipeline.executor import Workers
from handloom.video.probe import probe
from handloom.video.read import Picture
from handloom.video.write import write

VERSION = 1


@dataclass(frozen=True)
class StorePictures:
    """The episode's clip becomes the encoded file, which later stages can seek in cheaply."""

    folder: Path
    workers: Workers

    def __call__(self, episode: Episode) -> Iterator[Episode]:
        clip = episode.clips[HEAD]
        lens = clip.lens if clip.undistorts else None
        key = digest(VERSION, episode.fps, episode.start_row, len(episode), clip.canvas, lens)
        path = self.folder / f"pictures-{key}.mp4"
        if not (path.exists() and path.with_suffix(".json").exists()):
            self.workers.run(_encode, clip, episode.fps, path)
        stored = Clip(video=probe(path), frames=np.arange(len(episode)), lens=clip.pinhole, canvas=clip.canvas)
        yield replace(episode, clips={HEAD: stored})


def stored_stats(clip: Clip) -> Stats:
    return {
        name: np.array(value) for name, value in json.loads(clip.video.path.with_suffix(".json").read_bytes()).items()
    }


def _encode(clip: Clip, fps: int, path: Path) -> None:
    rows, sample = set(sample_rows(len(clip.frames)).tolist()), []

    def pictures() -> Iterator[Picture]:
        for row, picture in enumerate(clip.read()):
            if row in rows:
                sample.append(picture.rgb[::4, ::4].copy())
            yield picture

    write(path, pictures(), fps)
    write_json(path.with_suffix(".json"), image_stats(sample, len(clip.frames)))
