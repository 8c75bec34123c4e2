"""Finds the frames of each episode, and whether they pair up with its rows."""

from collections import defaultdict
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from handloom.errors import BadInput
from handloom.lerobot.layout import Feature, short_name
from handloom.lerobot.meta import EPISODE_FILES, Entry, Meta
from handloom.lerobot.paths import INFO, files_in, fill, stays_inside
from handloom.lerobot.places import top_folder
from handloom.lerobot.rows import TOLERANCE_S
from handloom.lerobot.schema import with_size
from handloom.video.packets import Packets, packets
from handloom.video.remux import Excerpt

Place = tuple[str, float, float | None]  # the file, and the episode's start and end in it
_PLACES = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
_CODEC_NAMES = {"mp4v": "mpeg4", "avc1": "h264", "libx264": "h264", "libsvtav1": "av1", "h265": "hevc"}


class Videos:
    def __init__(self, meta: Meta, cameras: list[str], entries: list[Entry], fps: float) -> None:
        self.meta, self.entries, self.fps, self.wanted = meta, entries, fps, cameras
        self.files = {name for name in files_in(meta.root, top_folder(meta.video_path)) if cameras}

    def _stated(self, camera: str, entry: Entry) -> Place | None:
        if self.meta.family == "v2":
            chunk = entry.index // self.meta.chunk_size
            return fill(self.meta.video_path, chunk=chunk, episode=entry.index, camera=camera), 0.0, None
        stated: list[Any] = [entry.places.get(f"videos/{camera}/{name}") for name in _PLACES]
        if not all(map(isinstance, stated, (int, int, int | float, int | float))) or not np.isfinite(stated).all():
            return None
        return fill(self.meta.video_path, chunk=stated[0], file=stated[1], camera=camera), stated[2], stated[3]

    def runs_at(self, rate: int, entry: Entry) -> bool:
        place = stays_inside(self.wanted[0]) and self._stated(self.wanted[0], entry)
        try:
            steps_s = np.diff(packets(self.meta.root / place[0]).time_s) if place and place[0] in self.files else [0]
        except BadInput:
            return False
        return bool(len(steps_s) and abs(np.median(steps_s) - 1 / rate) < TOLERANCE_S)

    @cached_property
    def places(self) -> dict[str, dict[int, Place]]:
        """By camera and episode. A camera with no files at all is left out."""
        places = {}
        for camera in self.wanted:
            if not stays_inside(camera) or "/" in camera:
                self.meta.findings.add("unsafe_path", "is a path, not a camera's name", file=INFO, column=camera)
            elif found := self._find(camera):
                places[camera] = found
            else:
                finding = "is declared, but has no video files"
                self.meta.findings.add("missing_camera", finding, file=INFO, column=camera)
        used = {place[0] for found in places.values() for place in found.values()}
        passed_over = self.meta.declared.keys() - self.wanted
        folders = defaultdict(list)
        for name in sorted(self.files - used):
            if name.endswith(".mp4") and not passed_over & set(name.split("/")):
                folders[name.rpartition("/")[0]].append(name)
        for names in folders.values():
            finding = f"{f'and {len(names) - 1} beside it belong' if names[1:] else 'belongs'} to no episode"
            self.meta.findings.add("undeclared_video", finding, file=names[0])
        return places

    def _find(self, camera: str) -> dict[int, Place]:
        own = sorted(name for name in self.files if {camera, short_name(camera)} & set(name.split("/")[1:-1]))
        stated = {entry.index: self._stated(camera, entry) for entry in self.entries}
        if not own and not any(place and place[0] in self.files for place in stated.values()):
            return {}
        if not all(stated.values()):
            finding = f"has no columns videos/{camera}/... to say where the frames lie"
            self.meta.findings.add("episode_places", finding, file=EPISODE_FILES["v3"], column=camera)
            return self._end_to_end([name for name in own if PurePosixPath(name).suffixes == [".mp4"]], stated)
        by_name = defaultdict(list)
        for name in own if self.meta.family == "v2" else ():
            by_name[name.rpartition("/")[2]].append(name)
        found = {}
        for index, place in stated.items():
            assert place
            if place[0] not in self.files and len(others := by_name[place[0].rpartition("/")[2]]) == 1:
                finding = f"lies at {others[0]} instead"
                self.meta.findings.add("misplaced_file", finding, file=place[0], episode=index, column=camera)
                place = (others[0], *place[1:])
            found[index] = place
        return found

    def _end_to_end(self, files: list[str], stated: dict[int, Place | None]) -> dict[int, Place]:
        """Episodes fill the files in order. That is no guess only where a file ends with an episode."""
        found = {index: place or ("", 0.0, None) for index, place in stated.items()}
        lengths = [(e.index, sum(stop - start for _, start, stop in e.pieces) or e.length or 0) for e in self.entries]
        edges, first = np.cumsum([0, *(length for _, length in lengths)]), 0
        for name in files:
            try:
                time_s = packets(self.meta.root / name).time_s
            except BadInput:
                break
            last = int(np.searchsorted(edges, edges[first] + len(time_s)))
            if last == len(edges) or edges[last] - edges[first] != len(time_s):
                break
            bounds_s = np.append(time_s, time_s[-1] + 1 / self.fps)[edges[first : last + 1] - edges[first]].tolist()
            for (index, _), start_s, end_s in zip(lengths[first:last], bounds_s, bounds_s[1:], strict=False):
                found[index] = stated[index] or (name, start_s, end_s)
            first = last
        return found

    def _first(self, camera: str) -> Packets | None:
        """The commonest size among a few files decides."""
        names, seen = list(dict.fromkeys(place[0] for place in self.places[camera].values())), []
        for name in names[:: 1 + len(names) // 5]:
            try:
                seen += [packets(self.meta.root / name)] if name in self.files else []
            except BadInput:
                continue
        return max(seen, key=lambda one: sum(other.size == one.size for other in seen), default=None)

    @cached_property
    def typical(self) -> dict[str, Packets]:
        return {camera: found for camera in self.places if (found := self._first(camera))}

    def true_feature(self, camera: str, feature: Feature) -> Feature:
        if camera not in self.typical:
            return feature
        found, key = self.typical[camera], "video_info" if "video_info" in feature else "info"
        true, stated = with_size(feature, found.size), feature.get(key)
        stated, place = stated if isinstance(stated, dict) else {}, {"file": INFO, "column": camera}
        if true["shape"] != feature["shape"]:
            finding = f"is declared {feature['shape']}, but the videos are {found.size[0]}x{found.size[1]}"
            self.meta.findings.add("video_info", finding, **place)
        facts: dict[str, Any] = {"codec": found.codec, "pix_fmt": found.pixel_format, "fps": self.fps}
        wrong = {
            f"video.{name}": value
            for name, value in (facts | dict(zip(("width", "height"), found.size, strict=True))).items()
            if _CODEC_NAMES.get(str(said := stated.get(f"video.{name}", value)), said) != value
        }
        if wrong:
            finding = ", ".join(f"{name} is declared {stated[name]}, but is {value}" for name, value in wrong.items())
            self.meta.findings.add("video_info", finding, note=True, **place)
        return true | ({key: stated | wrong} if wrong else {})

    def excerpt(self, camera: str, entry: Entry, rows: int, *, on_clock: bool = True) -> Excerpt | None:
        """None where no frame can be given to each row without a guess."""
        name, start_s, end_s = self.places[camera][entry.index]
        add, place = self.meta.findings.add, {"file": name or None, "episode": entry.index, "column": camera}
        try:
            if name not in self.files:
                raise BadInput("missing", "is missing." if name else "has frames that cannot be located.")
            index = packets(self.meta.root / name)
        except (BadInput, OSError) as error:
            add("missing_video", str(error).rstrip("."), **place)
            return None
        start, stop = 0, len(index)
        if end_s is not None:
            start, stop = np.searchsorted(index.time_s, np.array([start_s, end_s]) - 0.5 / self.fps).tolist()
        counts, usual = f"has {rows} rows and {stop - start} video frames", self.typical.get(camera, index).size
        if index.size != usual:
            add("video_size", f"is {index.size[0]}x{index.size[1]}, but others are {usual[0]}x{usual[1]}", **place)
            return None
        if stop - start < rows:
            add("missing_frames", counts, **place)
            return None
        errors_s = np.abs(index.time_s[start : start + rows] - start_s - np.arange(rows) / self.fps)
        in_step = bool(errors_s.max() < TOLERANCE_S)
        if stop - start > rows:
            if not (in_step and on_clock):
                add("unmatched_frames", f"{counts}, on different clocks", **place)
                return None
            add("extra_frames", counts, **place)
        elif not in_step:
            row = int((errors_s >= TOLERANCE_S).argmax())
            finding = f"frame {row} is shown {1e3 * errors_s[row]:.1f} ms from its time at {self.fps:g} fps"
            add("video_timing", finding, row=row, **place)
        return Excerpt(self.meta.root / name, start, rows, whole=in_step and rows == len(index) and index.is_mp4)

    def check_sharing(self) -> None:
        """In v3.0, each frame of a file belongs to one episode."""
        for camera, found in self.places.items() if self.meta.family == "v3" else ():
            by_file: dict[str, list[tuple[float, float | None, int]]] = defaultdict(list)
            for index, (name, start_s, end_s) in found.items():
                by_file[name] += [(start_s, end_s, index)] if name in self.files else []
            for name, spans in by_file.items():
                reached_s, used_s, place = 0.0, 0.0, {"file": name, "column": camera}
                for start_s, end_s, index in sorted(spans):
                    if start_s < reached_s - 0.5 / self.fps:
                        finding = f"starts at {start_s:.3f} s, but the episode before lasts until {reached_s:.3f} s"
                        self.meta.findings.add("shared_frames", finding, episode=index, **place)
                    reached_s, used_s = max(reached_s, end_s or 0), used_s + (end_s or 0) - start_s
                try:
                    spare = len(packets(self.meta.root / name)) - round(used_s * self.fps) if spans else 0
                except BadInput:
                    continue
                if spare > 0:
                    self.meta.findings.add("unused_frames", f"has {spare} frames that no episode claims", **place)
