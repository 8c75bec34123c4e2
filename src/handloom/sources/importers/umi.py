"""UMI: a Zarr replay buffer, or a session folder from its SLAM pipeline."""

import csv
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from handloom.episode import Clip
from handloom.errors import BadInput
from handloom.lerobot.paths import stays_inside
from handloom.sources.importers.pickles import load_arrays
from handloom.sources.importers.zarrs import array, open_group
from handloom.sources.logs import Log, Take, reading, refused, rows_of, words_of
from handloom.sources.mapping import Arm, ArmMapping, Values
from handloom.sources.videos import natural
from handloom.video.images import Rgb
from handloom.video.probe import probe
from handloom.video.stills import Stills

FPS = 60000 / 1001  # the GoPro's; the store does not record it
GRIPPER_OPEN_M = 0.09
ARMS = ("right", "left")  # by index
PLAN, TRAJECTORY, VIDEO = "dataset_plan.pkl", "camera_trajectory.csv", "raw_video.mp4"


def claims(path: Path) -> bool:
    if path.is_dir():
        return (
            (path / "meta/episode_ends").is_dir() or (path / PLAN).is_file() or any(path.glob(f"demos/demo_*/{VIDEO}"))
        )
    return (
        path.name == PLAN
        or path.name.lower().endswith(".zarr.zip")
        or (path.suffix.lower() == ".zip" and _holds_store(path))
    )


def _holds_store(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any("meta/episode_ends/" in name for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def find(path: Path) -> Iterator[Take]:
    is_session = path.name == PLAN or (path.is_dir() and not (path / "meta/episode_ends").is_dir())
    try:
        with reading("UMI recording"):
            yield from _session(path if path.is_dir() else path.parent) if is_session else _store(path)
    except BadInput as error:
        yield refused(path, "umi", error.rule, error.finding)


def _log(name: str, fps: float, clips: list[Clip], columns: dict[str, np.ndarray]) -> Log:
    arms = {
        side: Arm(
            state=Values(
                position=f"robot{number}_eef_pos",
                rotation=f"robot{number}_eef_rot_axis_angle",
                rotation_format="axis_angle",
                gripper=width if (width := f"robot{number}_gripper_width") in columns else None,
                gripper_open=GRIPPER_OPEN_M,
            )
        )
        for number, side in enumerate(ARMS)
        if f"robot{number}_eef_pos" in columns
    }
    names = [f"{ARMS[number]}_wrist" if number < len(arms) else f"camera{number}" for number in range(len(clips))]
    mapping, cameras = ArmMapping(**arms), dict(zip(names, clips, strict=True))  # type: ignore[arg-type]
    return Log(fps=fps, clips=cameras, columns=columns, mapping=mapping, task=words_of(name), robot="umi")


def _store(path: Path) -> Iterator[Take]:
    ends = rows_of(array(open_group(path), "meta/episode_ends"))[:, 0].tolist()
    for number, (start, stop) in enumerate(pairwise([0, *ends])):
        yield Take(path, partial(_stored_episode, path, start, stop), "umi", part=str(number))


def _pictures(path: Path, name: str, frames: np.ndarray) -> Iterator[Rgb]:
    with reading("UMI store"):
        stored = array(open_group(path), f"data/{name}")
        for batch in np.array_split(frames, 1 + len(frames) // 32):
            yield from stored.oindex[batch]


def _stored_episode(path: Path, start: int, stop: int) -> Log:
    with reading("UMI store"):
        group = open_group(path)
        stored = {name: array(group, f"data/{name}") for name in sorted(group["data"].array_keys())}
        if start >= stop or any(each.shape[0] < stop for each in stored.values()):
            raise BadInput("wrong_dimension", f"is said to hold rows {start} to {stop}, which the arrays do not have.")
        cameras = [name for name in stored if re.fullmatch(r"camera\d_rgb", name)]
        clips = [
            Clip.plain(Stills.open(partial(_pictures, path, name), start), np.arange(start, stop)) for name in cameras
        ]
        columns = {name: rows_of(each[start:stop]) for name, each in stored.items() if each.ndim <= 2}
    return _log(path.name, FPS, clips, columns)


def _session(folder: Path) -> Iterator[Take]:
    planned = set()
    if has_plan := (folder / PLAN).is_file():
        with (folder / PLAN).open("rb") as file:
            plan = load_arrays(file)
        for number, episode in enumerate(plan):
            names = [str(camera["video_path"]) for camera in episode["cameras"]]
            if not all(map(stays_inside, names)):
                yield refused(folder / PLAN, "umi", "unsafe_path", "names a video outside its folder.", str(number))
                continue
            videos = [folder / "demos" / name for name in names]
            planned |= {video.parent for video in videos}
            load = partial(_planned_episode, folder.name, episode, videos)
            yield Take(folder / PLAN, load, "umi", part=str(number), files=(folder / PLAN, *videos))
    for demo in sorted(set(folder.glob("demos/demo_*")) - planned, key=natural):
        if not (demo / TRAJECTORY).is_file():
            yield refused(demo, "umi", "no_trajectory", f"has no {TRAJECTORY}: SLAM failed on it, or has not run.")
        elif has_plan:
            yield refused(demo, "umi", "not_planned", f"is not in {PLAN}: UMI's own pipeline left it out.")
        else:
            yield Take(demo, partial(_tracked_demo, demo), "umi", files=(demo / TRAJECTORY, demo / VIDEO))


def _planned_episode(name: str, episode: dict[str, Any], videos: list[Path]) -> Log:
    clips = []
    columns: dict[str, np.ndarray] = {}
    with reading("UMI plan"):
        for camera, video in zip(episode["cameras"], map(probe, videos), strict=True):
            start, stop = map(int, camera["video_start_end"])
            if not 0 <= start < stop <= len(video):
                raise BadInput("missing_frames", f"needs frames {start} to {stop} of a video that has {len(video)}.")
            clips.append(Clip.plain(video, np.arange(start, stop)))
        for number, gripper in enumerate(episode["grippers"]):
            poses, width = rows_of(np.asarray(gripper["tcp_pose"])), rows_of(np.asarray(gripper["gripper_width"]))
            parts = {"eef_pos": poses[:, :3], "eef_rot_axis_angle": poses[:, 3:], "gripper_width": width}
            columns |= {f"robot{number}_{part}": values for part, values in parts.items()}
        return _log(name, probe(videos[0]).fps, clips, columns)


def _tracked_demo(demo: Path) -> Log:
    """Before the plan is made, all that is known is the camera's pose in the map."""
    video = probe(demo / VIDEO)
    with reading("camera trajectory"):
        rows = list(csv.DictReader((demo / TRAJECTORY).read_text("utf-8-sig").splitlines()))[: len(video)]
        poses = np.array(
            [[row[name] or "nan" for name in ("x", "y", "z", "q_x", "q_y", "q_z", "q_w")] for row in rows], float
        )
        tracked = np.array([[row.get("is_lost", "").lower() not in ("true", "1")] * 2 for row in rows])
    state = Values(position="camera_pose[0:3]", rotation="camera_pose[3:7]", rotation_format="xyzw")
    return Log(
        fps=video.fps,
        clips={"right_wrist": Clip.plain(video, np.arange(len(rows)))},
        columns={"camera_pose": poses},
        mapping=ArmMapping(right=Arm(state=state)),
        valid={"state": tracked},
        task=words_of(demo.parent.parent.name),
        robot="umi",
    )
