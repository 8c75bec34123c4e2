"""ALOHA, FastUMI and RoboTwin 2.0: one HDF5 file for each episode."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from handloom.episode import Clip, Span
from handloom.errors import BadInput
from handloom.geometry.arms import SIDES
from handloom.sources.inference import draft
from handloom.sources.logs import SOURCE, Log, Take, reading, rows_of, words_of
from handloom.sources.mapping import Arm, ArmMapping, Values
from handloom.video.images import Rgb, decode_image
from handloom.video.stills import Stills

SUFFIXES = (".hdf5", ".h5")
ALOHA_FPS = 50
FASTUMI_FPS = 20  # every third frame of 60
ROBOTWIN_FPS = 17  # every 15th step of 250, to the nearest whole rate
ALOHA_JOINTS = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
ROBOTWIN_CAMERAS = {"head_camera": "head", "left_camera": "left_wrist", "right_camera": "right_wrist"}


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    with reading("HDF5 file"), h5py.File(path, "r", locking=False) as file:
        yield file


def arrays(file: Any) -> dict[str, Any]:
    """All that hold a row for each step. Links to other files are not followed."""
    found: dict[str, Any] = {}
    file.visititems(lambda name, item: found.update({name: item}) if isinstance(item, h5py.Dataset) else None)
    return {name: item for name, item in found.items() if item.shape and not (item.external or item.is_virtual)}


def numbers(found: dict[str, Any], rows: int) -> dict[str, np.ndarray]:
    """The small ones, without pictures and point clouds."""
    return {
        name: rows_of(item)
        for name, item in found.items()
        if item.dtype.kind in "fib" and len(item) == rows and 0 < np.prod(item.shape[1:]) <= 256
    }


def _pictures(path: Path, name: str, swapped: bool, frames: np.ndarray) -> Iterator[Rgb]:
    with open_file(path) as file:
        stored = file[name]
        # A compressed chunk spans many frames, and would be unpacked again for each.
        together = max(1, min((stored.chunks or (1,))[0], (256 << 20) * len(stored) // max(stored.nbytes, 1)))
        first, batch = -together, None
        for frame in frames.tolist():
            if frame >= first + together:
                first = frame - frame % together
                batch = stored[first : first + together]
            assert batch is not None
            rgb = batch[frame - first] if stored.ndim == 4 else decode_image(batch[frame - first], frame)
            yield rgb[..., ::-1] if swapped else rgb


def _clip(path: Path, name: str, stored: Any, *, swapped: bool) -> Clip:
    if not len(stored):
        raise BadInput("empty", f"has no pictures in {name}.")
    return Clip.plain(Stills.open(partial(_pictures, path, name, swapped)), np.arange(len(stored)))


def _kind(path: Path) -> str | None:
    with open_file(path) as file:
        if "joint_action" in file or "endpose" in file:
            return "robotwin"
        if "observations/qpos" not in file:
            return None
        qpos = file["observations/qpos"]
        quat = qpos[:100, 3:7] if qpos.ndim == 2 and qpos.shape[1] in (7, 8) else np.zeros((1, 4))
        return "fastumi" if (np.abs(np.linalg.norm(quat, axis=1) - 1) < 0.02).sum() > len(quat) / 2 else "aloha"


def claims(path: Path) -> bool:
    try:
        return path.suffix.lower() in SUFFIXES and path.is_file() and _kind(path) is not None
    except BadInput:
        return path.name.lower().startswith("episode")  # a damaged episode gets its rejection


def find(path: Path) -> Iterator[Take]:
    try:
        kind = _kind(path)
    except BadInput:
        kind = None
    if kind == "robotwin":
        texts = path.parent.parent / "instructions" / f"{path.stem}.json"
        yield Take(path, partial(_robotwin, path, texts), "robot", files=(path, *[texts] * texts.is_file()))
    else:
        yield Take(
            path, partial(_act, path, kind == "fastumi"), {"fastumi": "umi", "aloha": "robot"}.get(kind or "", "")
        )


def _act(path: Path, is_fastumi: bool) -> Log:
    """ALOHA's layout, which FastUMI borrows."""
    with open_file(path) as file:
        found = arrays(file)
        qpos = rows_of(found["observations/qpos"])
        columns = numbers(found, len(qpos)) | {"observations/qpos": qpos, "action": rows_of(found["action"])}
        columns.pop("compress_len", None)
        # FastUMI stores OpenCV's BGR. Mobile ALOHA gave RGB to OpenCV's encoder, which took it for BGR.
        clips = {
            name.rpartition("/")[2]: _clip(path, name, item, swapped=is_fastumi or item.ndim < 4)
            for name, item in found.items()
            if name.startswith("observations/images/")
        }
    width, task = qpos.shape[1], words_of(path.parent.name)
    if is_fastumi:
        pose = {"position": "observations/qpos[0:3]", "rotation": "observations/qpos[3:7]", "rotation_format": "xyzw"}
        state = Values(**pose, gripper="observations/qpos[7]" if width == 8 else None)  # type: ignore[arg-type]
        clips = {"right_wrist" if name == "front" else name: clip for name, clip in clips.items()}
        return Log(
            fps=FASTUMI_FPS,
            clips=clips,
            columns=columns,
            mapping=ArmMapping(right=Arm(state=state)),
            task=task,
            robot="fastumi",
        )

    def arm(first: int) -> Arm:
        state, action = (
            Values(joints=f"{name}[{first}:{first + 6}]", gripper=f"{name}[{first + 6}]")
            for name in ("observations/qpos", "action")
        )
        return Arm(state=state, action=action)

    names = [f"{side}_{joint}" for side in SIDES for joint in ALOHA_JOINTS]
    return Log(
        fps=ALOHA_FPS,
        clips=clips,
        columns=columns,
        names={name: names for name, each in columns.items() if each.shape[1] == len(names)},
        mapping=ArmMapping(left=arm(0), right=arm(7)) if width == len(names) else draft("observations/qpos", width),
        doubts=() if width == len(names) else (f"what its {width} values are, where ALOHA has 14",),
        task=task,
        robot="aloha",
    )


def _robotwin(path: Path, texts: Path) -> Log:
    with open_file(path) as file:
        found = arrays(file)
        # It too gave RGB to OpenCV's encoder.
        clips = {
            ROBOTWIN_CAMERAS.get(camera := name.split("/")[1], camera): _clip(path, name, item, swapped=item.ndim < 4)
            for name, item in found.items()
            if name.startswith("observation/") and name.endswith("/rgb")
        }
        columns = {
            name: rows_of(item) for name, item in found.items() if name.startswith(("endpose/", "joint_action/"))
        }
    with reading("file of instructions"):
        seen = [str(text) for text in json.loads(texts.read_bytes()).get("seen", [])] if texts.is_file() else []

    def arm(side: str) -> Arm:
        pose, joints = f"endpose/{side}_endpose", f"joint_action/{side}_arm"
        values: dict[str, Any] = (
            {"joints": joints, "gripper": f"joint_action/{side}_gripper"} if joints in columns else {}
        )
        if pose in columns:
            values |= {"position": f"{pose}[0:3]", "rotation": f"{pose}[3:7]", "rotation_format": "wxyz"}
            values["gripper"] = f"endpose/{side}_gripper"
        return Arm(state=Values(**values))

    # The "unseen" wordings are for evaluation, and must not be trained on.
    rows = len(next(iter(columns.values()), ()))
    spans = [
        Span(id="", start=0, stop=rows, hand="both", caption=text, rephrasings=tuple(seen[1:]), author=SOURCE)
        for text in seen[:1]
    ]
    folder = path.parents[2] if path.parent.name == "data" and len(path.parents) > 2 else path.parent
    return Log(
        fps=ROBOTWIN_FPS,
        clips=clips,
        columns=columns,
        mapping=ArmMapping(left=arm("left"), right=arm("right")),
        task=seen[0] if seen else words_of(folder.name),
        spans=tuple(spans),
        robot="robotwin",
    )
