"""What the new dataset will hold, given this run's inputs and what is in `OUT` already."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from handloom.errors import HandloomError
from handloom.lerobot.read import Reader
from handloom.pipeline.assemble import CAMERA, OldDataset
from handloom.pipeline.inputs import TrackedInput, path_id
from handloom.pipeline.settings import Settings
from handloom.video.read import scaled

MAX_FPS, MAX_SHORT_SIDE = 30, 720


@dataclass(frozen=True, kw_only=True)
class Plan:
    order: list[str]  # content ids: this run's inputs, and those whose episodes are carried over
    replaced: list[str]  # names of the inputs whose file has changed since it was last curated
    format: str
    fps: int
    size: tuple[int, int]


def make_plan(settings: Settings, tracked: Mapping[str, TrackedInput], old: OldDataset) -> Plan:
    with_hands = [item for item in tracked.values() if item.shows_hands]
    by_path = {path_id(item.source): item for item in with_hands}
    successors = {
        key: by_path[rows[0]["path_id"]]
        for key, rows in old.episodes.items()
        if key not in tracked and rows[0]["path_id"] in by_path
    }
    # Old episodes keep their places, so that their numbers stay as they are.
    order = [*(successors[key].content_id if key in successors else key for key in old.episodes), *tracked]
    staying = old.reader if any(key not in tracked for key in order) else None
    fps, size = _rate_and_size(settings, with_hands, staying)
    return Plan(
        order=list(dict.fromkeys(order)),
        replaced=[item.source.name for item in successors.values()],
        format=staying.version if staying and "format" not in settings.model_fields_set else settings.format,
        fps=fps,
        size=size,
    )


def _rate_and_size(
    settings: Settings, inputs: Collection[TrackedInput], staying: Reader | None
) -> tuple[int, tuple[int, int]]:
    """The commonest by duration, unless episodes that stay have settled them."""
    rates, sizes = Counter({MAX_FPS: 0}), Counter({(2, 2): 0})
    for item in inputs:
        rate, duration_ms = max(1, round(item.fps)), 1 + round(1000 * item.duration_s)
        # 50 fps becomes 25 and not 30, so that frames stay evenly spaced.
        rates[rate // 2 if rate in (48, 50) else min(rate, MAX_FPS)] += duration_ms
        sizes[scaled(item.size, min(1.0, MAX_SHORT_SIDE / min(item.size)))] += duration_ms
    rate, size = rates.most_common(1)[0][0], sizes.most_common(1)[0][0]
    if staying:
        height, width, _ = staying.info["features"][CAMERA]["shape"]
        rate, size = staying.fps, (width, height)
    wanted = settings.size or size
    chosen = settings.fps or rate, scaled(size, wanted / min(size)) if isinstance(wanted, int) else wanted
    if staying and chosen != (rate, size):
        raise HandloomError(
            f"{staying.root}: holds episodes of other inputs at {rate} fps and {size[0]}x{size[1]}. "
            "Leave out --fps and --size, give those inputs too, or choose another -o."
        )
    return chosen
