"""`meta/handloom/`: where each episode came from, its spans, and what was left out."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from handloom.errors import HandloomError
from handloom.files import write_json
from handloom.lerobot.layout import RUN_FILE
from handloom.lerobot.read import Reader
from handloom.motion.weights import WHEEL

FORMAT_VERSION = 2  # version 1 lacks some columns, which read as empty
Row = dict[str, Any]
_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_BY_ARM = pa.list_(_REAL)
_INPUT = {"source": _TEXT, "content_id": _TEXT, "path_id": _TEXT, "file_id": _TEXT, "corpus": _TEXT, "input_s": _REAL}
_TIMES = {"start_s": _REAL, "end_s": _REAL}
_FLAW = pa.struct({**_TIMES, "rule": _TEXT, "finding": _TEXT, "measured": _REAL, "limit": _REAL})
SCHEMAS = {
    "sources": pa.schema(
        {"episode_index": _WHOLE, "episode_id": _TEXT, **_INPUT, **_TIMES, "length": _WHOLE, "span_id": _TEXT}
        | {"letterbox": pa.list_(_WHOLE), "bone_lengths_m": pa.list_(_REAL), "fov_deg": _REAL, "distortion": _REAL}
        | {"undistorted": pa.bool_(), "focal_source": _TEXT, "scale_source": _TEXT, "camera_moves": pa.bool_()}
        | {"clock_offset_s": _BY_ARM, "drift_m_s": _BY_ARM, "reach_error_m": _BY_ARM, "joint_speed_rad_s": _BY_ARM}
        | {"vitra": _TEXT, "manifest": _TEXT, "borders": _REAL, "flaws": pa.list_(_FLAW)}
        | {"signature": _TEXT, "near_duplicate_of": _TEXT}
    ),
    "spans": pa.schema(
        {"episode_index": _WHOLE, "span_id": _TEXT, "hand": _TEXT, "start_frame": _WHOLE, "end_frame": _WHOLE}
        | {"caption": _TEXT, "rephrasings": pa.list_(_TEXT), "author": _TEXT}
        | dict.fromkeys(("short", "detailed", "scene", "lighting", "segment_type"), _TEXT)
        | {"visual_clear": pa.bool_()}
    ),
    "rejections": pa.schema(
        {**_INPUT, "rule": _TEXT, "finding": _TEXT, **_TIMES, "hand": _TEXT, "measured": _REAL, "limit": _REAL}
        | {"masked": pa.bool_()}
    ),
}
HAND_FRAME = {
    "axes": "x right, y down, z forward; metres; quaternions wxyz",
    "observation.state": "each wrist in that row's camera",
    "action": "each wrist one row later, in that row's camera",
    "world": "the episode's first camera",
}
ROBOT_FRAME = {
    "axes": "the source's own; metres and radians; quaternions wxyz",
    "observation.state": "each arm's tool, or else its joints",
    "action": "the source's command, else the next state",
}


@dataclass
class Records:
    sources: list[Row] = field(default_factory=list)
    spans: list[Row] = field(default_factory=list)
    rejections: list[Row] = field(default_factory=list)
    settings: Row = field(default_factory=dict)  # of the run that wrote them

    @classmethod
    def read(cls, root: Path) -> Self:
        """Empty where there is no dataset yet."""
        if not (root / RUN_FILE).exists():
            return cls()
        try:
            run = json.loads((root / RUN_FILE).read_bytes())
            if (found := run["format_version"]) > FORMAT_VERSION:
                raise HandloomError(
                    f"{root}: has format version {found}, which is newer than this handloom. Upgrade it."
                )
            tables = {name: pq.read_table(root / f"meta/handloom/{name}.parquet").to_pylist() for name in SCHEMAS}
            return cls(**tables, settings=run["settings"])
        except (OSError, ValueError, KeyError) as error:
            raise HandloomError(f"{root}: meta/handloom is damaged ({error}). Choose another -o.") from error

    @classmethod
    def of(cls, reader: Reader) -> Self:
        """Empty unless they still describe its episodes: another tool may have changed those and kept `meta/`."""
        try:
            records = cls.read(reader.root)
        except HandloomError:
            return cls()
        stated = [(row["episode_index"], row["length"]) for row in records.sources]
        return records if stated == [(entry.index, entry.length) for entry in reader.listed] else cls()

    def spans_by_episode(self) -> dict[int, list[Row]]:
        spans = defaultdict(list)
        for row in self.spans:
            spans[row["episode_index"]].append(row)
        return spans

    def write_table(self, name: str, folder: Path) -> None:
        pq.write_table(pa.Table.from_pylist(getattr(self, name), SCHEMAS[name]), folder / f"{name}.parquet")

    def write(self, root: Path, settings: dict[str, Any], inventory: dict[str, Any]) -> None:
        run = {
            "format_version": FORMAT_VERSION,
            "recipe": settings["recipe"],
            "settings": settings,
            "reference_frame": ROBOT_FRAME if settings["recipe"] in ("robot", "umi") else HAND_FRAME,
            "inventory": inventory,
            "versions": {name: version(name) for name in ("handloom", "av", "ai-edge-litert", "numpy")},
            "models": {"hand_nets": WHEEL, "captions": sorted({span["author"] for span in self.spans})},
        }
        write_json(root / RUN_FILE, run)
        for name in SCHEMAS:
            self.write_table(name, (root / RUN_FILE).parent)
