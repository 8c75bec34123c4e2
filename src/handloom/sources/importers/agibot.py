"""AgiBot World Alpha and Beta, unpacked."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from handloom.episode import Clip, Span
from handloom.errors import BadInput
from handloom.geometry.arms import SIDES
from handloom.sources.importers.hdf5 import arrays, numbers, open_file
from handloom.sources.logs import SOURCE, Log, Take, reading, refused, rows_of
from handloom.sources.mapping import Arm, ArmMapping, Values
from handloom.sources.videos import natural
from handloom.video.probe import probe

FPS = 30
CAMERAS = {"head": "head_color", "left_wrist": "hand_left_color", "right_wrist": "hand_right_color"}
# The gripper's state as closed and open. It is documented as a width, but in real recordings it rises as it closes.
GRIPPER_MM = ((0, 120), (120, 35))


def claims(path: Path) -> bool:
    return (path / "task_info").is_dir() and (path / "proprio_stats").is_dir()


def find(root: Path) -> Iterator[Take]:
    for listing in sorted((root / "task_info").glob("task_*.json"), key=natural):
        task = listing.stem.removeprefix("task_")
        try:
            with reading("list of episodes"):
                entries = {str(int(entry["episode_id"])): entry for entry in json.loads(listing.read_bytes())}
        except BadInput as error:
            yield refused(listing, "robot", error.rule, error.finding)
            continue
        # People fetch a few archives of the whole, so a listed episode of which nothing is here is no fault.
        here = {path.name for part in ("proprio_stats", "observations") for path in (root / part / task).glob("[0-9]*")}
        for episode in sorted(here & entries.keys(), key=int):
            path, folder = (
                root / "proprio_stats" / task / episode / "proprio_stats.h5",
                root / "observations" / task / episode,
            )
            videos = {name: folder / "videos" / f"{stem}.mp4" for name, stem in CAMERAS.items()}
            if absent := [each.name for each in (path, *videos.values()) if not each.is_file()]:
                yield refused(path, "robot", "missing", f"lacks {', '.join(absent)}. Unpack its archive.")
            else:
                yield Take(
                    path, partial(_load, path, videos, entries[episode]), "robot", files=(path, *videos.values())
                )


def _load(path: Path, videos: dict[str, Path], entry: dict[str, Any]) -> Log:
    with open_file(path) as file:
        found = arrays(file)
        rows = len(found["state/joint/position"])
        columns = {name: each for name, each in numbers(found, rows).items() if not name.endswith("/index")}
        for name in ("action/end/position", "action/end/orientation", "action/effector/position"):
            if name in found and len(found[name]) not in (0, rows):
                columns[name] = _held(rows_of(found[name]), found.get(name.rpartition("/")[0] + "/index"), rows)
    probed = {name: probe(video) for name, video in videos.items()}
    if wrong := [name for name, video in probed.items() if not 0 <= len(video) - rows <= 1]:
        raise BadInput("missing_frames", f"has {rows} rows, but {len(probed[wrong[0]])} frames of {wrong[0]}.")
    with reading("list of episodes"):
        steps = [
            (each, max(int(each["start_frame"]), 0), min(int(each["end_frame"]), rows))
            for each in (entry.get("label_info") or {}).get("action_config") or []
        ]
        scene = entry.get("init_scene_text") or None
        spans = [
            Span(
                id="",
                start=start,
                stop=stop,
                hand="both",
                caption=each["action_text"].strip(),
                short=each.get("skill"),
                scene=scene,
                author=SOURCE,
            )
            for each, start, stop in steps
            if start < stop
        ]
    return Log(
        fps=FPS,
        clips={name: Clip.plain(video, np.arange(rows)) for name, video in probed.items()},
        columns=columns,
        mapping=ArmMapping(**{side: _arm(columns, number) for number, side in enumerate(SIDES)}),  # type: ignore[arg-type]
        task=entry.get("task_name"),
        spans=tuple(spans),
        robot="agibot",
    )


def _held(commands: np.ndarray, sent_at: Any, rows: int) -> np.ndarray:
    """Each command holds until the next is sent."""
    if len(commands) > rows or sent_at is None or len(sent_at) != len(commands):
        raise BadInput("wrong_dimension", f"has {len(commands)} actions for {rows} states.")
    return commands[np.maximum(np.searchsorted(sent_at[...], np.arange(rows), side="right") - 1, 0)]


def _arm(columns: dict[str, np.ndarray], arm: int) -> Arm:
    parts: dict[str, dict[str, Any]] = {
        "state": {"joints": f"state/joint/position[{7 * arm}:{7 * arm + 7}]"},
        "action": {},
    }
    for role, values in parts.items():
        if {f"{role}/end/position", f"{role}/end/orientation"} <= columns.keys():
            values["position"] = f"{role}/end/position[{3 * arm}:{3 * arm + 3}]"
            values |= {"rotation": f"{role}/end/orientation[{4 * arm}:{4 * arm + 4}]", "rotation_format": "xyzw"}
    # A dexterous hand has six values in place of a gripper. They stay among the source's columns.
    state_mm, closing = (columns.get(f"{role}/effector/position", np.zeros((0, 0))) for role in parts)
    if closing.shape[1] == 2:
        parts["action"] |= {"gripper": f"action/effector/position[{arm}]", "gripper_closed": 1, "gripper_open": 0}
    if state_mm.shape[1] == 2:
        closed, opened = GRIPPER_MM[0]
        if closing.shape[1] == 2:  # whichever reading agrees with the commands
            closed, opened = min(
                GRIPPER_MM, key=lambda ends: np.abs((state_mm - ends[1]) / (ends[0] - ends[1]) - closing).mean()
            )
        parts["state"] |= {
            "gripper": f"state/effector/position[{arm}]",
            "gripper_closed": closed,
            "gripper_open": opened,
        }
    return Arm(state=Values(**parts["state"]), action=Values(**parts["action"]))
