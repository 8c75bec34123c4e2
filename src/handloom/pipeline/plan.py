"""What the new dataset will hold, given this run's inputs and what is in `OUT` already."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from handloom.errors import HandloomError
from handloom.lerobot.layout import INDEX_FEATURES, Features, short_name, video_keys
from handloom.lerobot.schema import size_of
from handloom.pipeline.inputs import path_id
from handloom.pipeline.old import OldDataset
from handloom.pipeline.settings import Settings
from handloom.pipeline.survey import SOURCE_PREFIX, Surveyed
from handloom.video.read import scaled, sized

MAX_FPS, MAX_SHORT_SIDE = 30, 720
Size = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Plan:
    order: list[str]  # content ids: this run's inputs, and those whose episodes are carried over
    replaced: list[str]  # names of the inputs whose file has changed, or was excluded, since it was last curated
    format: str
    fps: int
    sizes: dict[str, Size]  # by camera
    features: Features  # without the cameras
    robot: str | None
    modality: Mapping[str, Any] | None


def make_plan(
    settings: Settings,
    surveyed: Mapping[str, Surveyed],
    old: OldDataset,
    excluded: Collection[str],
    typical: Collection[Surveyed] = (),
) -> Plan:
    """`excluded` are the path ids of inputs whose episodes must go. `typical` ones settle rate and size, if given."""
    gone = {key for key, rows in old.episodes.items() if rows[0]["path_id"] in excluded and key not in surveyed}
    usable = [item for item in surveyed.values() if item.usable]
    by_path = {path_id(item.source): item for item in usable}
    successors = {
        key: by_path[rows[0]["path_id"]]
        for key, rows in old.episodes.items()
        if key not in surveyed and rows[0]["path_id"] in by_path
    }
    # Old episodes keep their places, so that their numbers stay as they are.
    order = [
        *(successors[key].content_id if key in successors else key for key in old.episodes if key not in gone),
        *surveyed,
    ]
    staying = old if any(key not in surveyed for key in order) else None
    fps, sizes = _rate_and_sizes(settings, typical or usable or list(surveyed.values()), staying)
    robots = {item.robot for item in usable} | ({staying.reader.info["robot_type"]} if staying else set())
    return Plan(
        order=list(dict.fromkeys(order)),
        replaced=[item.source.name for item in successors.values()] + [old.episodes[key][0]["source"] for key in gone],
        format=staying.reader.version if staying and "format" not in settings.model_fields_set else settings.format,
        fps=fps,
        sizes=sizes,
        features=_features(usable, staying),
        robot=robots.pop() if len(robots) == 1 else None,
        modality=staying.reader.meta.modality if staying else usable[0].modality if usable else None,
    )


def _layout(features: Features) -> dict[str, object]:
    return {key: (each["shape"], each["names"]) for key, each in features.items() if not key.startswith(SOURCE_PREFIX)}


def _features(inputs: list[Surveyed], staying: OldDataset | None) -> Features:
    """Those of the first input, with as many of the sources' own columns as all inputs share."""
    if staying:
        stored = staying.reader.features
        name, cameras = str(staying.root), {short_name(key) for key in video_keys(stored)}
        features = {
            key: each
            for key, each in stored.items()
            if key not in INDEX_FEATURES and each["dtype"] not in ("video", "language")
        }
    elif inputs:
        name, cameras, features = inputs[0].source.name, set(inputs[0].sizes), inputs[0].features
    else:
        return {}
    for item in inputs:
        shared = {key: each for key, each in features.items() if _form(item.features.get(key)) == _form(each)}
        if set(item.sizes) != cameras:
            finding = f"has the cameras {sorted(item.sizes)}, but {name} has {sorted(cameras)}"
        elif _layout(item.features) != _layout(features) or (staying and shared != features):
            differing = sorted((features.keys() - shared.keys()) or (item.features.keys() - features.keys()))
            finding = f"differs from {name} in {', '.join(differing)}"
        else:
            features = shared
            continue
        raise HandloomError(
            f"{item.source.name}: {finding}. They belong in two datasets, unless a --mapping makes them alike."
        )
    return features


def _form(feature: Mapping[str, Any] | None) -> object:
    return feature and (feature["shape"], feature["names"])


def _rate_and_sizes(
    settings: Settings, inputs: Collection[Surveyed], staying: OldDataset | None
) -> tuple[int, dict[str, Size]]:
    """The commonest by duration, unless episodes that stay have settled them."""
    rates, seen = Counter({MAX_FPS: 0}), dict[str, Counter[Size]]()
    for item in inputs:
        rate, duration_ms = max(1, round(item.fps)), 1 + round(1000 * item.duration_s)
        # 50 fps becomes 25 and not 30, so that frames stay evenly spaced.
        rates[rate // 2 if rate in (48, 50) else min(rate, MAX_FPS)] += duration_ms
        for camera, size in item.sizes.items():
            seen.setdefault(camera, Counter())[scaled(size, min(1.0, MAX_SHORT_SIDE / min(size)))] += duration_ms
    rate, sizes = rates.most_common(1)[0][0], {camera: each.most_common(1)[0][0] for camera, each in seen.items()}
    if staying:
        rate, stored = int(staying.reader.fps), staying.reader.features
        sizes = {short_name(key): size_of(stored[key]) for key in video_keys(stored)}
    wanted = settings.size
    chosen = {camera: sized(size, wanted) for camera, size in sizes.items()}
    if staying and (settings.fps or rate, chosen) != (rate, sizes):
        shown = "".join(f" and {width}x{height}" for width, height in dict.fromkeys(sizes.values()))
        raise HandloomError(
            f"{staying.root}: holds episodes of other inputs at {rate} fps{shown}. "
            "Leave out --fps and --size, give those inputs too, or choose another -o."
        )
    return settings.fps or rate, chosen
