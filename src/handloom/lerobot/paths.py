"""Finds a dataset, and keeps the paths in its metadata inside it."""

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from string import Formatter

from handloom.errors import HandloomError

INFO = "meta/info.json"
# Third parties mix up the two formats' placeholders.
_ALIASES = {"episode_chunk": "chunk", "chunk_index": "chunk", "file_index": "file", "episode_file": "file"}
_HUB_ID = re.compile(r"(?:hf:/+datasets/|https:/+huggingface\.co/datasets/)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")


def hub_id(place: str | os.PathLike[str]) -> tuple[str, str | None] | None:
    """Name and revision. A mistyped path into a folder that exists is not sent to the Hub."""
    found = _HUB_ID.fullmatch(str(place))
    return (found[1], found[2]) if found and not Path(Path(place).parts[0]).exists() else None


def locate(place: str | os.PathLike[str], *, videos: bool = True) -> Path:
    """A folder, or a Hub id, whose files go into Hugging Face's cache."""
    if repository := hub_id(place):
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import HFValidationError

        name, revision = repository
        try:
            skipped = None if videos else "*.mp4"
            return Path(snapshot_download(name, repo_type="dataset", revision=revision, ignore_patterns=skipped))
        except (OSError, HFValidationError) as error:
            raise HandloomError(
                f"{place}: is no folder, and the Hub did not give it ({str(error).splitlines()[0]}) "
                "Check the name; for a private dataset, run `hf auth login`."
            ) from error
    root = Path(place).expanduser()
    if not root.exists():
        raise HandloomError(f"{place}: does not exist. Check the path.")
    if not (root / INFO).is_file():
        near = next(chain(root.glob(f"*/{INFO}"), root.glob(f"*/*/{INFO}"), root.parent.glob(INFO)), None)
        remedy = f"Did you mean {near.parent.parent}?" if near else "For videos and robot logs, use `handloom curate`."
        raise HandloomError(f"{place}: has no {INFO}, so it is no LeRobot dataset. {remedy}")
    return root


def folder_name(place: str | os.PathLike[str]) -> str:
    """Also of `.`. A link keeps its own name."""
    return Path(os.path.abspath(place)).name  # noqa: PTH100


def stays_inside(relative: str) -> bool:
    parts = re.split(r"[/\\]", relative)
    return bool(parts[0]) and ".." not in parts and not re.search(r"^\w:|\0", relative)


@cache
def placeholders(template: str) -> frozenset[str] | None:
    """None unless all are plain: `format` would follow attributes, and pad to any width."""
    try:
        fields = [(name, spec, cast) for _, name, spec, cast in Formatter().parse(template) if name is not None]
    except ValueError:
        return None
    numbers = {*_ALIASES, "episode_index"}
    plain = all(
        not cast and (re.fullmatch(r"0?\d?d?", spec or "") if name in numbers else name == "video_key" and not spec)
        for name, spec, cast in fields
    )
    return frozenset(name for name, _, _ in fields) if plain else None


def fill(template: str, *, chunk: int, file: int = 0, episode: int = 0, camera: str = "") -> str:
    numbers = {"chunk": chunk, "file": file}
    fields = {name: numbers[meaning] for name, meaning in _ALIASES.items()}
    return os.path.normpath(template.format(**fields, episode_index=episode, video_key=camera)).replace(os.sep, "/")


def files_in(root: Path, folder: str = "", *, links: bool = True) -> Iterator[str]:
    """Relative to `root`, sorted, without hidden ones. Without `links`, a link to a folder counts as a file."""
    seen = set()
    for parent, folders, names in os.walk(root / folder, followlinks=links):
        here = Path(parent)
        names += [name for name in folders if not links and (here / name).is_symlink()]
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and (here / name).resolve() not in seen)
        prefix = here.relative_to(root).as_posix()
        yield from (f"{prefix}/{name}".removeprefix("./") for name in sorted(names) if name[0] != ".")


def leads_outside(root: Path, relative: str) -> bool:
    """Through a link. Hugging Face's cache is made of links into its own store, which count as inside."""
    home = root.resolve()
    home = home.parent.parent if home.parent.name == "snapshots" else home
    return not (root / relative).resolve().is_relative_to(home)
