"""Fills the cache of latents and prompts, with whatever it lacks."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from handloom.errors import HandloomError
from handloom.loading.canvas import CanvasWindow
from handloom.loading.latents import WINDOWS_A_FILE, LatentWindow
from handloom.loading.mixfile import Mix
from handloom.loading.source import Source
from handloom.models.wam.backbone import encoders
from handloom.progress import Progress
from handloom.training.ranks import Ranks, join_ranks
from handloom.training.settings import Given
from handloom.training.stages import Settings, settle, weighed


def latent_window(settings: Settings) -> LatentWindow:
    shared = {each.name: getattr(settings.window, each.name) for each in fields(CanvasWindow)}
    name = (
        str(folder.resolve())
        if (folder := Path(settings.backbone).expanduser() / "vae").is_dir()
        else settings.backbone
    )
    return LatentWindow(**shared, encoder=name, every=settings.latents_every or settings.chunk)


def _videos(window: CanvasWindow, source: Source, rows: list[int]) -> torch.Tensor | HandloomError:
    try:
        return torch.from_numpy(
            np.array([CanvasWindow.seen(window, source, row, np.random.default_rng(0))["video"] for row in rows])
        )
    except HandloomError as error:  # a worker would wrap it in a traceback
        return error


def fill(mix: Mix, settings: Settings, ranks: Ranks, progress: Progress) -> int:
    """The ranks share the work, and the cache. Returns how many windows it holds."""
    window, coder = latent_window(settings), encoders(settings.backbone, ranks.device)
    sources = [Source(each, mix.fps, window.sizes(each)) for each in mix.sources if each.weight]
    prompts = {"", *(window.prompts.at(each, row)[0] for each in sources for row in window.kept_rows(each).tolist())}
    lacking = [text for text in sorted(prompts)[ranks.rank :: ranks.count] if not window.text_file(text).exists()]
    for start in range(0, len(lacking), 16):
        progress("Encoding prompts", start, len(lacking))
        for text, tokens in zip(some := lacking[start : start + 16], coder.read(some), strict=True):
            window.write_text(text, tokens)
    files = [(each, first) for each in sources for first in range(0, len(window.kept_rows(each)), WINDOWS_A_FILE)]
    files = [each for each in files[ranks.rank :: ranks.count] if not window.video_file(*each).exists()]
    workers = settings.workers if settings.workers is not None else 4 * (ranks.device.type != "cpu")
    for done, (source, first) in enumerate(files):
        progress("Encoding windows", done, len(files))
        rows, latents = window.kept_rows(source)[first : first + WINDOWS_A_FILE].tolist(), []
        for video in DataLoader(
            rows, settings.micro_batch, collate_fn=partial(_videos, window, source), num_workers=workers
        ):
            if isinstance(video, HandloomError):
                raise video
            latents.append(coder.encode(video.to(ranks.device), []))
        window.write_videos(window.video_file(source, first), torch.cat(latents))
    ranks.gather(None)
    return sum(len(window.kept_rows(each)) for each in sources)


class Prepared(NamedTuple):
    canvas: tuple[int, int]
    windows: int  # that are encoded


def prepare(data: str, config: Path | None, flags: dict[str, Any], latents: bool, progress: Progress) -> Prepared:
    """For `train wam` with the same settings."""
    given, mix = Given.read(config, flags), Mix.open(data)
    with join_ranks(given.values.get("device")) as ranks:
        settings = settle(given, mix, None, None, ranks.device)
        return Prepared(settings.canvas, fill(weighed(mix, settings), settings, ranks, progress) if latents else 0)
