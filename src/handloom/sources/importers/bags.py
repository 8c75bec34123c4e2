"""MCAP files and ROS bags: one episode each, with every stream put on the first camera's clock."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from handloom.episode import Clip
from handloom.errors import BadInput
from handloom.geometry.arms import continuous
from handloom.lerobot.channels import side_of, words
from handloom.lerobot.selection import column_of
from handloom.sources.arms import NeedsMapping
from handloom.sources.importers.messages import Fields, is_picture, messages, numbers, pictures, stamp_ns
from handloom.sources.logs import Log, Take, reading, words_of
from handloom.sources.mapping import ArmMapping
from handloom.video.images import Rgb
from handloom.video.stills import Stills

SUFFIXES = (".mcap", ".bag", ".db3")
MAX_GAP_S = 0.25  # or a few of the stream's own steps, if that is longer
OTHER_CLOCK_S = 1.0


def claims(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(each.suffix in SUFFIXES for each in path.iterdir())
    return path.suffix.lower() in SUFFIXES


def find(path: Path, mapping: ArmMapping) -> Iterator[Take]:
    yield Take(path, partial(_load, path, mapping), "robot")


@dataclass
class Stream:
    logged_ns: list[int] = field(default_factory=list)
    stamps_ns: list[int | None] = field(default_factory=list)
    values: list[dict[str, float]] = field(default_factory=list)

    def add(self, logged_ns: int, fields: Fields, *, keep: bool = True) -> None:
        self.logged_ns.append(logged_ns)
        self.stamps_ns.append(stamp_ns(fields))
        self.values.append(numbers(fields) if keep else {})

    @property
    def stamped(self) -> bool:
        return None not in self.stamps_ns and len(set(self.stamps_ns)) > 1


def times_s(streams: dict[str, Stream], lead: str) -> dict[str, np.ndarray]:
    """By the messages' own stamps, from the lead's first. A stream without stamps goes by when it was logged."""
    first = streams[lead]
    own = {topic: np.array(each.stamps_ns if each.stamped else each.logged_ns) for topic, each in streams.items()}
    lags_ns = {topic: int(np.median(np.array(each.logged_ns) - own[topic])) for topic, each in streams.items()}
    for topic in streams:
        # A simulator or a sensor may count from a zero of its own.
        if abs(lags_ns[topic] - lags_ns[lead]) > OTHER_CLOCK_S * 1e9:
            own[topic] = own[topic] + lags_ns[topic] - lags_ns[lead]
    origin_ns = (first.stamps_ns if first.stamped else first.logged_ns)[0]
    return {topic: (each - origin_ns) / 1e9 for topic, each in own.items()}


def _gap_s(time_s: np.ndarray) -> float:
    return max(MAX_GAP_S, 3 * float(np.median(np.diff(time_s))) if len(time_s) > 1 else 0)


def nearest(time_s: np.ndarray, wanted_s: np.ndarray) -> np.ndarray:
    """Messages that step back in time are passed over."""
    forward = np.flatnonzero(time_s >= np.maximum.accumulate(time_s))
    return forward[np.interp(wanted_s, time_s[forward], np.arange(len(forward))).round().astype(int)]


def resampled(stream: Stream, time_s: np.ndarray, wanted_s: np.ndarray, *, held: bool) -> tuple[np.ndarray, list[str]]:
    """A measurement is interpolated, and NaN across a gap. A command holds until the next."""
    names = list(dict.fromkeys(name for values in stream.values for name in values))
    order = np.argsort(time_s, kind="stable")
    table = np.array([[stream.values[row].get(name, np.nan) for name in names] for row in order]).reshape(
        len(order), -1
    )
    present = np.array([[name in stream.values[row] for name in names] for row in order]).reshape(table.shape)
    for stem in [name[:-1] for name in names if name.endswith(".w")]:
        if all(stem + axis in names for axis in "xyz"):
            places = [names.index(stem + axis) for axis in "xyzw"]
            table[:, places] = continuous(table[:, places])
    result = np.zeros((len(wanted_s), len(names)))
    for place in range(len(names)):  # several publishers may share a topic, each with joints of its own
        own_s, values = time_s[order][present[:, place]], table[present[:, place], place]
        before = np.maximum(np.searchsorted(own_s, wanted_s + 1e-6) - 1, 0)
        after = np.minimum(before + 1, len(own_s) - 1)
        span_s, step = own_s[after] - own_s[before], values[after] - values[before]
        share = np.clip((wanted_s - own_s[before]) / np.maximum(span_s, 1e-9), 0, 1)
        wraps = (np.abs(np.abs(step) - 2 * np.pi) < 0.6) | (np.abs(np.abs(step) - 360) < 30)
        between = values[before] + np.where(wraps, share.round(), share) * step
        lost = np.maximum(span_s * (share > 1e-4), np.abs(wanted_s - own_s[before])) > _gap_s(own_s)
        result[:, place] = (
            values[before] if held else np.where(lost, np.nan, np.where(share > 0, between, values[before]))
        )
    return result, names


def _pictures(path: Path, topic: str, frames: np.ndarray) -> Iterator[Rgb]:
    with reading("bag"):
        found = pictures(path, topic, set(frames.tolist()))
        for frame in frames.tolist():
            number, rgb = next(found, (None, None))
            if number != frame or rgb is None:
                raise BadInput("decoding", f"has a picture that does not decode: number {frame} of {topic}.")
            yield rgb


def on_camera_clock(
    path: Path, cameras: dict[str, str], clocks_s: dict[str, np.ndarray], measured: set[str]
) -> tuple[float, dict[str, Clip], np.ndarray]:
    """The rate, the clips, and each row's time, over the stretch that the cameras and the `measured` topics share."""
    firsts = {topic: next(pictures(path, topic, None), (None,))[0] for topic in cameras.values()}
    if dead := [topic for topic, first in firsts.items() if first is None or len(clocks_s[topic]) < 2]:
        raise BadInput("no_video", f"has too few pictures that decode on {dead[0]}.")
    lead = next(iter(cameras.values()))
    lead_s = clocks_s[lead]
    steps_s = np.diff(np.unique(lead_s))
    fps = 1 / float(steps_s[steps_s < 1.5 * np.median(steps_s)].mean())
    start_s = max(clocks_s[topic][firsts.get(topic) or 0 :].min() for topic in {*firsts, *measured})
    end_s = min(clocks_s[topic].max() for topic in {*firsts, *measured})
    inside_s = lead_s[(lead_s >= start_s - 0.25 / fps) & (lead_s <= end_s + 0.25 / fps)]
    if len(inside_s) < 2:
        raise BadInput("no_overlap", "has streams that share no stretch of time. Check their stamps.")
    ticks_s = inside_s.min() + np.arange(round(np.ptp(inside_s) * fps) + 1) / fps
    rows_s, clips = lead_s[nearest(lead_s, ticks_s)], {}
    for name, topic in cameras.items():
        frames = np.maximum(nearest(clocks_s[topic], rows_s), firsts[topic] or 0)
        if (late_s := np.abs(clocks_s[topic][frames] - ticks_s)).max() > _gap_s(clocks_s[topic]):
            raise BadInput("missing_frames", f"has no picture on {topic} around {ticks_s[late_s.argmax()]:.1f} s.")
        clips[name] = Clip.plain(Stills.open(partial(_pictures, path, topic), int(frames[0])), frames)
    return fps, clips, rows_s


def _load(path: Path, mapping: ArmMapping) -> Log:
    with reading("bag"):
        if not (mapping.selects and mapping.cameras):
            raise NeedsMapping.about(("which topics are the cameras and the arms",), _draft(path))
        used = [
            (role, part, column_of(text)) for _, role, each in mapping.parts() for part, text in each.selectors.items()
        ]
        topics = {topic for *_, topic in used} | set(map(column_of, mapping.valid))
        measured = {topic for role, part, topic in used if role == "state" and part != "gripper"}
        streams: dict[str, Stream] = defaultdict(Stream)
        for message in messages(path, {*topics, *mapping.cameras.values()}):
            streams[message.topic].add(message.logged_ns, message.read(), keep=message.topic in topics)
        if absent := sorted({*topics, *mapping.cameras.values()} - streams.keys()):
            there = ", ".join(sorted({message.topic for message in messages(path)}))
            raise BadInput("mapping", f"has no messages on {absent[0]}. It has: {there}.")
        clocks_s = times_s(streams, next(iter(mapping.cameras.values())))
        fps, clips, rows_s = on_camera_clock(path, mapping.cameras, clocks_s, measured)
        tables = {
            topic: resampled(streams[topic], clocks_s[topic], rows_s, held=topic not in measured)
            for topic in sorted(topics)
        }
    return Log(
        fps=fps,
        clips={mapping.cameras[name]: clip for name, clip in clips.items()},
        columns={topic: table for topic, (table, _) in tables.items()},
        names={topic: names for topic, (_, names) in tables.items()},
        task=words_of(path.parent.name),
    )


def _draft(path: Path) -> ArmMapping:
    """From the first message on each topic."""
    firsts: dict[str, Fields] = {}
    for message in messages(path):
        if message.topic not in firsts:
            firsts[message.topic] = message.read()
    cameras: dict[str, str] = {}
    arms: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for topic, fields in sorted(firsts.items()):
        names, label = list(numbers(fields)), set(words(topic))
        role = "action" if label & {"cmd", "command", "commands", "target", "action", "leader"} else "state"
        values = arms[side_of(topic) or "right", role]
        turning = next((name[:-2] for name in names if name.endswith(("orientation.w", "rotation.w"))), None)
        moving = next((name[:-2] for name in names if name.endswith(("position.x", "translation.x"))), None)
        if is_picture(fields):
            plain = [
                word for word in topic.split("/") if word and not {"image", "compressed", "video"} & {*words(word)}
            ]
            cameras |= {} if "depth" in label else {"_".join(plain) or "head": topic}
        elif turning and moving and "position" not in values:
            values |= {"position": f"{topic}[{moving}]", "rotation": f"{topic}[{turning}]", "rotation_format": "xyzw"}
        elif names and "gripper" in label:
            values |= {"gripper": f"{topic}[{names[0]}]", "gripper_closed": 0, "gripper_open": 1}
        elif isinstance(fields.get("name"), list) and "joints" not in values:
            fingers = [name for name in names if {"gripper", "finger"} & set(words(name))]
            values["joints"] = f"{topic}[{', '.join(name for name in names if name not in fingers)}]"
            values |= {"gripper": f"{topic}[{fingers[0]}]", "gripper_closed": 0, "gripper_open": 1} if fingers else {}
    sides = {side: {role: each for (own, role), each in arms.items() if own == side} for side, _ in arms}
    return ArmMapping.model_validate(sides | {"cameras": cameras})
