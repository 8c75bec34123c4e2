"""EgoDex, EgoVerse and EgoSuite, which come with the poses of the camera and of both hands."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from handloom.episode import HEAD, Clip, Flaw, Span, runs
from handloom.errors import BadInput
from handloom.geometry.arms import SIDES
from handloom.geometry.lens import Lens
from handloom.geometry.poses import from_xyz_wxyz
from handloom.sources.corpora.samples import Note, spans_of, whole
from handloom.sources.importers import bags
from handloom.sources.importers.hdf5 import SUFFIXES, arrays, open_file
from handloom.sources.importers.messages import messages
from handloom.sources.importers.zarrs import array, open_group
from handloom.sources.logs import SOURCE, Hands, Log, Take, reading, rows_of, words_of
from handloom.sources.mapping import ArmMapping
from handloom.video.images import Rgb, decode_image
from handloom.video.probe import probe
from handloom.video.stills import Stills

_FINGERS = ("Thumb", "IndexFinger", "MiddleFinger", "RingFinger", "LittleFinger")
EGODEX_JOINTS = [
    "Hand",
    *(f + bone for f in _FINGERS for bone in ("Knuckle", "IntermediateBase", "IntermediateTip", "Tip")),
]
MIN_CONFIDENCE = 0.5
MISSING_FROM = 1e8
SUITE_VIDEO, SUITE_LENS, SUITE_CAMERA = (
    f"/sensor/camera/head_left/{part}" for part in ("video", "intrinsic", "extrinsic")
)
SUITE_HANDS = [f"/pose/{side}_hand" for side in SIDES]
SUITE_BAD_HAND, SUITE_BAD_PICTURE = "/annotation/bad_frame/pose/hand", "/annotation/bad_frame/camera/head_left"
SUITE_TEXT = ("/annotation/semantic_segments", "/annotation/segments")
SUITE_BODY = ("/pose/body", "/pose/upper_body")


def _with_lens(clip: Clip, matrix: Any, size: tuple[int, int] | None = None) -> Clip:
    """`size` is the one that the matrix is for. Without it the principal point tells a picture that was scaled."""
    (fx, _, cx), (_, fy, cy) = np.asarray(matrix, float).reshape(3, -1)[:2, :3].tolist()
    actual = clip.video.width, clip.video.height
    width, height = size or (actual if abs(2 * cx / actual[0] - 1) < 0.2 else (round(2 * cx), round(2 * cy)))
    return replace(clip, lens=Lens(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy).resized(*actual))


def _cameras(xyz_wxyz: np.ndarray) -> np.ndarray:
    known = (np.abs(xyz_wxyz) < MISSING_FROM).all(1) & (np.abs(np.linalg.norm(xyz_wxyz[:, 3:], axis=1) - 1) < 0.1)
    poses = from_xyz_wxyz(np.where(known[:, None], xyz_wxyz, [0, 0, 0, 1, 0, 0, 0]))
    return np.where(known[:, None, None], poses, np.nan)


def is_egodex(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    try:
        with open_file(path) as file:
            return "transforms/camera" in file
    except BadInput:
        return path.stem.isdecimal() and path.with_suffix(".mp4").is_file()


def find_egodex(path: Path) -> Iterator[Take]:
    yield Take(path, partial(_egodex, path), "hands", files=(path, path.with_suffix(".mp4")), corpus="egodex")


def _egodex(path: Path) -> Log:
    if not path.with_suffix(".mp4").is_file():
        raise BadInput("missing", f"has no {path.stem}.mp4 beside it.")
    video = probe(path.with_suffix(".mp4"))
    with open_file(path) as file:
        found = arrays(file)
        told = {name: (each.decode() if isinstance(each, bytes) else str(each)) for name, each in file.attrs.items()}
        cameras = rows_of(found["transforms/camera"]).reshape(-1, 4, 4).astype(float)
        joints = np.array(
            [[found[f"transforms/{side}{joint}"][:, :3, 3] for joint in EGODEX_JOINTS] for side in SIDES], float
        )
        for arm, side in enumerate(SIDES):
            if f"confidences/{side}Hand" in found:
                joints[arm][:, found[f"confidences/{side}Hand"][...] < MIN_CONFIDENCE] = np.nan
        lens = rows_of(found["camera/intrinsic"])
    if len(cameras) != len(video):
        raise BadInput("mismatch", f"has {len(cameras)} poses, but its video has {len(video)} frames.")
    second = told.get("which_llm_description") in ("2", "2.0") and told.get("llm_description2", "None") != "None"
    text = told["llm_description2"] if second else told.get("llm_description") or told.get("description")
    return Log(
        fps=video.fps,
        clips={HEAD: _with_lens(Clip.plain(video, np.arange(len(video))), lens)},
        columns={},
        hands=Hands(cameras, joints.transpose(2, 0, 1, 3)),
        spans=spans_of(whole(text), video.fps, len(video)),
    )


def is_egoverse(path: Path) -> bool:
    return (path / "images.front_1").is_dir() and (path / "zarr.json").is_file()


def find_egoverse(path: Path) -> Iterator[Take]:
    is_robot = any(path.glob("*.obs_gripper"))
    yield Take(path, partial(_egoverse, path, is_robot), "robot" if is_robot else "ego", corpus="egoverse")


def _jpegs(path: Path, name: str, frames: np.ndarray) -> Iterator[Rgb]:
    with reading("EgoVerse store"):
        stored = array(open_group(path), name)
        for batch in np.array_split(frames, 1 + len(frames) // 64):
            yield from map(decode_image, stored.oindex[batch], batch.tolist())


def _egoverse(path: Path, is_robot: bool) -> Log:
    with reading("EgoVerse store"):
        group = open_group(path)
        told, names = dict(group.attrs), sorted(group.array_keys())
        rows = int(told["total_frames"])  # the arrays are padded with zeros past it
        cameras = {
            name: HEAD if name == "images.front_1" else name.removeprefix("images.")
            for name in names
            if name.startswith("images.")
        }
        clips = {
            new: Clip.plain(Stills.open(partial(_jpegs, path, name)), np.arange(rows)) for name, new in cameras.items()
        }
        columns = {name: rows_of(array(group, name)[:rows]) for name in names if "obs_" in name or "cmd_" in name}
        records = [
            json.loads(each) for each in (array(group, "annotations")[...] if "annotations" in names else ()) if each
        ]
        ranges = [(max(each["start_idx"], 0), min(each["end_idx"] + 1, rows), each["text"]) for each in records]
        task = told.get("task_description") or words_of(told.get("task_name") or "")
        spans = [
            Span(id="", start=start, stop=stop, hand="both", caption=text, author=SOURCE)
            for start, stop, text in sorted(ranges) or [(0, rows, task)]
            if start < stop and text
        ]
        log = Log(fps=told.get("fps") or 30, clips=clips, columns={}, spans=tuple(spans), task=task or None)
        if is_robot:
            return replace(log, columns=columns, mapping=_egoverse_arms(columns), robot=told.get("embodiment"))
        if "obs_head_pose" not in columns:
            return log
        lenses, nothing = told["intrinsics"], np.full((rows, 63), np.nan)
        lens = next((each for name, each in lenses.items() if "front" in name), next(iter(lenses.values())))
        joints = np.stack([columns.get(f"{side}.obs_keypoints", nothing).reshape(rows, 21, 3) for side in SIDES], 1)
        hands = Hands(_cameras(columns["obs_head_pose"]), np.where(np.abs(joints) < MISSING_FROM, joints, np.nan))
        return replace(log, clips=clips | {HEAD: _with_lens(clips[HEAD], lens)}, hands=hands)


def _egoverse_arms(columns: dict[str, np.ndarray]) -> ArmMapping:
    arms: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for side in SIDES:
        for role, prefix in (("state", "obs"), ("action", "cmd")):
            if (pose := f"{side}.{prefix}_ee_pose") in columns:
                arms[side][role] |= {"position": f"{pose}[0:3]", "rotation": f"{pose}[3:7]", "rotation_format": "wxyz"}
            if (gripper := f"{side}.{prefix}_gripper") in columns:
                arms[side][role]["gripper"] = gripper
    return ArmMapping.model_validate(arms)


def is_egosuite(path: Path) -> bool:
    """By a topic's name, which stands uncompressed in the summary at the file's end."""
    if path.suffix.lower() != ".mcap" or not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - (4 << 20), 0))
        return SUITE_VIDEO.encode() in file.read() or path.stem.endswith("_vis")


def find_egosuite(path: Path) -> Iterator[Take]:
    if not path.stem.endswith("_vis"):  # derived from the others, to look at
        yield Take(path, partial(_egosuite, path), "ego", corpus="egosuite")


def _xyz(point: dict[str, float]) -> list[float]:
    return [point[axis] for axis in "xyz"]


def _egosuite(path: Path) -> Log:
    streams: dict[str, bags.Stream] = defaultdict(bags.Stream)
    fields: dict[str, list[Any]] = defaultdict(list)
    topics = {
        SUITE_VIDEO,
        SUITE_LENS,
        SUITE_CAMERA,
        *SUITE_HANDS,
        SUITE_BAD_HAND,
        SUITE_BAD_PICTURE,
        *SUITE_TEXT,
        *SUITE_BODY,
    }
    with reading("EgoSuite recording"):
        for message in messages(path, topics):
            own: Any = message.read()
            streams[message.topic].add(message.logged_ns, own, keep=False)
            if message.topic in SUITE_HANDS:
                own = np.array(
                    [_xyz(each.get("pos") or each) for each in own["transforms"]] or np.full((21, 3), np.nan)
                )
            fields[message.topic].append(None if message.topic in (SUITE_VIDEO, *SUITE_BODY) else own)
        clocks_s = bags.times_s(streams, SUITE_VIDEO)
        fps, clips, rows_s = bags.on_camera_clock(path, {HEAD: SUITE_VIDEO}, clocks_s, set())

        def at_rows(topic: str, values: list[Any], absent: Any) -> np.ndarray:
            if not values:
                return np.broadcast_to(absent, (len(rows_s), *np.shape(absent))).copy()
            nearest = bags.nearest(clocks_s[topic], rows_s)
            picked = np.array(values)[nearest]
            picked[np.abs(clocks_s[topic][nearest] - rows_s) > 0.75 / fps] = absent
            return picked

        bad_hand, bad_picture = (
            at_rows(t, [each["is_bad"] for each in fields[t]], False) for t in (SUITE_BAD_HAND, SUITE_BAD_PICTURE)
        )
        flaws = [
            Flaw(start / fps, stop / fps, "flagged", "is flagged by its source.") for start, stop in runs(bad_picture)
        ]
        zero_s = next((clocks_s[topic][0] for topic in SUITE_BODY if topic in clocks_s), 0) - rows_s[0]
        told = [each for topic in SUITE_TEXT for each in fields[topic]]
        segments = [each["segment"] for each in told if each.get("segment")]
        notes = [Note(zero_s + s["start_time"], zero_s + s["end_time"], s["subtask_description"]) for s in segments]
        task = next(filter(None, (each.get("task_description") for each in told)), None)
        spans = spans_of(notes, fps, len(rows_s)) or spans_of(whole(task), fps, len(rows_s))
        log = Log(fps=fps, clips=clips, columns={}, spans=spans, task=task, origin={"flaws": tuple(flaws)})
        if not (fields[SUITE_CAMERA] and fields[SUITE_LENS]):
            return log
        poses = [each["transforms"][0] for each in fields[SUITE_CAMERA]]
        xyz_wxyz = [[*_xyz(each["translation"]), each["rotation"]["w"], *_xyz(each["rotation"])] for each in poses]
        joints = np.stack([at_rows(topic, fields[topic], np.full((21, 3), np.nan)) for topic in SUITE_HANDS], 1)
        joints[bad_hand], lens = np.nan, fields[SUITE_LENS][0]
        hands = Hands(_cameras(at_rows(SUITE_CAMERA, xyz_wxyz, np.full(7, np.nan))), joints)
        return replace(
            log, clips={HEAD: _with_lens(clips[HEAD], lens["K"], (lens["width"], lens["height"]))}, hands=hands
        )
