"""Whether two datasets can become one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from handloom.lerobot.channels import modality_groups
from handloom.lerobot.layout import INDEX_FEATURES, Feature, Features, element_names, is_numeric
from handloom.lerobot.schema import channels_first, loadable
from handloom.pipeline.inspection.scan import Scan

SOURCE_TIME = "source_timestamp"
UNIT_RATIO = 15  # degrees are 57 times radians, and a servo's ticks some 30 times degrees
GRIPPER_RATIO = 8  # an opening from 0 to 1 is some 12 times one in metres


@dataclass(frozen=True, kw_only=True)
class Signature:
    """The little that decides it."""

    name: str
    fps: float
    robot: str | None
    features: Features
    groups: dict[str, list[tuple[str, int, int]]] = field(default_factory=dict)  # from modality.json, by column
    sizes: dict[str, np.ndarray] = field(default_factory=dict)  # by column: each value's magnitude and range
    kinds: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, scan: Scan, renamed: Mapping[str, str] | None = None) -> Self:
        features = {(renamed or {}).get(key, key): feature for key, feature in scan.features.items()}
        signature = cls(name=name, fps=scan.reader.fps, robot=scan.reader.info.get("robot_type"), features=features)
        for gauge in scan.trajectories.gauges:
            column, part = gauge.channel.column, gauge.channel.values
            width = features[column]["shape"][0]
            signature.sizes.setdefault(column, np.zeros((width, 2)))[part] = np.column_stack([gauge.size, gauge.span])
            signature.kinds.setdefault(column, np.full(width, "", object))[part] = gauge.channel.kind
            groups = [(name, g["start"], g["end"]) for name, g in modality_groups(scan.modality, column)]
            signature.groups[column] = sorted(group for group in groups if group[0] != "all")
        return signature


def order_of(wanted: Feature, given: Feature) -> list[int] | None:
    """Where each of the wanted values lies in the given column. None if their names differ."""
    names = [[name.strip().casefold() for name in element_names(each) or []] for each in (wanted, given)]
    if names[0] == names[1] or not all(names) or wanted["shape"] == [1]:
        return list(range(wanted["shape"][0]))
    matched = set(names[0]) == set(names[1]) and len(set(names[0])) == len(names[0])
    return [names[1].index(name) for name in names[0]] if matched else None


def obstacles(first: Signature, other: Signature, *, same_units: bool = False) -> list[str]:
    """Each with its remedy."""
    return list(_obstacles(first, other, same_units))


def _obstacles(first: Signature, other: Signature, same_units: bool) -> Iterator[str]:
    if abs(first.fps - other.fps) > 1e-6:
        yield f"the rates are {first.fps:g} and {other.fps:g} fps. Bring them to one with --fps"
    for one, two in ((first, other), (other, first)):
        for key in [key for key in one.features if key not in {*two.features, *INDEX_FEATURES, SOURCE_TIME}]:
            is_camera = one.features[key]["dtype"] in ("video", "image")
            remedy = f"--rename-camera {key}=NAME or --drop-camera {key}" if is_camera else f"--drop-column {key}"
            yield f"only {one.name} has {key}. Use {remedy}"
    for key in [key for key in first.features if key in other.features and key not in INDEX_FEATURES]:
        ours, theirs = (loadable(key, each.features[key], "v3.0") for each in (first, other))
        flag = "--drop-camera" if ours["dtype"] in ("video", "image") else "--drop-column"
        if _form(ours) != _form(theirs):
            kinds = " and ".join(f"{each['dtype']} {each['shape']}" for each in (ours, theirs))
            yield f"{key} is {kinds}. Use {'--size or ' * (ours['dtype'] == theirs['dtype'] == 'video')}{flag} {key}"
        elif is_numeric(ours) and len(ours["shape"]) == 1:
            yield from _vector(first, other, key, same_units)


def _form(feature: Feature) -> tuple[object, ...]:
    shape = feature["shape"]
    if feature["dtype"] in ("video", "image") and channels_first(feature):
        shape = [*shape[1:], shape[0]]
    return "number" if is_numeric(feature) else feature["dtype"], feature.get("encoding"), shape


def _vector(first: Signature, other: Signature, key: str, same_units: bool) -> Iterator[str]:
    ours, theirs = first.features[key], other.features[key]
    names = [element_names(ours), element_names(theirs)]
    if (order := order_of(ours, theirs)) is None:
        odd = sorted(set(names[0] or ()) ^ set(names[1] or ()))[:6] or ["a name is repeated"]
        yield f"{key} has different joints ({', '.join(odd)}). Give them the same names in meta/info.json"
        return
    if key not in first.sizes or key not in other.sizes:
        return
    if not all(names) and len(order) > 1:
        if first.groups[key] and other.groups[key] and first.groups[key] != other.groups[key]:
            yield f"{key} has no names, and modality.json divides it differently. Name its values in meta/info.json"
        elif first.robot and other.robot and first.robot != other.robot:
            robots = f"{first.robot} and {other.robot}"
            yield f"{key} has no names, and the robots are {robots}. Name its values in meta/info.json"
    stated = [each.get("unit", each.get("units")) for each in (ours, theirs)]
    if all(stated) and stated[0] != stated[1] and not same_units:
        yield f"{key} is in {stated[0]} and {stated[1]}. Convert one with `curate --mapping`"
    sizes = first.sizes[key], other.sizes[key][order]
    for kind in dict.fromkeys(first.kinds[key]) if not same_units else ():
        both = (first.kinds[key] == kind) & np.all([each[:, 1] > 0.02 * each[:, 0] for each in sizes], 0)
        if both.any() and kind != "other":
            small, large = sorted(np.quantile(each[both], 0.75, 0).tolist() for each in sizes)
            size_ratio, span_ratio = np.divide(large, np.maximum(small, 1e-12))
            # Another unit stretches the range too. Another place of work only shifts it.
            stretched = span_ratio > min(UNIT_RATIO, size_ratio / 5)
            if size_ratio > (GRIPPER_RATIO if kind == "gripper" else UNIT_RATIO) and stretched:
                yield (
                    f"{key} seems to be in different units: its {kind.replace('unknown', 'usual')} values are about "
                    f"{small[0]:.3g} in one and {large[0]:.3g} in the other. Convert one with `curate --mapping`, "
                    "or pass --same-units if they are the same"
                )
