"""Applies the trajectory rules to a dataset's state and action columns."""

from collections import Counter
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from handloom.geometry.arms import SIDES
from handloom.lerobot.block import Block
from handloom.lerobot.channels import Channel, find_channels
from handloom.lerobot.layout import INDEX_FEATURES, is_numeric
from handloom.lerobot.read import Reader
from handloom.lerobot.validity import flag_columns, valid_arms
from handloom.quality.gauges import Gauge, calibrate
from handloom.quality.limits import Limits
from handloom.quality.trajectory import breaches, extent

MISREAD_RULES = ("joint_range", "joint_jump", "position_jump", "rotation_jump", "jerk")
MISREAD_SHARE, MISREAD_EPISODES = 0.25, 2


class Trajectories:
    def __init__(self, reader: Reader, limits: Limits) -> None:
        self.reader, self.limits, self.flags = reader, limits, flag_columns(reader.features)
        self.channels = find_channels(reader.features, reader.meta.modality)
        self.gauges: list[Gauge] = []
        self.rows = self.episodes = 0
        self.hits: Counter[tuple[str, str]] = Counter()

    def _valid(self, block: Block, role: str, side: str | None) -> Bool[np.ndarray, " row"]:
        valid = valid_arms(block.numbers, len(block.table), self.flags, role)
        return valid[:, SIDES.index(side)] if side else valid[:, 0] & valid[:, 1]

    def values(self, block: Block, channel: Channel) -> Float[np.ndarray, "row value"]:
        """NaN where the dataset calls them invalid."""
        values = block.numbers(channel.column)[:, channel.values]
        values = values.astype(np.result_type(values, np.float32), copy=False)
        return (
            np.where(self._valid(block, channel.role, channel.side)[:, None], values, np.nan) if self.flags else values
        )

    def motion(self, block: Block, role: str | None, side: str | None = None) -> Float[np.ndarray, "row value"] | None:
        """In units of stillness. None where the dataset has no such values."""
        chosen = [
            gauge
            for gauge in self.gauges
            if gauge.channel.kind != "other"
            and role in (None, gauge.channel.role)
            and side in (None, gauge.channel.side)
        ]
        with np.errstate(invalid="ignore", over="ignore"):
            parts = [gauge.in_still_units(self.values(block, gauge.channel), self.limits) for gauge in chosen]
        return np.hstack(parts) if parts else None

    def add(self, block: Block) -> None:
        self.gauges = self.gauges or calibrate(self.channels, block.numbers, self.limits)
        self.rows, self.episodes = self.rows + len(block.table), self.episodes + len(block.entries)
        self._non_finite(block)
        for gauge in self.gauges:
            channel = gauge.channel
            for breach in breaches(gauge, self.values(block, channel), block.frame, self.reader.fps, self.limits):
                self.hits[breach.rule, channel.column] += int(breach.rows.sum())
                for row, place in block.hits(breach.rows):
                    finding = f"{channel} {breach.finding(row)} in row {place['row']}"
                    amounts = {"measured": float(breach.measured[row]), "limit": breach.limit}
                    self.reader.findings.add(breach.rule, finding, column=channel.column, **amounts, **place)
        for role in ("state", "action"):
            if (motion := self.motion(block, role)) is not None:
                with np.errstate(invalid="ignore"):
                    still = (extent(motion, block.bounds[:-1]) < 1) & (block.lengths > 1)
                column = next(channel.column for channel in self.channels if channel.role == role)
                for _, place in block.hits(block.by_row(still) & (block.frame == 0)):
                    finding = f"no value of the {role} moves"
                    self.reader.findings.add("no_motion", finding, column=column, **place | {"count": None})

    def _non_finite(self, block: Block) -> None:
        for name, feature in self.reader.features.items():
            if not is_numeric(feature) or name in INDEX_FEATURES or np.isfinite(values := block.numbers(name)).all():
                continue
            own, gaps = [channel for channel in self.channels if channel.column == name], ~np.isfinite(values)
            for channel in own:
                gaps[:, channel.values] &= self._valid(block, channel.role, channel.side)[:, None]
            for row, place in block.hits(gaps.any(1)):
                finding = f"value {gaps[row].argmax()} is missing or not finite in row {place['row']}"
                harmless = not (own or name.startswith(("observation", "action")))  # no policy reads it
                self.reader.findings.add("non_finite", finding, column=name, note=harmless, **place)

    def finish(self) -> None:
        """A limit that a column breaks all the time says that its values are not what their names suggest."""
        findings = self.reader.findings
        for (rule, column), rows in self.hits.items():
            own = [each for each in findings if (each.rule, each.column) == (rule, column)]
            everywhere = len({episode for each in own for episode in each.episodes}) == self.episodes
            if (
                rule in MISREAD_RULES
                and rows > MISREAD_SHARE * self.rows
                and everywhere
                and self.episodes >= MISREAD_EPISODES
            ):
                findings[:] = [each for each in findings if (each.rule, each.column) != (rule, column)]
                finding = (
                    f"is past the limit throughout, so it may hold deltas, speeds or another unit: {own[0].finding}"
                )
                findings.append(replace(own[0], finding=finding, note=True, episodes=[], file=None, count=None))
