"""Writes a dataset of hands in VITRA-1M's format."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from handloom.errors import HandloomError
from handloom.files import write_json
from handloom.geometry.arms import SIDES
from handloom.geometry.hand_actions import hand_state, hand_step, to_euler
from handloom.geometry.poses import from_xyz_wxyz, invert, log, pose, transform
from handloom.lerobot import layout
from handloom.lerobot.hand_layout import HAND_FEATURES
from handloom.lerobot.stats import Stats, moments, pooled, stacked
from handloom.lerobot.tables import to_numpy
from handloom.pipeline.old import OldDataset
from handloom.pipeline.records import Row
from handloom.sources.importers.vitra import PLACEHOLDERS, VIDEO_FOLDERS, restored

SUBSET = "handloom"
PREFIX = "Ego4D"  # VITRA's loader knows four prefixes, and finds the video by this one
Columns = dict[str, np.ndarray]


def export(dataset: Path, out: Path, name: str) -> int:
    """One episode for each action, or for each episode that came from VITRA. Gives their number."""
    old = OldDataset(dataset)
    if not old.records.sources or not HAND_FEATURES.keys() <= old.reader.features.keys():
        raise HandloomError(f"{name}: has no hands from `handloom curate`, which --format vitra needs.")
    folder = out / "Annotation" / SUBSET / "episodic_annotations"
    folder.mkdir(parents=True)
    stems: list[str] = []
    lengths, parts = [], defaultdict(list)
    for source in old.records.sources:
        index = source["episode_index"]
        table, _, videos, _ = old.episode(index)
        columns = {key: to_numpy(table[key]).astype(float) for key in HAND_FEATURES}
        remainder = restored(source["vitra"]) if source.get("vitra") else None
        if remainder and len(remainder["video_decode_frame"]) == len(table):
            episodes = [_as_it_was(columns, old.spans[index], remainder)]
        else:
            video = out / "Video" / VIDEO_FOLDERS[0] / f"{SUBSET}-{index:06d}.mp4"
            video.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(next(iter(videos.values())).path, video)
            episodes = list(_actions(columns, old.spans[index], video.stem))
        for episode in episodes:
            prefix = Path(source["source"]).name.partition(f"_{episode['video_name']}")[0] if remainder else PREFIX
            prefix = prefix if prefix.replace("_", "").isalnum() else PREFIX
            stems.append(f"{prefix}_{Path(episode['video_name']).name}_ep_{len(stems):06d}")
            lengths.append(len(episode["extrinsics"]))
            np.save(folder / f"{stems[-1]}.npy", np.array(episode, object))
            for key, stats in _moments(episode):
                parts[key].append(stats)
    pairs = np.array([(number, frame) for number, length in enumerate(lengths) for frame in range(length)])
    np.savez(folder.with_name("episode_frame_index.npz"), index_frame_pair=pairs, index_to_episode_id=np.array(stems))
    overall = {key: pooled(stacked(own, np.concatenate)) for key, own in parts.items()}
    statistics = {key: {"mean": stats["mean"], "std": stats["std"]} for key, stats in overall.items()}
    path = out / "Annotation" / "statistics" / f"{SUBSET}_angle_statistics.json"
    write_json(path, {"dataset_name": SUBSET, "num_traj": sum(lengths), **statistics})
    return len(stems)


def _hand(columns: Columns, arm: int, world_from_camera: np.ndarray, given: dict[str, Any]) -> dict[str, Any]:
    rows, kept = len(world_from_camera), columns[layout.VALID_STATE][:, arm] > 0
    own_cameras = from_xyz_wxyz(columns[layout.CAMERA_POSE])
    angles = columns[layout.FINGER_ANGLES].reshape(rows, 2, 15, 3)[:, arm].reshape(-1, 3)
    hand = {
        "global_orient_camspace": from_xyz_wxyz(columns[layout.STATE].reshape(rows, 2, -1)[:, arm, :7])[:, :3, :3],
        "hand_pose": Rotation.from_euler("xyz", angles).as_matrix().reshape(rows, 15, 3, 3),
        "joints_camspace": transform(invert(own_cameras), columns[layout.JOINTS].reshape(rows, 2, 21, 3)[:, arm]),
    }
    for key, usual in PLACEHOLDERS.items():
        hand[key][~kept] = given.get("absent", {}).get(key, usual)
    joints, wrist = hand["joints_camspace"], given.get("wrist", np.zeros((rows, 1, 3), np.float32))
    world = transform(world_from_camera, joints)
    unknown = dict.fromkeys(f"max_{part}_movement" for part in ("translation", "wrist_rotation", "finger_joint_angle"))
    return (
        {"beta": np.zeros(10), "wrist": wrist, **unknown}
        | {key: value for key, value in given.items() if key != "absent"}
        | hand
        | {
            "global_orient_worldspace": world_from_camera[:, :3, :3] @ hand["global_orient_camspace"],
            "joints_camspace": joints.astype(np.float32),
            "joints_worldspace": world,
            "transl_camspace": joints[:, 0] - wrist[:, 0],
            "transl_worldspace": world[:, 0].copy(),
            "kept_frames": kept.astype(np.int64),
        }
    )


def _texts(spans: list[Row], start: int, stop: int) -> dict[str, Any]:
    texts: dict[str, Any] = {key: {side: [] for side in SIDES} for key in ("text", "text_rephrase")}
    for span in spans:
        frames = (max(span["start_frame"], start) - start, min(span["end_frame"], stop) - start)
        for side in [side for side in SIDES if span["hand"] in (side, "both") and frames[0] < frames[1]]:
            texts["text"][side].append((span["caption"], frames))
            texts["text_rephrase"][side].append((span["rephrasings"] or [span["caption"]], frames))
    return texts


def _as_it_was(columns: Columns, spans: list[Row], remainder: dict[str, Any]) -> dict[str, Any]:
    world_from_camera = np.linalg.inv(remainder["extrinsics"]) @ from_xyz_wxyz(columns[layout.CAMERA_POSE])
    episode: dict[str, Any] = remainder | {"extrinsics": np.linalg.inv(world_from_camera)}
    for key in [key for key in ("text", "text_rephrase") if remainder.get(key)]:
        episode[key] = {side: [(text, tuple(frames)) for text, frames in own] for side, own in remainder[key].items()}
    ours = _texts(spans, 0, len(world_from_camera))
    stored = {
        side: [text.strip() for text, (start, stop) in episode["text"].get(side, []) if start < stop] for side in SIDES
    }
    if stored != {side: [text for text, _ in own] for side, own in ours["text"].items()}:  # the captions were edited
        episode |= ours
    return episode | {side: _hand(columns, arm, world_from_camera, remainder[side]) for arm, side in enumerate(SIDES)}


def _actions(whole: Columns, spans: list[Row], video_name: str) -> Iterator[dict[str, Any]]:
    for span in spans:
        start, stop, side = span["start_frame"], span["end_frame"], "left" if span["hand"] == "left" else "right"
        columns = {key: values[start:stop] for key, values in whole.items()}
        cameras, (fx, fy, cx, cy) = from_xyz_wxyz(columns[layout.CAMERA_POSE]), columns[layout.INTRINSICS][0]
        hands = {name: _hand(columns, arm, cameras, {}) for arm, name in enumerate(SIDES)}
        seen = hands[side]["transl_worldspace"][hands[side]["kept_frames"] > 0]
        steps = invert(cameras[:-1]) @ cameras[1:]
        yield {
            "video_name": video_name,
            "video_decode_frame": np.arange(start, stop),
            "video_clip_id_segment": np.zeros(stop - start, np.int64),
            "extrinsics": invert(cameras),
            "intrinsics": np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
            "anno_type": side,
            "avg_speed": float(np.linalg.norm(np.diff(seen, axis=0), axis=1).sum() / max(len(seen) - 1, 1)),
            "total_rotvec_degree": float(np.degrees(np.linalg.norm(log(steps[:, :3, :3]), axis=1).sum()))
            if len(steps)
            else 0.0,
            "total_transl_dist": float(np.linalg.norm(steps[:, :3, 3], axis=1).sum()),
            **_texts(spans, start, stop),
            **hands,
        }


def _moments(episode: dict[str, Any]) -> Iterator[tuple[str, Stats]]:
    """Of the 61 values of each state, and the 51 of each step as that frame's camera sees it."""
    camera_from_world, count = episode["extrinsics"], len(episode["extrinsics"])
    following = np.minimum(np.arange(count) + 1, count - 1)
    for side in SIDES:
        hand, kept = episode[side], episode[side]["kept_frames"] > 0
        world_from_wrist = pose(hand["global_orient_worldspace"], hand["transl_worldspace"])
        wrist, fingers = camera_from_world @ world_from_wrist, to_euler(hand["hand_pose"]).reshape(count, -1)
        state = np.hstack([hand_state(wrist, fingers), np.tile(hand["beta"], (count, 1))])
        action = hand_step(wrist, camera_from_world @ world_from_wrist[following], fingers[following])
        stepped = kept & kept[following]
        stepped[-1] = False
        for key, values, valid in (("state", state, kept), ("action", action, stepped)):
            yield f"{key}_{side}", moments(np.where(valid[:, None], values, np.nan), np.zeros(1, int))
