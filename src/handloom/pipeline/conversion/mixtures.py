"""What each source of a mixture gives to a single dataset."""

from dataclasses import dataclass, field

from handloom.errors import HandloomError
from handloom.lerobot.layout import ACTION, INDEX_FEATURES, STATE, VIDEO_PREFIX, camera_keys
from handloom.loading.mixfile import Listing


@dataclass(frozen=True)
class Share:
    episodes: frozenset[int] | None = None
    cameras: dict[str, str] = field(default_factory=dict)  # new keys by old
    without: frozenset[str] = frozenset()


def shares_of(sources: list[Listing]) -> list[Share]:
    """The cameras and columns that all have. Cameras of different names are matched by their views."""
    cameras = [set(camera_keys(each.features)) for each in sources]
    renames = [{key: key for key in own} for own in cameras]
    if any(own != cameras[0] or each.views != sources[0].views for own, each in zip(cameras, sources, strict=True)):
        views = [view for view in sources[0].views if all(view in each.views for each in sources)]
        if not views:
            raise HandloomError("The sources share no view. Give each the same one under `cameras` in the mixture.")
        renames = [{each.views[view]: VIDEO_PREFIX + view for view in views} for each in sources]
    kept = set.intersection(*(set(each.features) - own for each, own in zip(sources, cameras, strict=True)))
    for name in (ACTION, STATE):
        if len(having := {name in each.features: each.name for each in sources}) > 1:
            raise HandloomError(
                f"{having[True]} has {name}, but {having[False]} has not, and one dataset cannot mask that. "
                "Convert a mixture without one of them."
            )
    return [
        Share(
            frozenset(each.episodes.tolist()),
            {old: new for old, new in own.items() if old != new},
            frozenset(each.features.keys() - {*kept, *own, *INDEX_FEATURES}),
        )
        for each, own in zip(sources, renames, strict=True)
    ]
