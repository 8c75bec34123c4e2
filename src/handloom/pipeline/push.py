"""`push`: checks a dataset and uploads it to the Hugging Face Hub."""

import glob
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from huggingface_hub import DatasetCardData, HfApi
from huggingface_hub.errors import HFValidationError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id

from handloom.errors import HandloomError
from handloom.files import Place
from handloom.lerobot.paths import INFO, files_in, hub_id, leads_outside, locate
from handloom.lerobot.places import top_folder
from handloom.lerobot.read import Reader
from handloom.pipeline.check import Report, check
from handloom.progress import Progress, silent

CARD = "README.md"
SHOWN_TASKS = 20


@dataclass(frozen=True, kw_only=True)
class Pushed:
    url: str
    private: bool
    tag: str
    files: int
    left_out: list[str]  # in the folder, but no part of the dataset


class HasDefects(HandloomError):
    def __init__(self, report: Report) -> None:
        remedy = "Repair them with `handloom convert`, or pass --allow-defects."
        super().__init__(f"{report.dataset}: has defects, so nothing was uploaded. {remedy}")
        self.report = report


def push(
    dataset: Place,
    repo: str,
    *,
    public: bool = False,
    license: str | None = None,
    allow_defects: bool = False,
    limits: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> Pushed:
    """The token is that of `hf auth login`, or HF_TOKEN."""
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise HandloomError(f"{repo}: cannot name a repository. Write it as USER/NAME.") from error
    if hub_id(dataset):
        raise HandloomError(f"{dataset}: does not exist. Give the dataset's folder first, then USER/NAME.")
    root = locate(dataset)
    report = check(root, limits=limits, progress=progress).reports[0]
    if report.error:
        raise HandloomError(report.error)
    if report.defects and not allow_defects:
        raise HasDefects(report)
    reader = Reader(root)
    folders = {"meta", "images", top_folder(reader.meta.data_path), top_folder(reader.meta.video_path)} - {""}
    names = list(files_in(root))
    # Notes, keys and raw footage that happen to lie in the folder are not the Hub's business.
    sent = [name for name in names if name.split("/")[0] in folders or re.fullmatch(r"README\.md|LICEN[CS]E.*", name)]
    if outside := next((name for name in sent if leads_outside(root, name)), None):
        raise HandloomError(f"{root / outside}: is a link out of the dataset. `handloom convert` makes a whole copy.")
    try:
        url, private = _upload(reader, repo, sent, folders, public, license)
    except OSError as error:
        remedy = "Check `hf auth login`, and that the token may write there. The same command resumes."
        raise HandloomError(f"{repo}: the Hub refused ({' '.join(str(error).split())}) {remedy}") from error
    left_out = sorted({name.split("/")[0] for name in set(names) - set(sent)})
    return Pushed(url=url, private=private, tag=reader.version, files=len(sent), left_out=left_out)


def _upload(
    reader: Reader, repo: str, sent: list[str], folders: set[str], public: bool, license: str | None
) -> tuple[str, bool]:
    api = HfApi()
    url = api.create_repo(repo, repo_type="dataset", private=not public, exist_ok=True)
    where: dict[str, Any] = {"repo_id": url.repo_id, "repo_type": "dataset"}
    private = bool(api.repo_info(**where).private)
    if not (private or public):
        raise HandloomError(f"{repo}: exists and is public, so nothing was uploaded. Pass --public, or another name.")
    if CARD not in sent and not api.file_exists(filename=CARD, **where):
        api.upload_file(path_or_fileobj=_card(reader, license).encode(), path_in_repo=CARD, **where)
    own = [f"{glob.escape(folder)}/*" for folder in sorted(folders)]
    # Files of an earlier upload that are gone now would be strays. They stay in the repository's history.
    api.upload_folder(
        folder_path=reader.root,
        allow_patterns=[*own, *(glob.escape(name) for name in sent if "/" not in name)],
        ignore_patterns="*/.*",
        delete_patterns=own,
        commit_message="Upload the dataset",
        **where,
    )
    with suppress(RevisionNotFoundError):  # LeRobot fetches the revision with this tag, so it moves with each upload
        api.delete_tag(tag=reader.version, **where)
    api.create_tag(tag=reader.version, **where)
    return str(url), private


def _card(reader: Reader, license: str | None) -> str:
    header = DatasetCardData(
        license=license,
        task_categories=["robotics"],
        tags=["LeRobot"],
        configs=[{"config_name": "default", "data_files": "data/*/*.parquet"}],
    )
    tasks, frames = list(reader.tasks.values()), sum(entry.length or 0 for entry in reader.listed)
    columns = [f"{name}: {feature['dtype']} {feature['shape']}" for name, feature in reader.features.items()]

    def verbatim(lines: list[str]) -> str:
        return "\n".join(f"    {json.dumps(line, ensure_ascii=False)}" for line in lines)

    return f"""---
{header.to_yaml()}
---

A [LeRobot](https://github.com/huggingface/lerobot) {reader.version} dataset: {len(reader.listed):,} episodes, \
{frames:,} frames at {reader.fps:g} fps ({frames / reader.fps / 60:.1f} minutes). See [{INFO}]({INFO}).

## Tasks{f" (the first {SHOWN_TASKS} of {len(tasks):,})" * (len(tasks) > SHOWN_TASKS)}

{verbatim(tasks[:SHOWN_TASKS])}

## Columns

{verbatim(columns)}
"""
