"""VITRA-1M's episodes. They hold no pictures, so each needs the video that it names."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from handloom.episode import HEAD, Clip, Span
from handloom.errors import BadInput
from handloom.geometry.arms import SIDES
from handloom.geometry.hand import opening
from handloom.geometry.lens import Lens
from handloom.geometry.poses import invert, pose, to_xyz_wxyz, transform
from handloom.lerobot import layout
from handloom.lerobot.paths import stays_inside
from handloom.sources.importers.pickles import load_arrays
from handloom.sources.logs import SOURCE, Log, Take, reading, refused
from handloom.video.probe import probe

VIDEO_FOLDERS = ("Ego4D_root", "EgoExo4D_root", "Epic-Kitchen_root", "Somethingsomething-v2_root")
# What our columns hold, and what stands in the rows where a hand is absent.
PLACEHOLDERS = {"global_orient_camspace": np.eye(3), "hand_pose": np.eye(3), "joints_camspace": np.zeros(3)}
DERIVED = (
    *PLACEHOLDERS,
    "global_orient_worldspace",
    "joints_worldspace",
    "transl_worldspace",
    "transl_camspace",
    "kept_frames",
)


def claims(path: Path) -> bool:
    return path.suffix.lower() == ".npy" and ("_ep_" in path.name or path.parent.name == "episodic_annotations")


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        version = np.lib.format.read_magic(file)
        (np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0)(file)
        return dict(load_arrays(file).item())


def find(path: Path, videos: Path | None) -> Iterator[Take]:
    try:
        with reading("VITRA episode"):
            name = str(_read(path)["video_name"])
    except BadInput as error:
        yield refused(path, "hands", error.rule, error.finding)
        return
    roots = [videos] if videos else [path.parent, *(folder / "Video" for folder in path.parents[:4])]
    places = (
        root / folder / f"{name}{suffix}"
        for root in roots
        for folder in ("", *VIDEO_FOLDERS)
        for suffix in (".mp4", ".MP4", ".webm")
    )
    if video := stays_inside(name) and next((place for place in places if place.is_file()), None):
        yield Take(path, partial(_load, path, video), "hands", files=(path, video))
    else:
        yield refused(path, "hands", "missing", f"needs the video {name}. Put it under Video/, or set `videos`.")


def _load(path: Path, video_path: Path) -> Log:
    video = probe(video_path)
    with reading("VITRA episode"):
        stored = _read(path)
        frames = np.asarray(stored["video_decode_frame"], int)
        (fx, _, cx), (_, fy, cy), _ = stored["intrinsics"].tolist()
        if not len(frames) or frames.min() < 0 or frames.max() >= len(video):
            raise BadInput("missing_frames", f"needs frame {frames.max(initial=0)} of a video that has {len(video)}.")
        # The numbers are for the full size. A smaller copy may be scaled differently along each axis.
        lens = Lens(width=round(2 * cx), height=round(2 * cy), fx=fx, fy=fy, cx=cx, cy=cy).resized(
            video.width, video.height
        )
        step = max(1, float(np.median(np.diff(frames)))) if len(frames) > 1 else 1
        columns, spans = _columns(stored), tuple(_spans(stored, len(frames)))
        origin = {"vitra": json.dumps(_remainder(stored), default=_described), "fov_deg": lens.fov_deg}
    return Log(
        fps=video.fps / step,
        clips={HEAD: replace(Clip.plain(video, frames), lens=lens)},
        columns=columns,
        spans=spans,
        origin=origin
        | {"focal_source": SOURCE, "scale_source": SOURCE, "start_s": float(video.timestamp_s[frames[0]])},
    )


def _columns(stored: dict[str, Any]) -> dict[str, np.ndarray]:
    camera_from_world, rows = np.asarray(stored["extrinsics"], float), len(stored["extrinsics"])
    state, joints, angles, valid = [], [], [], []
    for hand in (stored[side] for side in SIDES):
        parts = [np.asarray(hand[key], float) for key in ("joints_worldspace", "global_orient_camspace", "hand_pose")]
        kept = np.asarray(hand["kept_frames"], bool) & np.all(
            [np.isfinite(each).reshape(rows, -1).all(1) for each in parts], 0
        )
        world = np.where(kept[:, None, None], parts[0], np.arange(63).reshape(21, 3))
        wrist = pose(np.where(kept[:, None, None], parts[1], np.eye(3)), transform(camera_from_world, world)[:, 0])
        bends = np.where(kept[:, None, None, None], parts[2], np.eye(3)).reshape(-1, 3, 3)
        state += [to_xyz_wxyz(wrist), opening(world)]
        joints.append(world.reshape(rows, -1))
        angles.append(Rotation.from_matrix(bends).as_euler("xyz").reshape(rows, -1))
        valid.append(kept)
    return {
        layout.STATE: np.column_stack(state),
        layout.VALID_STATE: np.column_stack(valid),
        layout.VALID_CAMERA: np.ones((rows, 1), bool),
        layout.CAMERA_POSE: to_xyz_wxyz(invert(camera_from_world)),
        layout.JOINTS: np.hstack(joints),
        layout.FINGER_ANGLES: np.hstack(angles),
    }


def _spans(stored: dict[str, Any], rows: int) -> Iterator[Span]:
    for side in SIDES:
        others = (stored.get("text_rephrase") or {}).get(side) or []
        for number, (caption, (start, stop)) in enumerate(stored["text"].get(side) or []):
            wordings = tuple(text.strip() for text in others[number][0]) if number < len(others) else ()
            start, stop = max(int(start), 0), min(int(stop), rows)
            if start < stop:
                yield Span(
                    id="",
                    start=start,
                    stop=stop,
                    hand=side,
                    caption=caption.strip(),
                    rephrasings=wordings,
                    author=SOURCE,
                )


def _remainder(stored: dict[str, Any]) -> dict[str, Any]:
    """What our columns do not hold, so that the episode can be written again as it was."""
    remainder = stored | {"extrinsics": stored["extrinsics"][0]}
    for side in SIDES:
        absent = ~np.asarray(stored[side]["kept_frames"], bool)
        remainder[side] = {key: value for key, value in stored[side].items() if key not in DERIVED}
        remainder[side]["absent"] = {
            key: values
            for key, usual in PLACEHOLDERS.items()
            if not np.allclose(values := stored[side][key][absent], usual)
        }
    return remainder


def _described(value: Any) -> object:
    if not isinstance(value, np.ndarray):
        return value.item()
    same = value.ndim > 0 and len(value) > 1 and bool((value == value[0]).all())
    return {"array": (value[0] if same else value).tolist(), "dtype": value.dtype.name, "shape": value.shape}


def restored(text: str) -> dict[str, Any]:
    """The remainder again."""

    def array(entry: dict[str, Any]) -> Any:
        return (
            np.broadcast_to(np.array(entry["array"], entry["dtype"]), entry["shape"]).copy()
            if "array" in entry
            else entry
        )

    return dict(json.loads(text, object_hook=array))
