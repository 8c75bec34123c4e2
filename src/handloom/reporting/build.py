"""`report`: any LeRobot dataset in, static pages out."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
from filelock import FileLock

from handloom.errors import HandloomError
from handloom.files import Place, write_json
from handloom.lerobot.layout import camera_keys
from handloom.lerobot.paths import folder_name, locate
from handloom.lerobot.read import Reader
from handloom.pipeline.check import places_of
from handloom.pipeline.conversion import marks
from handloom.pipeline.inspection.scan import Depth, scan
from handloom.pipeline.records import Records
from handloom.progress import Progress, duration, silent
from handloom.quality.limits import Limits
from handloom.reporting import charts, overview, words
from handloom.reporting.episodes import Episodes, write_script
from handloom.reporting.spread import Spread
from handloom.reporting.visual import FEATURES, Reference
from handloom.sources.videos import OWN_FOLDER_MARK

ASSETS, PAGES = "assets", ("index.html", "episodes.html", "diversity.html")
FORMAT_VERSION = 1
DECODED_UNASKED = 30_000  # pictures


@dataclass(frozen=True, kw_only=True)
class Reported:
    page: Path
    figures: dict[str, Any]
    videos: dict[str, Path]  # the dataset's that the pages play, by their name in it


def _folder(out: Place | None, name: str, roots: list[Path]) -> Path:
    root = roots[0].resolve()
    usual = (root.parent if Path.cwd().is_relative_to(root) else Path()) / f"{name}-report"
    folder = Path(out).expanduser() if out else usual
    if inside := next((each for each in roots if folder.resolve().is_relative_to(each.resolve())), None):
        raise HandloomError(f"{folder}: is or lies within {inside}, which is never changed. Choose another -o.")
    is_taken = folder.is_file() or any((folder / each).exists() for each in (ASSETS, *PAGES))
    if is_taken and not (folder / ASSETS / OWN_FOLDER_MARK).exists():
        raise HandloomError(f"{folder}: holds files that a report would replace. Choose another -o.")
    return folder


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Only the report's own files are replaced: a reviewer may have saved marks beside them."""
    (folder / ASSETS).mkdir(parents=True, exist_ok=True)
    (folder / ASSETS / OWN_FOLDER_MARK).touch()
    with FileLock(folder / ".lock"), TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        staging = Path(scratch)
        (staging / ASSETS).mkdir()
        (staging / ASSETS / OWN_FOLDER_MARK).touch()
        for path in Path(__file__).with_name(ASSETS).iterdir():
            shutil.copyfile(path, staging / ASSETS / path.name)
        yield staging
        (folder / ASSETS).rename(staging / "old")
        for name in (ASSETS, *PAGES):
            (staging / name).replace(folder / name)


def report(
    datasets: Place | Iterable[Place],
    out: Place | None = None,
    *,
    reference: Place | None = None,
    features: str | None = None,
    decode: bool | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> Reported:
    """Of the first dataset. The others stand beside it in the measures of diversity."""
    places = places_of(datasets)
    roots = [locate(place) for place in places]
    names = list(map(folder_name, places))
    folder, readers = _folder(out, names[0], roots), [Reader(root) for root in roots]
    compared = Reference(Path(reference).expanduser(), features or FEATURES, progress) if reference else None
    reader, records = readers[0], Records.of(readers[0])
    if decode is None:
        decode = sum(entry.length or 0 for entry in reader.listed) * len(camera_keys(reader.features)) < DECODED_UNASKED
    with _staged(folder) as staging:
        episodes, spread = Episodes(reader, records, staging / ASSETS), Spread(reader)
        depth: Depth = "pictures" if decode else "tables"
        found = scan(reader, Limits(), depth, None, workers, progress, watchers=(episodes.add, spread.add))
        about = {"name": names[0], "format_version": marks.FORMAT_VERSION}
        episodes.finish(about)
        write_script(staging / ASSETS, "place", _relative(reader.root, folder))
        figures = {"format_version": FORMAT_VERSION, "name": names[0], "decoded": decode}
        figures |= overview.figures(found, records, episodes.task_s) | {"actions": spread.finish()}
        texts = [episodes.captions, *map(words.captions_in, readers[1:])]
        figures["diversity"] = [
            {"name": name, "words": words.measure(own), "visual": compared.measure(each) if compared else None}
            for name, own, each in zip(names, texts, readers, strict=True)
        ]
        examples = overview.examples(reader.root, records, staging / ASSETS)
        _render(staging, figures | {"examples": examples})
        write_json(staging / ASSETS / "figures.json", figures)
    videos = {name: reader.root / name for name in episodes.cameras.played}
    return Reported(page=folder / PAGES[0], figures=figures, videos=videos)


def _relative(root: Path, folder: Path) -> str:
    """So that the two can move together."""
    return Path(os.path.relpath(root.resolve(), folder.resolve())).as_posix()


def _render(folder: Path, figures: dict[str, Any]) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("pages"))
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters |= {"duration": duration, "number": "{:,}".format}
    for name in PAGES:
        page = templates.get_template(name).render(figures, page=name, charts=charts)
        (folder / name).write_text(page, "utf-8", "replace")
