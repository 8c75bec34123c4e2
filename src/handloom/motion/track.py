"""A video in, its motion out. Chunks are observed side by side, agree on what is common, and are then solved."""

import gc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from handloom.files import digest
from handloom.geometry.hand import AVERAGE, Skeleton
from handloom.motion.bundle import LensBelief
from handloom.motion.calibration import choose_lens, guess, measure_lens, read_calibration
from handloom.motion.camera import is_still, unbroken
from handloom.motion.given import Given, fit_joints
from handloom.motion.identity import Vote, assign_sides, misread, pool_votes, votes
from handloom.motion.join import join
from handloom.motion.lift import in_wrist_frame, lift, measure_skeleton, size, skeleton_size
from handloom.motion.observe import Observations, observe, working_frames, working_size
from handloom.motion.result import Motion
from handloom.motion.scale import DepthModelScale
from handloom.motion.settings import Tracking
from handloom.motion.shots import shots
from handloom.motion.solve import Solver
from handloom.motion.weights import find_nets
from handloom.video.probe import Video

VERSION = 1  # of the results: raise it to have work folders redo them
CHUNK_S, OVERLAP_S = 20.0, 2.0
CALIBRATION_CHUNKS = 4
SHAPE_TRUST = 0.5  # the net's proportions are a person's own and its own errors in about equal parts
SIZE_RANGE = (0.85, 1.15)  # of adult hands, against the average one
SHAPES_PER_CHUNK = 40

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True)
class _Chunk:
    frames: np.ndarray
    file: Path  # holds its observations
    calibrates: bool


@dataclass(frozen=True)
class _Survey:
    camera_moves: bool
    belief: LensBelief | None
    shapes: np.ndarray
    votes: list[Vote]


def track(video: Video, settings: Tracking, work: Path, given: Given | None = None, map_: Map = map) -> Motion:
    """One row for each frame. `work` is this video's own folder: observations in it are used again."""
    if given and given.joints_camera is not None:
        camera = {name: getattr(given, name) for name in ("world_from_camera", "valid_camera", "broken")}
        motion = replace(Motion.empty(video.timestamp_s, AVERAGE, given.lens), **camera)
        moves = bool(np.ptp(given.world_from_camera, axis=0).max() > 1e-6)
        motion = replace(motion, focal_source="given", scale_source="given", camera_moves=moves)
        return fit_joints(motion, given.joints_camera)

    lens, focal_source = (given.lens, "given") if given else (None, "")
    if settings.calibration:
        lens, focal_source = read_calibration(settings.calibration, video), "calibration file"
    chunks = _chunks(video, settings, work, calibrate=lens is None)
    surveys = list(map_(partial(_survey, video, settings), chunks))
    camera_moves = any(survey.camera_moves for survey in surveys)
    if lens is None:
        beliefs = [survey.belief for survey in surveys if survey.belief]
        lens, focal_source = choose_lens(video, beliefs, settings.fov, camera_moves)
    solver = Solver(
        lens=lens.resized(*working_size(video)),
        skeleton=_skeleton(np.concatenate([survey.shapes for survey in surveys]), settings.hand_length_m),
        view=settings.view,
        camera_moves=camera_moves,
        depth_scale=DepthModelScale(settings.depth_model, video, lens) if settings.depth_model else None,
        given_cameras=given.world_from_camera if given else None,
    )
    jobs = zip(chunks, pool_votes([survey.votes for survey in surveys]), strict=True)
    motion = join(list(map_(partial(_solve, video, solver), jobs)))
    valid_camera = motion.valid_camera & given.valid_camera if given else motion.valid_camera
    return replace(motion, lens=lens, focal_source=focal_source, camera_moves=camera_moves, valid_camera=valid_camera)


def _rate_and_overlap(video: Video, rows: int) -> tuple[float, int]:
    """Chunks are counted in rows, so that a long pause in the recording leaves none empty."""
    rate_hz = video.fps * rows / len(video)
    return rate_hz, max(2, round(OVERLAP_S * rate_hz))


def _chunk_count(video: Video) -> int:
    rows = len(working_frames(video))
    rate_hz, overlap = _rate_and_overlap(video, rows)
    count = max(1, int(np.ceil((rows - overlap) / max(CHUNK_S * rate_hz, 4 * overlap))))
    return count + count % 2 * (count > 1)  # cores come in even numbers


def _chunks(video: Video, settings: Tracking, work: Path, calibrate: bool) -> list[_Chunk]:
    frames, count = working_frames(video), _chunk_count(video)
    overlap = _rate_and_overlap(video, len(frames))[1]
    bounds = np.linspace(0, len(frames) - overlap, count + 1).astype(int)
    calibrating = ((np.arange(CALIBRATION_CHUNKS) + 0.5) * count / CALIBRATION_CHUNKS).astype(int)
    chunks = []
    for index in range(count):
        own = frames[bounds[index] : bounds[index + 1] + overlap]
        file = work / f"observed-{digest(VERSION, own[0], own[-1], settings.looks_per_s)}.npz"
        chunks.append(_Chunk(own, file, calibrate and index in calibrating))
    return chunks


def _survey(video: Video, settings: Tracking, chunk: _Chunk) -> _Survey:
    if not chunk.file.exists():
        observe(video, chunk.frames, find_nets(settings.nets), settings.looks_per_s).save(chunk.file)
        gc.collect()  # PyAV's filter graphs are cycles, and each holds on to the buffers of all its pictures
    seen, size_px = Observations.load(chunk.file), working_size(video)
    lens, moving, shapes = guess(size_px, camera_moves=True), [], []
    for start, stop in shots(seen):
        shot = seen.slice(start, stop)
        if not is_still(shot, size_px[0]):
            moving += [(start + first, start + last) for first, last in unbroken(shot)]
        for side, rows in enumerate(assign_sides(shot, lens, settings.view, bool(moving), {})):
            sightings = rows[rows["seen"] & ~misread(rows, side)]
            shape = in_wrist_frame(lift(sightings, lens, AVERAGE), side)
            shapes.append(shape * (size(sightings["shape_m"]) / size(shape))[:, None, None])
    start, stop = max(moving, key=lambda rows: rows[1] - rows[0], default=(0, 0))
    belief = (
        measure_lens(seen.slice(start, stop), size_px, settings.fov) if chunk.calibrates and stop - start > 10 else None
    )
    sample = np.concatenate(shapes)
    return _Survey(bool(moving), belief, sample[:: 1 + len(sample) // SHAPES_PER_CHUNK], votes(seen, lens))


def _skeleton(shapes: np.ndarray, hand_length_m: float | None) -> Skeleton:
    skeleton = measure_skeleton(shapes, SHAPE_TRUST)
    if hand_length_m:
        return skeleton.scaled(hand_length_m / skeleton.length_m)
    # The net errs alike in pixels and in metres, so its own idea of the size gives the truest distances.
    measured = np.clip(skeleton_size(measure_skeleton(shapes)) / skeleton_size(AVERAGE), *SIZE_RANGE)
    return skeleton.scaled(float(measured) * skeleton_size(AVERAGE) / skeleton_size(skeleton))


def _solve(video: Video, solver: Solver, job: tuple[_Chunk, dict[int, float]]) -> Motion:
    chunk, rightness = job
    return solver(Observations.load(chunk.file), rightness).at(
        video.timestamp_s[chunk.frames[0] : chunk.frames[-1] + 1]
    )
