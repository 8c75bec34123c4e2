"""Keeps `transformers` from asking the Hub about a model that it has. Without a network it retries for minutes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from handloom.files import digest, user_cache, write_json


def _snapshot(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json")
    return Path(found).parent if isinstance(found, str) else None


@contextmanager
def fetched_once(name: str, use: str) -> Iterator[bool]:
    """Yields `local_files_only`. Only a load that has worked proves that all the files for this use are there."""

    def note(folder: Path) -> Path:
        return user_cache() / "models" / f"{digest(folder, use)}.json"

    folder = _snapshot(name)
    files = json.loads(note(folder).read_bytes()) if folder and note(folder).exists() else []
    yield (is_whole := bool(files) and all(Path(each).exists() for each in files))
    if not is_whole and (folder := _snapshot(name)):
        write_json(note(folder), list(map(str, folder.iterdir())))
