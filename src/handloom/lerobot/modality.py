"""GR00T's `meta/modality.json`."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from handloom.geometry.arms import SIDES
from handloom.lerobot.channels import Channel, find_channels
from handloom.lerobot.findings import Findings
from handloom.lerobot.layout import (
    ACTION,
    ARM_NAMES,
    ARM_PARTS,
    ARM_SIZE,
    STATE,
    Features,
    camera_keys,
    short_name,
    video_keys,
)

FILE = "meta/modality.json"


def describe(features: Features) -> dict[str, Any]:
    groups: dict[str, dict[str, Any]] = {}
    for column, found in groupby(find_channels(features, {}), lambda channel: channel.column):
        channels = list(found)
        own = groups.setdefault(channels[0].role, {})
        if column in (STATE, ACTION):
            own |= _arms() if features[column].get("names") == ARM_NAMES else _joints(channels)
        else:
            name = column.removeprefix("observation.").removeprefix(f"{channels[0].role}.")
            own[name] = {"start": 0, "end": channels[-1].stop, "original_key": column}
    return groups | {
        "video": {short_name(key): {"original_key": key} for key in video_keys(features)},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def _arms() -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for arm, side in enumerate(SIDES):
        for part, (start, end) in ARM_PARTS.items():
            groups[f"{side}_{part}"] = {"start": arm * ARM_SIZE + start, "end": arm * ARM_SIZE + end}
        groups[f"{side}_rotation"]["rotation_type"] = "quaternion"
    return groups


def _joints(channels: list[Channel]) -> dict[str, dict[str, Any]]:
    """GR00T's usual names, where the values' own names bear them out."""
    groups: dict[str, dict[str, Any]] = {}
    runs = [list(run) for _, run in groupby(channels, lambda channel: (channel.side, channel.kind))]
    for run in runs:
        side, kind = run[0].side, run[0].kind
        name = {"joint": f"{side or 'single'}_arm", "gripper": f"{side}_gripper" if side else "gripper"}.get(kind)
        groups |= {name: {"start": run[0].start, "end": run[-1].stop}} if name else {}
    return groups if len(groups) == len(runs) else {"all": {"start": 0, "end": channels[-1].stop}}


def _column(section: str, name: str, group: Mapping[str, Any]) -> str:
    usual = {"state": STATE, "action": ACTION, "video": f"observation.images.{name}"}
    return str(group.get("original_key") or usual.get(section, f"annotation.{name}"))


def fitted(
    modality: Mapping[str, Any], features: Features, findings: Findings, renamed: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Without the entries that name what the dataset lacks."""
    result, renamed = dict(modality), renamed or {}
    for section in ("state", "action", "video", "annotation"):
        if not isinstance(groups := modality.get(section), dict):
            continue
        result[section] = {}
        for name, group in groups.items():
            group = group if isinstance(group, dict) else {}
            column = _column(section, name, group)
            if column in renamed:
                name = short_name(renamed[column]) if name == short_name(column) else name
                column, group = renamed[column], group | {"original_key": renamed[column]}
            end = group.get("end", 0)
            if column not in features:
                real = f". The cameras are: {', '.join(camera_keys(features)) or 'none'}" * (section == "video")
                findings.add("modality", f"{section}.{name} names {column}, which is absent{real}", file=FILE)
            elif not isinstance(end, int) or end > features[column]["shape"][0]:
                finding = f"{section}.{name} ends at {end}, but {column} has {features[column]['shape'][0]} values"
                findings.add("modality", finding, file=FILE)
            else:
                result[section][name] = group
    return result


def task_columns(modality: Mapping[str, Any], features: Features) -> list[str]:
    """Beside task_index, those whose values are numbers of tasks."""
    groups = modality.get("annotation")
    columns = [_column("annotation", name, group) for name, group in groups.items()] if isinstance(groups, dict) else []
    return [
        column
        for column in dict.fromkeys(columns)
        if column.startswith("annotation.") and features[column]["dtype"].startswith("int")
    ]
