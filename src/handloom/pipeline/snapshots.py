"""A few pictures of what each rule left out, for the report. They stay in `OUT.work/`, so that no upload holds them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from handloom.episode import Clip
from handloom.errors import BadInput
from handloom.files import atomic
from handloom.pipeline.executor import Workers, in_order
from handloom.pipeline.records import Row
from handloom.pipeline.settings import Settings
from handloom.pipeline.survey import Surveyed, load
from handloom.pipeline.workspace import SNAPSHOTS_A_RULE, Workspace
from handloom.sources.videos import Source
from handloom.video.probe import probe

SIDE_PX = 320


def take_snapshots(
    rejections: Iterable[Row],
    surveyed: Mapping[str, Surveyed],
    settings: Settings,
    workspace: Workspace,
    workers: Workers,
) -> None:
    by_rule, by_input = defaultdict[str, list[Row]](list), defaultdict[str, dict[Path, float | None]](dict)
    for row in rejections:
        by_rule[row["rule"]] += [row] * (row.get("content_id") in surveyed)
    for rows in by_rule.values():
        for row in rows[:: max(len(rows) // SNAPSHOTS_A_RULE, 1)][:SNAPSHOTS_A_RULE]:
            if not (path := workspace.snapshot(row)).exists():
                middle_s = None if row["start_s"] is None else (row["start_s"] + row["end_s"]) / 2
                by_input[row["content_id"]][path] = middle_s

    def take(content_id: str) -> None:
        with suppress(BadInput):  # its rejection says so already
            workers.cores.run(_write, surveyed[content_id].source, settings, by_input[content_id])

    list(in_order(take, by_input, workers.count))


def _write(source: Source, settings: Settings, times_s: dict[Path, float | None]) -> None:
    if source.load:
        episode = load(source, "", settings).episode
        if (clip := next(iter(episode.clips.values()), None)) is None:
            return
        row_s = episode.time_s(0) + np.arange(len(episode)) / episode.fps
    else:
        video = probe(source.path)
        clip, row_s = Clip.plain(video, np.arange(len(video.pts))), (video.pts - video.pts[0]) * float(video.tick_s)
    for path, time_s in times_s.items():
        row = len(row_s) // 2 if time_s is None else int(np.abs(row_s - time_s).argmin())
        rgb = clip.converter(SIDE_PX)(next(replace(clip, frames=clip.frames[[row]]).stored()))
        with atomic(path) as scratch:
            scratch.write_bytes(cv2.imencode(".jpg", rgb[..., ::-1])[1].tobytes())
