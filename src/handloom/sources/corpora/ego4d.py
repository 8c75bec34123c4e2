"""Ego4D and Ego-Exo4D. Their narrations are instants, so the stretches are derived."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from handloom.episode import Flaw
from handloom.lerobot.paths import stays_inside
from handloom.sources.corpora.rows import json_items
from handloom.sources.corpora.samples import Note, Sample, Shelf, around_instants
from handloom.sources.logs import Take

EGO4D, TAKES = "ego4d.json", "takes.json"
_TAG = re.compile(r"#\s?\w+")


def claims(path: Path) -> bool:
    return path.name in (EGO4D, TAKES) or (path / EGO4D).is_file() or (path / TAKES).is_file()


def find(path: Path, videos: Path | None) -> Iterator[Take]:
    root = path if path.is_dir() else path.parent
    is_ego4d = path.name == EGO4D or (path / EGO4D).is_file()
    for sample in _ego4d(root, Shelf(videos or root)) if is_ego4d else _ego_exo4d(root, videos or root):
        yield sample.take("ego4d" if is_ego4d else "egoexo4d", "ego")


def _wearers(narrations: dict[str, Any]) -> list[tuple[float, str]]:
    """What the wearer does, by the first annotator who said anything."""
    for name in ("narration_pass_1", "narration_pass_2"):
        found = [
            (each["timestamp_sec"], " ".join(_TAG.sub("", text).split()))
            for each in (narrations.get(name) or {}).get("narrations") or ()
            if not {"#o", "#unsure", "#summary"} & set(_TAG.findall((text := each["narration_text"]).lower()))
        ]
        if found:
            return found
    return []


def _ego4d(root: Path, shelf: Shelf) -> Iterator[Sample]:
    def facts(video: dict[str, Any]) -> dict[str, Any]:
        kept = ("duration_sec", "scenarios", "device", "is_stereo", "redacted_intervals")
        return {name: video.get(name) for name in kept} | {
            "late_s": (video.get("video_metadata") or {}).get("video_start_sec")
        }

    def sample(uid: str, video: dict[str, Any], narrations: dict[str, Any]) -> Sample:
        late_s, bad = video["late_s"] or 0, None  # its times count from before the first picture
        if video["is_stereo"]:
            bad = "stereo", "holds two views side by side."
        if narrations.get("status") == "redacted":
            bad = "flagged", "is redacted by its source."
        return Sample(
            video=shelf.find(f"{uid}.mp4", "v2/full_scale", "v1/full_scale", "v2/video_540ss"),
            notes=around_instants([(time_s - late_s, text) for time_s, text in _wearers(narrations)]),
            flaws=[
                Flaw(each["start_sec"] - late_s, each["end_sec"] - late_s, "flagged", "is redacted by its source.")
                for each in video["redacted_intervals"] or ()
            ],
            stated_s=video["duration_sec"],
            bad=bad,
            extras={name: video[name] for name in ("scenarios", "device") if video[name]},
        )

    listed = {video["video_uid"]: facts(video) for video in json_items(root / EGO4D, "videos.item")}
    for path in sorted([*root.glob("*/annotations/narration*.json"), *root.glob("annotations/narration*.json")])[::-1]:
        if path.stem in ("narration", "narrations"):
            for uid, narrations in json_items(path, "", pairs=True):
                yield from [sample(uid, listed.pop(uid), narrations)] if uid in listed else []
    yield from (sample(uid, video, {}) for uid, video in listed.items())


def _ego_exo4d(root: Path, videos: Path) -> Iterator[Sample]:
    notes: dict[str, list[Note]] = defaultdict(list)
    for path in sorted(root.glob("annotations/keystep_[tv]*.json")):
        for uid, take in json_items(path, "annotations", pairs=True):
            notes[uid] = [Note(each["start_time"], each["end_time"], each["step_name"]) for each in take["segments"]]
    for path in sorted(root.glob("annotations/atomic_descriptions_*.json")):  # the finer, where there are both
        for uid, passes in json_items(path, "annotations", pairs=True):
            usable = (each["descriptions"] for each in passes if not each.get("rejected"))
            own = [each for each in next(usable, ()) if not each.get("unsure") and each.get("ego_visible") is not False]
            notes[uid] = around_instants([(each["timestamp"], each["text"].strip()) for each in own]) or notes[uid]
    for take in json_items(root / TAKES, "item"):
        streams = [each for camera in (take.get("frame_aligned_videos") or {}).values() for each in camera.values()]
        names = [name for each in streams if "214-1" in (name := each.get("relative_path") or "")]
        relative = f"{take['root_dir']}/{names[0] if names else 'no-ego-camera'}"
        full = videos / (relative if stays_inside(relative) else "outside-the-corpus")
        small = full.parent / "downscaled/448" / full.name
        yield Sample(
            video=small if small.is_file() and not full.is_file() else full,
            notes=notes.pop(take["take_uid"], []),
            bad=("flagged", "is dropped by its source.") if take.get("is_dropped") else None,
            extras={name: take[name] for name in ("take_name", "task_name") if take.get(name)},
        )
