"""`MIX.toml`, and what its sources' metadata say. Nothing here reads a row."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from jaxtyping import Bool, Int
from pydantic import Field, ValidationError

from handloom.config import AnyCase, Strict, explained, read_toml
from handloom.errors import HandloomError
from handloom.lerobot.channels import side_of, words
from handloom.lerobot.findings import Findings
from handloom.lerobot.layout import ACTION, ARM_NAMES, CAMERA_POSE, Features, camera_keys, is_depth, short_name
from handloom.lerobot.meta import Meta
from handloom.lerobot.paths import locate
from handloom.lerobot.selection import key_of, numbers
from handloom.loading.splits import held_out, recipe_of

FORMAT_VERSION = 1
HUB = "hf://datasets/"
View = Literal["head", "left_wrist", "right_wrist"]
VIEWS: tuple[View, ...] = ("head", "left_wrist", "right_wrist")
Split = Literal["train", "validation"]


class Ingredient(Strict):
    path: str
    weight: float = Field(default=1, ge=0)
    episodes: str | list[int] | None = None
    cameras: dict[View, str] | None = None
    relative: bool | None = None


class MixFile(Strict):
    format_version: int = FORMAT_VERSION
    weights_by: Annotated[Literal["ratio", "duration", "frames"], AnyCase] = "ratio"
    fps: float | None = Field(default=None, gt=0, le=1000)
    validation: float = Field(default=0.02, ge=0, lt=1)
    seed: int = Field(default=0, ge=0)
    source: list[Ingredient] = Field(min_length=1)

    @classmethod
    def checked(cls, values: dict[str, object], place: Path | None) -> Self:
        if isinstance(found := values.get("format_version"), int) and found > FORMAT_VERSION:
            raise HandloomError(f"{place}: has format version {found}, which is newer than this handloom. Upgrade it.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            deep = any(len(each["loc"]) > 1 for each in error.errors())
            raise explained(error, place, Ingredient if deep else cls) from None


@dataclass(frozen=True, kw_only=True)
class Listing:
    """One source, with everything that the file leaves open filled in."""

    name: str
    root: Path
    weight: float
    recipe: str | None
    robot: str | None
    fps: float
    features: Features
    views: dict[View, str]  # camera keys
    relative: bool
    episodes: Int[np.ndarray, " episode"]
    lengths: Int[np.ndarray, " episode"]
    held: Bool[np.ndarray, " episode"]  # for validation

    def frames(self, split: Split) -> int:
        return int(self.lengths[self.held == (split == "validation")].sum())


@dataclass(frozen=True)
class Mix:
    file: MixFile
    sources: list[Listing]

    @classmethod
    def open(cls, data: str | os.PathLike[str]) -> Self:
        """A mixture's file, or a dataset as a mixture of one."""
        if not is_mixture(data):
            return cls.of(MixFile(source=[Ingredient(path=str(locate(data).absolute()))]), Path())
        path = Path(data).expanduser()
        return cls.of(MixFile.checked(read_toml(path), path), path.resolve().parent)

    @classmethod
    def of(cls, file: MixFile, folder: Path) -> Self:
        """Paths count from `folder`."""
        sources = [_list(each, folder.absolute()) for each in file.source]
        if not any(each.weight for each in sources):
            raise HandloomError("All weights are 0. Give a source a weight above that.")
        held = held_out([(each.root, each.episodes) for each in sources], file.validation)
        names = Counter(each.name for each in sources)
        return cls(
            file,
            [
                replace(each, held=own, name=f"{each.name}-{number}" if names[each.name] > 1 else each.name)
                for number, (each, own) in enumerate(zip(sources, held, strict=True))
            ],
        )

    def thinned(self, share: float) -> Self:
        """With this share of each source's training episodes. A larger share holds all of a smaller one."""
        sources = []
        for each in self.sources:
            training = np.random.default_rng(self.file.seed).permutation(np.flatnonzero(~each.held))
            kept = np.union1d(training[: max(1, round(share * len(training)))], np.flatnonzero(each.held))
            sources.append(
                replace(each, episodes=each.episodes[kept], lengths=each.lengths[kept], held=each.held[kept])
            )
        return replace(self, sources=sources)

    @property
    def fps(self) -> float:
        """By default the commonest by duration."""
        seconds: Counter[float] = Counter()
        for each in self.sources:
            seconds[each.fps] += round(each.lengths.sum() / each.fps)
        return self.file.fps or seconds.most_common(1)[0][0]

    def weights(self, split: Split) -> list[float]:
        """A source that has nothing in the split has none."""

        def amount(source: Listing) -> float:
            frames = source.frames("train") or source.frames(split)
            return {"ratio": 1, "duration": frames / source.fps, "frames": frames}[self.file.weights_by]

        return [each.weight * amount(each) * bool(each.frames(split)) for each in self.sources]


def is_mixture(data: str | os.PathLike[str]) -> bool:
    return Path(data).suffix.lower() == ".toml" or Path(data).is_file()


def guess_views(features: Features) -> dict[View, str]:
    """By the cameras' names. A lone wrist camera without a side counts as the right one, as a lone arm does."""
    views: dict[View, str] = {}
    cameras = [key for key in camera_keys(features) if not is_depth(features[key])]
    on_arm = [key for key in cameras if {"wrist", "hand", "gripper", "arm", "eef"} & set(words(key))]
    fixed = sorted((key for key in cameras if key not in on_arm), key=lambda key: bool(side_of(short_name(key))))
    if fixed:
        views["head"] = next((key for key in fixed if {"head", "top", "high"} & set(words(key))), fixed[0])
    for key in on_arm + [key for key in fixed if short_name(key) in ("left", "right") and key != views["head"]]:
        views.setdefault("left_wrist" if side_of(key) == "left" else "right_wrist", key)
    return {view: views[view] for view in VIEWS if view in views}


def _list(given: Ingredient, folder: Path) -> Listing:
    root = locate(given.path if given.path.startswith(HUB) else folder / Path(given.path).expanduser())
    meta = Meta(root, Findings())
    lengths = {entry.index: entry.length or 0 for entry in meta.entries()[0]}
    if not any(lengths.values()):
        raise HandloomError(f"{root}: lists no episodes. `handloom check` says why.")
    chosen = lengths.keys() if given.episodes is None else numbers(given.episodes, lengths, f"{given.path}: episodes")
    if not chosen:
        raise HandloomError(f"{given.path}: episodes names none. Write them as in 0-4,7, or leave the key out.")
    features, recipe, place = meta.declared, recipe_of(root), f"{given.path}: cameras"
    stated = {view: key_of(name, camera_keys(features), place) for view, name in (given.cameras or {}).items()}
    # Neither a hand-held gripper's map nor a head's camera is a frame that means the same in every episode.
    is_posed = features.get(ACTION, {}).get("names") == ARM_NAMES
    wanders = is_posed and (CAMERA_POSE in features or recipe == "umi")
    return Listing(
        name=Path(os.path.abspath(folder / given.path)).name,  # noqa: PTH100 (links keep their names)
        root=root,
        weight=given.weight,
        recipe=recipe,
        robot=str(meta.info.get("robot_type") or "") or None,
        fps=meta.fps,
        features=features,
        views=guess_views(features) if given.cameras is None else stated,
        relative=wanders if given.relative is None else given.relative,
        episodes=np.array(sorted(chosen)),
        lengths=np.array([lengths[number] for number in sorted(chosen)]),
        held=np.zeros(len(chosen), bool),
    )
