"""A dataset's rows in files that can be mapped into memory, which Parquet cannot. They lie in the user's cache."""

import json
import operator
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock
from jaxtyping import Int

from handloom.errors import HandloomError
from handloom.files import digest, user_cache, write_json
from handloom.lerobot.block import Block
from handloom.lerobot.findings import RULES, Finding, ranges
from handloom.lerobot.layout import is_numeric
from handloom.lerobot.paths import files_in
from handloom.lerobot.read import Reader

VERSION = 1
CONTENTS, OTHERS, EPISODES = "contents.json", "others.arrow", "episodes.npy"  # the first is written last
# LeRobot makes its tensors from Python's numbers, so the stored width is lost.
LOADED_AS = {"f": "float32", "i": "int64", "u": "int64", "b": "bool"}


def _stamp(root: Path, name: str) -> str:
    """Changes whenever the file does."""
    try:
        stat = os.stat(f"{root}/{name}")  # noqa: PTH116 (a Path for each of 400,000 files would double the wait)
    except FileNotFoundError:
        return name
    return f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ino}"


class Index:
    """A camera's array holds, for each row, its video's number and the route to its frame."""

    def __init__(self, root: Path, folder: Path) -> None:
        contents = json.loads((folder / CONTENTS).read_bytes())
        self.root, self.folder, self.fps, self.features = root, folder, contents["fps"], contents["features"]
        self.videos: list[str] = contents["videos"]
        self.tasks, self.faults = ({int(n): text for n, text in contents[key].items()} for key in ("tasks", "faults"))
        self.episodes = np.asfortranarray(np.load(folder / EPISODES))  # number, first row, length
        self.rows = int(self.episodes[-1, 1:].sum())
        self.arrays = {
            name: np.asarray(np.memmap(folder / f"{number}.bin", dtype, "r")).reshape(-1, *shape)
            for number, (name, (dtype, shape)) in enumerate(contents["arrays"].items())
        }
        self.others = pa.ipc.open_file(pa.memory_map(str(folder / OTHERS))).read_all()

    @classmethod
    def of(cls, root: Path) -> "Index":
        """Built on first use, and again whenever a file of the dataset has changed."""
        home = user_cache() / "rows" / digest(root.resolve())
        folder = home / digest(VERSION, [_stamp(root, name) for name in files_in(root)])
        with FileLock(home.with_suffix(".lock")):  # all ranks of a training run come here at once
            if not (folder / CONTENTS).exists():
                shutil.rmtree(home, ignore_errors=True)
                folder.mkdir(parents=True)
                with ExitStack() as files:
                    contents = _Builder(Reader(root), folder, files).build()
                write_json(folder / CONTENTS, contents)
            return cls(root.absolute(), folder)

    def __reduce__(self) -> tuple[type, tuple[Path, Path]]:
        return Index, (self.root, self.folder)  # a spawned worker maps the files again, and is sent no copy

    def stamp(self, name: str) -> str:
        return _stamp(self.root, name)

    def episode_at(self, row: int) -> list[int]:
        return self.episodes[self.episodes[:, 1].searchsorted(row, side="right") - 1].tolist()

    def task(self, row: int) -> str:
        return self.tasks[int(self.arrays["task_index"][row])]

    def select(self, numbers: Iterable[int] | None) -> Int[np.ndarray, "episode 3"]:
        known = {*self.episodes[:, 0].tolist(), *self.faults}
        wanted = known if numbers is None else set(map(operator.index, numbers))
        if not wanted or wanted - known:
            given = ranges(sorted(wanted - known)) or "at all"
            raise HandloomError(f"episodes: there is no episode {given}. Choose from {ranges(sorted(known))}.")
        if broken := sorted(wanted & self.faults.keys()):
            raise HandloomError(
                f"{self.root}: episode {broken[0]}: {self.faults[broken[0]]}. "
                f"Leave {ranges(broken)} out of `episodes`, or see what `handloom check` advises."
            )
        return self.episodes[np.isin(self.episodes[:, 0], list(wanted))]


class _Builder:
    def __init__(self, reader: Reader, folder: Path, files: ExitStack) -> None:
        self.reader, self.folder, self.files = reader, folder, files
        self.arrays: dict[str, tuple[str, tuple[int, ...]]] = {}
        self.outputs: dict[str, Any] = {}
        self.videos: dict[Path, int] = {}
        self.unpaired: set[int] = set()

    def build(self) -> dict[str, Any]:
        reader, others = self.reader, None
        episodes: list[tuple[int, int]] = []
        if absent := [camera for camera in reader.cameras if camera not in reader.videos.places]:
            raise HandloomError(f"{reader.root}: {absent[0]} has no videos. Use `handloom convert --drop-camera`.")
        for block in reader.blocks():
            numeric = [name for name in block.table.column_names if is_numeric(reader.features[name])]
            for name in numeric:
                shape, kind = reader.features[name]["shape"], np.dtype(reader.features[name]["dtype"]).kind
                self._append(name, block.numbers(name).astype(LOADED_AS[kind]).reshape(-1, *shape * (shape != [1])))
            for camera in reader.cameras:
                self._append(camera, self._routes(block, camera))
            rest = block.table.drop_columns(numeric).replace_schema_metadata()
            others = others or self.files.enter_context(pa.ipc.new_file(str(self.folder / OTHERS), rest.schema))
            others.write_table(rest)
            episodes += zip((entry.index for entry in block.entries), block.lengths.tolist(), strict=True)
        if not episodes:
            raise HandloomError(f"{reader.root}: has no episode that can be read. `handloom check` says why.")
        numbers, lengths = np.array(episodes).T
        np.save(self.folder / EPISODES, np.column_stack([numbers, lengths.cumsum() - lengths, lengths]))
        lost = ({entry.index for entry in reader.listed} - set(numbers.tolist())) | self.unpaired
        return {
            "fps": reader.fps,
            "features": reader.features,
            "tasks": reader.tasks,
            "arrays": self.arrays,
            "videos": [path.relative_to(reader.root).as_posix() for path in self.videos],
            "faults": self._faults(lost),
        }

    def _append(self, name: str, values: np.ndarray) -> None:
        if name not in self.arrays:
            self.outputs[name] = self.files.enter_context((self.folder / f"{len(self.arrays)}.bin").open("wb"))
            self.arrays[name] = values.dtype.name, values.shape[1:]
        self.outputs[name].write(np.ascontiguousarray(values).data)

    def _routes(self, block: Block, camera: str) -> np.ndarray:
        routes = np.zeros((len(block.table), 4), np.int64)
        for position, (entry, rows) in enumerate(zip(block.entries, block.lengths.tolist(), strict=True)):
            excerpt = self.reader.videos.excerpt(camera, entry, rows, on_clock=entry.index not in block.off_clock)
            if excerpt is None:
                self.unpaired.add(entry.index)
                continue
            routes[block.rows(position), 0] = self.videos.setdefault(excerpt.path, len(self.videos))
            routes[block.rows(position), 1:] = excerpt.routes
        return routes

    def _faults(self, lost: set[int]) -> dict[int, str]:
        """Why each episode cannot give right samples."""
        blocking: dict[int, list[Finding]] = defaultdict(list)
        for finding in self.reader.findings:
            for number in finding.episodes * RULES[finding.rule].blocks:
                blocking[number].append(finding)
        return dict.fromkeys(lost, "cannot be read") | {n: own[0].finding for n, own in blocking.items()}
