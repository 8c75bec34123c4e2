"""`OUT.work/`: finished work, and the place where a dataset is built before it takes the place of `OUT`."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from handloom.errors import HandloomError
from handloom.files import PARTIAL, digest, link, write_json
from handloom.lerobot.layout import RUN_FILE
from handloom.sources.videos import OWN_FOLDER_MARK

SNAPSHOTS_A_RULE = 4


@dataclass(frozen=True)
class Workspace:
    out: Path

    @classmethod
    def of(cls, dataset: Path) -> "Workspace":
        """The one that made it. A run on a sample leaves its dataset inside."""
        root = dataset.resolve()
        return cls(root.parent.with_suffix("") if (root.name, root.parent.suffix) == ("sample", ".work") else root)

    @property
    def folder(self) -> Path:
        return self.out.with_name(f"{self.out.name}.work")

    @property
    def snapshots(self) -> Path:
        return self.folder / "snapshots"

    def snapshot(self, rejection: Mapping[str, Any]) -> Path:
        times_s = (None if (each := rejection.get(key)) is None else float(each) for key in ("start_s", "end_s"))
        return self.snapshots / f"{digest(rejection.get('content_id'), *times_s)}.jpg"

    def of_input(self, content_id: str) -> Path:
        return self.folder / "inputs" / content_id

    def content_id(self, path: Path) -> str:
        """A hash of a file's or folder's bytes, which are only read again when their sizes or times change."""
        paths = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
        stats = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, paths)]
        note = self.folder / "hashes" / f"{digest(path, *(number for stat in stats for number in stat))}.json"
        if not note.exists():
            hashes = [_hash(each) for each in paths]
            write_json(note, digest(hashes) if path.is_dir() else hashes[0])
        return str(json.loads(note.read_bytes()))

    @contextmanager
    def staging(self) -> Iterator[Path]:
        staging = self.folder / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def publish(self, staging: Path, *, keep_old: bool) -> Path | None:
        """`keep_old` is for a dataset with episodes whose video may be gone for good. Returns where it is kept."""
        kept = self.folder / f"replaced-{uuid.uuid4().hex[:8]}" if keep_old else None
        if kept:
            shutil.copytree(self.out, kept, symlinks=True, copy_function=link)
        if self.out.exists():
            self.out.rename(self.folder / "outgoing")
        staging.rename(self.out)
        self.settle()
        return kept

    def keep_sample(self, staging: Path) -> Path:
        shutil.rmtree(self.folder / "sample", ignore_errors=True)
        return staging.rename(self.folder / "sample")

    def settle(self) -> None:
        """Finishes a swap, or undoes one that a kill cut in half."""
        outgoing, trash = self.folder / "outgoing", self.folder / "trash"
        shutil.rmtree(trash, ignore_errors=True)
        if outgoing.exists():
            outgoing.rename(trash if self.out.exists() else self.out)  # so that `outgoing` is never half deleted
        shutil.rmtree(trash, ignore_errors=True)


@contextmanager
def open_workspace(out: Path, inputs: Sequence[Path]) -> Iterator[Workspace]:
    workspace = Workspace(out.expanduser().resolve())
    for folder, mark in ((workspace.out, RUN_FILE), (workspace.folder, OWN_FOLDER_MARK)):
        if folder.exists() and not (folder / mark).exists() and not _is_empty_folder(folder):
            raise HandloomError(f"{folder}: exists, and handloom did not write it. Choose another -o.")
        if inside := next((path for path in inputs if path.resolve().is_relative_to(folder)), None):
            raise HandloomError(f"{inside}: lies within {folder}, which this run rewrites. Choose another -o.")
    workspace.folder.mkdir(parents=True, exist_ok=True)
    (workspace.folder / OWN_FOLDER_MARK).touch()
    try:
        lock = FileLock(workspace.folder / "lock").acquire(timeout=0)
    except Timeout:
        raise HandloomError(f"{out}: another run is writing it. Wait for that one, or choose another -o.") from None
    with lock:
        workspace.settle()
        for left in workspace.folder.glob(f"inputs/*/{PARTIAL}*"):  # by a kill
            left.unlink(missing_ok=True)
        yield workspace


@contextmanager
def new_folder(out: Path, inputs: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Yields a path that becomes `out` if the block succeeds, and a scratch folder. Nothing is ever replaced."""
    target = out.expanduser().resolve()
    if inside := next((path for path in inputs if target.is_relative_to(path.resolve())), None):
        raise HandloomError(f"{out}: is or lies within the input {inside}, which is never changed. Choose another -o.")
    if target.exists() and not _is_empty_folder(target):
        raise HandloomError(f"{out}: exists. Choose another -o, or remove it first.")
    with open_workspace(out, inputs) as workspace:
        try:
            with workspace.staging() as staging:
                (staging / "scratch").mkdir(parents=True)
                yield staging / "new", staging / "scratch"
                if target.exists() and not _is_empty_folder(target):
                    raise HandloomError(f"{out}: was written by something else meanwhile. Choose another -o.")
                workspace.publish(staging / "new", keep_old=False)
        finally:
            if {path.name for path in workspace.folder.iterdir()} <= {"lock", OWN_FOLDER_MARK}:
                shutil.rmtree(workspace.folder, ignore_errors=True)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and all(entry.name == ".DS_Store" for entry in path.iterdir())
