"""The world-action model's window: strided frames on one canvas, with a state and a chunk of actions for each part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from handloom.errors import HandloomError
from handloom.geometry.poses import arm_poses, from_xyz_wxyz, invert, moved_arms
from handloom.geometry.rates import action_rows, throughout
from handloom.lerobot.layout import ACTION, ARM_NAMES, CAMERA_POSE, STATE, element_names
from handloom.lerobot.normalise import Normaliser, require_targets
from handloom.lerobot.stats import Stats
from handloom.loading.augment import random_colours
from handloom.loading.frames import Size
from handloom.loading.mixfile import VIEWS, Listing, View
from handloom.loading.prompts import Prompts
from handloom.loading.source import Sample, Source

CLIPPED_AT, OPENING_STEPS = 2.0, 3
CROP, JITTER = 0.95, (0.3, 0.4, 0.5, 0.08)
_AT_REST = np.tile([0.0, 0, 0, 1, 0, 0, 0, 0], 2)
Stack = UInt8[np.ndarray, "frame 3 _y _x"]


def view_size(canvas: Size, views: int) -> Size:
    return canvas if views == 1 else (canvas[0] // 2, canvas[1] // 2)


def tiled(stacks: Mapping[View, Stack], size: Size) -> Stack:
    """The head's view lies across the top, and the wrists' below it. A lone view fills the canvas."""
    (first, *others), (width, height) = stacks.values(), size
    if not others:
        return first
    canvas = np.zeros((len(first), 3, height, width), np.uint8)
    for view, stack in stacks.items():
        if view == "head":
            planes = stack.reshape(-1, width // 2)
            canvas[:, :, : height // 2] = cv2.resize(planes, (width, len(planes))).reshape(len(stack), 3, -1, width)
        else:
            left = width // 2 * (view == "right_wrist")
            canvas[:, :, height // 2 :, left : left + width // 2] = stack
    return canvas


def cropped(stack: Stack, place: np.ndarray, colours: np.ndarray | None = None) -> Stack:
    """Back at its own size. `place` runs from 0 to 1 in x and y."""
    size = stack.shape[:1:-1]
    old_from_new = np.column_stack([CROP * np.eye(2), (1 - CROP) * (np.array(size) * place - 0.5)])
    options = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    pictures = [cv2.warpAffine(cv2.merge(list(planes)), old_from_new, size, **options) for planes in stack]
    return np.array([cv2.split(rgb if colours is None else cv2.transform(rgb, colours)) for rgb in pictures])


def moving_values(names: Sequence[str] | None) -> Bool[np.ndarray, " value"]:
    """Which of a joint-space action's values a relative source gives as differences from the state."""
    return np.array(["grip" not in name.lower() for name in names or [""]])


@dataclass(frozen=True, kw_only=True)
class CanvasWindow:
    chunks: int = 4
    steps: int = 48  # in a chunk
    stride: int = 6  # from frame to frame
    size: Size = (320, 256)
    prompts: Prompts = field(default_factory=Prompts)
    augment: bool = False
    acts: bool = True  # otherwise every source counts as video alone
    opening_weight: int = 1  # once an arm is on its way, its state tells the goal, and the prompt is not needed

    def sizes(self, listing: Listing) -> dict[str, Size]:
        if not listing.views:
            raise HandloomError(f"{listing.root}: has no camera. Take it out of the mixture.")
        shapes = [listing.features.get(name, {}).get("shape") for name in (STATE, ACTION)]
        if self.acts and listing.relative and shapes[1] and shapes[0] != shapes[1]:
            raise HandloomError(f"{listing.root}: has no state of its action's shape. Set relative = false.")
        return dict.fromkeys(listing.views.values(), view_size(self.size, len(listing.views)))

    def starts(self, source: Source, episodes: np.ndarray) -> np.ndarray:
        if self.acts and source.step != 1:
            some = partial(source.numbers, rows=slice(0, None, 1 + source.index.rows // 10_000))
            require_targets(source.index.features, some, source.listing.name, source.index.fps)
        openings = np.column_stack([episodes[:, 1], episodes[:, 2].clip(max=round(OPENING_STEPS * source.step) or 1)])
        return np.vstack([episodes[:, 1:], *[openings] * (self.opening_weight - 1)])

    def normaliser(self, stats: Stats) -> Normaliser:
        return replace(Normaliser.from_stats(stats), limit=CLIPPED_AT)

    def _edges(self, source: Source) -> Int[np.ndarray, " edge"]:
        """A row holds until the next, as a robot's command does."""
        return (np.arange(self.chunks * self.steps + 1) * source.step + 1e-6).astype(int)

    def sample(self, source: Source, row: int, rng: np.random.Generator, *, pictures: bool = True) -> Sample:
        (_, first, length), (prompt, stop) = source.index.episode_at(row), self.prompts.at(source, row)
        edges, left = self._edges(source), min(first + length, stop or first + length) - row
        sample = self._motion(source, slice(row, row + min(left, edges[-1] + 1)), edges)
        if not pictures:
            return sample
        views = np.array([view in source.listing.views for view in VIEWS])
        sample |= {"video_mask": edges[:: self.stride] < left, "view_mask": views, "task": source.index.task(row)}
        return sample | {"prompt": prompt} | self.seen(source, row, rng)

    def seen(self, source: Source, row: int, rng: np.random.Generator) -> Sample:
        _, first, length = source.index.episode_at(row)
        rows = (row + self._edges(source)[:: self.stride]).clip(max=first + length - 1)
        stacks = {view: source.pictures[key].stack(rows, uint8=True) for view, key in source.listing.views.items()}
        if self.augment:
            colours = random_colours(rng, JITTER)
            stacks = {view: cropped(stack, rng.random(2), colours) for view, stack in stacks.items()}
        return {"video": tiled(stacks, self.size)}

    def _motion(self, source: Source, rows: slice, edges: Int[np.ndarray, " edge"]) -> Sample:
        """`edges` count from the first of `rows`, and may run past them."""
        sample: Sample = {}
        features, count = source.index.features if self.acts else {}, rows.stop - rows.start
        starts = edges[: -1 : self.steps]
        picks = {"state": (STATE, starts, starts), "action": (ACTION, edges[:-1], action_rows(edges))}
        for role, (column, first, last) in picks.items():
            inside, first, last = last < count, first.clip(max=count - 1), last.clip(max=count - 1)
            values = (
                source.numbers(column, rows)[last].astype(float) if column in features else np.zeros((len(last), 0))
            )
            by_arm, width = throughout(source.valid(role, rows), first, last) & inside[:, None], values.shape[1]
            mask = np.isfinite(values) & (by_arm.all(1, keepdims=True) if width % 2 else by_arm.repeat(width // 2, 1))
            sample |= {role: values, f"{role}_mask": mask}
        if features.get(ACTION, {}).get("names") == ARM_NAMES:
            cameras = from_xyz_wxyz(source.numbers(CAMERA_POSE, rows)) if CAMERA_POSE in features else None
            self._reframe(sample, cameras, edges.clip(max=count - 1), source.listing.relative)
        elif source.listing.relative and ACTION in features:
            moves = moving_values(element_names(features[ACTION]))
            sample["action"] -= np.where(moves, sample["state"].repeat(self.steps, 0), 0)
            sample["action_mask"] &= sample["state_mask"].repeat(self.steps, 0) | ~moves
        return sample

    def _reframe(
        self, sample: Sample, cameras: Float[np.ndarray, "row 4 4"] | None, edges: np.ndarray, relative: bool
    ) -> None:
        """Actions as seen from their chunk's start. If relative, states as seen from the window's."""
        if cameras is None and not relative:
            return
        state, action = (np.where(sample[f"{role}_mask"], sample[role], _AT_REST) for role in ("state", "action"))
        at_state, at_action = (
            np.eye(4)[None, None].repeat(len(rows), 0) if cameras is None else cameras[rows, None]
            for rows in (edges[: -1 : self.steps], action_rows(edges))
        )
        world_from_start = at_state @ arm_poses(state) if relative else at_state
        moves = (invert(world_from_start).repeat(self.steps, 0) @ at_action).reshape(self.chunks, self.steps, -1, 4, 4)
        sample["action"] = np.concatenate(list(map(moved_arms, moves, action.reshape(self.chunks, self.steps, -1))))
        if relative:
            sample["action_mask"] &= sample["state_mask"].repeat(self.steps, 0)
            sample["state"] = moved_arms(invert(world_from_start[:1]) @ at_state, state)
            sample["state_mask"] &= sample["state_mask"][0]
