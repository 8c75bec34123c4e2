"""VITRA-TeleData: for each episode, an HDF5 file with an arm and a dexterous hand, and the head camera's video."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from handloom.episode import HEAD, Clip, Span
from handloom.errors import BadInput
from handloom.geometry.arms import SIDES
from handloom.sources.importers.hdf5 import SUFFIXES, arrays, numbers, open_file
from handloom.sources.logs import SOURCE, Log, Take, refused
from handloom.sources.mapping import ROLES, Arm, ArmMapping, Values
from handloom.video.probe import probe

POSE = "state/{}_hand_mount_pose_in_cam"  # so that each episode's own extrinsics are in it already


def claims(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    try:
        with open_file(path) as file:
            return POSE.format("right") in file
    except BadInput:
        return path.parent.name == "annotation"  # a damaged episode gets its rejection


def find(path: Path) -> Iterator[Take]:
    places = path.with_suffix(".mp4"), path.parent.parent / "videos" / f"{path.stem}.mp4"
    if video := next((place for place in places if place.is_file()), None):
        yield Take(path, partial(_load, path, video), "robot", files=(path, video))
    else:
        yield refused(path, "robot", "missing", f"has no {path.stem}.mp4 beside it or in ../videos.")


def _load(path: Path, video_path: Path) -> Log:
    with open_file(path) as file:
        found, rows = arrays(file), len(file[POSE.format("right")])
        columns = {name: each for name, each in numbers(found, rows).items() if name.startswith(ROLES)}
        valid = np.column_stack([found[f"mask/{side}_hand"][...] for side in SIDES]).astype(bool)
        (fx, _, cx), (_, fy, cy), _ = found["observation/camera/intrinsics"][...].tolist()
        fps, task = float(file["meta/fps"][()]), file["meta/instruction"].asstr()[()].strip()
    video = probe(video_path)
    clip = Clip.plain(video, np.arange(len(video)))
    poses = {side: POSE.format(side) for number, side in enumerate(SIDES) if valid[:, number].any()}
    arms = {
        side: Arm(state=Values(position=f"{name}[0:3]", rotation=f"{name}[3:6]", rotation_format="axis_angle"))
        for side, name in poses.items()
    }
    return Log(
        fps=fps,
        clips={HEAD: replace(clip, lens=replace(clip.lens, fx=fx, fy=fy, cx=cx + 0.5, cy=cy + 0.5))},
        is_calibrated=True,
        columns=columns,
        mapping=ArmMapping.model_validate(arms),
        valid=dict.fromkeys(ROLES, valid),
        task=task,
        spans=(Span(id="", start=0, stop=rows, hand="both", caption=task, author=SOURCE),),
        robot="xhand",
    )
