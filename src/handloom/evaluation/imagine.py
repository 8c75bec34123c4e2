"""`predict` for the world-action model: the video that it imagines, and its first chunk of actions."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from handloom.errors import HandloomError
from handloom.files import Place, atomic
from handloom.models.wam.settings import VALUES
from handloom.serving.wam import WorldPolicy
from handloom.sources.photos import read_picture
from handloom.video.write import FromRgb, write

FORMAT_VERSION, MIN_HEIGHT_PX = 1, 384


@dataclass(frozen=True)
class Imagined:
    video: Path
    actions: Path | None
    frames: int


def _dreamt(policy: WorldPolicy, first: torch.Tensor, prompt: str, chunks: int, seed: int) -> np.ndarray:
    """Its own guesses stand in for real frames. Video never reads actions, so no state is needed."""
    rng, videos, nothing = np.random.default_rng(seed), [first], torch.zeros(1, VALUES, device=policy.device)
    for done in range(0, chunks, policy.settings.chunks):
        dream, latents = policy.dream(prompt), [policy.encoders.encode(videos[-1][:, -1:], [])]
        for _ in range(min(chunks - done, policy.settings.chunks)):
            dream.see(latents[-1])
            latents.append(dream.next_chunk(nothing, nothing.bool(), nothing.bool(), rng)[0])
        videos.append((127.5 * (1 + policy.encoders.decode(torch.cat(latents, 1))[:, 1:].clamp(-1, 1))).round().byte())
    return torch.cat(videos, 1)[0].permute(0, 2, 3, 1).cpu().numpy()


def _read_state(path: Path, count: int) -> np.ndarray:
    try:
        return np.array(json.loads(path.read_bytes()), float).reshape(count)
    except (ValueError, TypeError) as error:
        raise HandloomError(f"{path}: should be a JSON list of the state's {count} numbers.") from error


def imagine(
    run: Place,
    image: Place,
    out: Place,
    *,
    task: str,
    views: Sequence[Place] = (),
    state: Place | None = None,
    chunks: int | None = None,
    seed: int = 0,
    source: str | None = None,
    guidance: float | None = None,
) -> Imagined:
    """`image` is the run's first view, and `views` are its others, in order."""
    policy, paths = (
        WorldPolicy(run, source=source, guidance=guidance),
        [Path(each).expanduser() for each in (image, *views)],
    )
    if len(names := policy.source["views"]) != len(paths):
        raise HandloomError(
            f"{run}: sees {', '.join(names)}. Give the first as IMAGE, and each other as --view, in order."
        )
    pictures = {view: read_picture(path)[0][None] for view, path in zip(names, paths, strict=True)}
    video, actions = (Path(out).expanduser() / f"{paths[0].stem}-prediction{suffix}" for suffix in (".mp4", ".npz"))
    if state:
        if not len(policy.body.action.centre):
            raise HandloomError(f"{run}: has learnt no actions of {policy.source['name']}. Leave out --state.")
        now = _read_state(Path(state).expanduser(), len(policy.body.state.centre))
        with atomic(actions) as scratch:
            chunk = policy.rollout(seed).act(pictures, now, task)
            np.savez(scratch, actions=chunk, fps=policy.fps, format_version=FORMAT_VERSION)
    frames = _dreamt(policy, policy.canvas(pictures), task, chunks or max(policy.settings.chunks, 4), seed)
    zoom = -(-MIN_HEIGHT_PX // frames.shape[1])
    large = (cv2.resize(each, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC) for each in frames)
    write(video, map(FromRgb(), large), policy.fps * policy.settings.chunk_frames / policy.settings.chunk)
    return Imagined(video, actions if state else None, len(frames))
