"""Files that are whole or absent, and the keys that name cached work."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

PARTIAL = ".partial-"
Place = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def user_cache() -> Path:
    return Path(os.environ.get("HANDLOOM_CACHE") or platformdirs.user_cache_path("handloom"))


def as_json(content: object, indent: int | None = None) -> str:
    """With arrays as lists."""
    return json.dumps(content, indent=indent, default=lambda array: array.tolist())


def write_json(path: Path, content: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(as_json(content, indent=2) + "\n")


def write_lines(path: Path, lines: Iterable[object]) -> None:
    with path.open("w") as file:
        file.writelines(as_json(line) + "\n" for line in lines)


def link(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # some drives have no hard links
        shutil.copyfile(source, target)
