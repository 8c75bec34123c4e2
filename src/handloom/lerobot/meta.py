"""Reads `meta/` as people really wrote it, and reports where that departs from the format."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from handloom.errors import HandloomError
from handloom.lerobot.findings import V2, V3, Findings
from handloom.lerobot.layout import CHUNK_SIZE, FORMATS, Features, video_keys
from handloom.lerobot.paths import INFO, files_in, placeholders, stays_inside
from handloom.lerobot.tables import from_annex

MAX_JSON_BYTES = 1 << 30
TASK_FILES = {"v2": "meta/tasks.jsonl", "v3": "meta/tasks.parquet"}
EPISODE_FILES = {"v2": "meta/episodes.jsonl", "v3": "meta/episodes"}
_PLACE = re.compile(r"(data|videos|meta/episodes)/.*|dataset_(from|to)_index")
_STANDARD = {
    "v2": {"episode_chunk", "episode_index", "video_key"},
    "v3": {"chunk_index", "file_index", "video_key"},
}


@dataclass(kw_only=True, slots=True)
class Entry:
    """An episode as the metadata lists it, and where its rows were found."""

    index: int
    length: int | None = None
    tasks: list[str] = field(default_factory=list)
    places: dict[str, Any] = field(default_factory=dict)  # v3.0's pointers into the files
    extras: dict[str, Any] = field(default_factory=dict)  # what we do not know
    file: str = ""
    pieces: tuple[tuple[str, int, int], ...] = ()  # v3.0: file, first row, row past the end


class Meta:
    def __init__(self, root: Path, findings: Findings) -> None:
        self.root, self.findings = root, findings
        self.damaged: set[str] = set()  # files that may have lost a part
        findings.loader = V3 if (root / TASK_FILES["v3"]).exists() else V2  # until the version is known
        self.info = self.document(INFO, required=True)
        self.version = self._version()
        self.family = self.version[:2]
        findings.loader = V3 if self.family == "v3" else V2
        self.declared: Features = self._features()
        self.fps = self._number("fps", None)
        self.chunk_size = int(self._number("chunks_size", CHUNK_SIZE))
        self.data_path = self._template("data_path")
        self.video_path = self._template("video_path") if video_keys(self.declared) else ""
        self.modality = self.document("meta/modality.json")

    def document(self, name: str, *, required: bool = False) -> dict[str, Any]:
        """A JSON object; empty where the file is absent."""
        path = self.root / name
        if not path.is_file():
            return {}
        if path.stat().st_size > MAX_JSON_BYTES:
            raise HandloomError(f"{path}: is past the limit of {MAX_JSON_BYTES >> 30} GB for a JSON file. Shorten it.")
        try:
            content = self._parse(path.read_bytes(), name)
        except ValueError as error:
            if required:
                raise HandloomError(f"{path}: cannot be read ({error}). Mend it or restore it.") from error
            self.findings.add("meta_syntax", f"cannot be read ({error})", file=name)
            return {}
        return content

    def _parse(self, text: bytes, name: str) -> dict[str, Any]:
        content = json.loads(text)
        if not isinstance(content, dict):
            raise ValueError("it is no JSON object")
        if text[:1] in b"\xef\xfe\xff":
            self.findings.add("meta_syntax", "starts with a byte-order mark", file=name)
        return content

    def lines(self, name: str, key: str) -> Iterator[dict[str, Any]]:
        """The objects of a JSONL file that have the whole number `key`."""
        bad = []
        with (self.root / name).open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    content = self._parse(line, name)
                    content[key] = int(content[key])
                except (ValueError, KeyError, TypeError, OverflowError):
                    bad.append(number)
                    self.damaged |= {name} if line.strip() else set()
                else:
                    yield content
        if bad:
            finding = f"line {bad[0]} is blank, cut short or without {key}"
            self.findings.add("meta_syntax", finding, file=name, count=len(bad))

    def _version(self) -> str:
        stated = self.info.get("codebase_version")
        if stated in ("v2.0", "v2.1", "v3.0"):
            return str(stated)
        found = re.fullmatch(r"[vV]?(\d+)(?:\.(\d+))?(\.\d+)?", str(stated).strip())
        if stated is not None and not (found and found[1] in ("2", "3")):
            raise HandloomError(
                f"{self.root / INFO}: codebase_version is {stated!r}. handloom reads v2.0, v2.1 and v3.0: "
                "bring it to one of them with LeRobot's own scripts."
            )
        is_v3 = found[1] == "3" if found else (self.root / EPISODE_FILES["v3"]).is_dir()
        version = "v3.0" if is_v3 else "v2.0" if found and not int(found[2] or 0) else "v2.1"
        self.findings.add("info_field", f"codebase_version is {stated!r}, not {version!r}", file=INFO, note=bool(found))
        return version

    def _features(self) -> Features:
        features = self.info.get("features")
        if not isinstance(features, dict) or not all(isinstance(each, dict) for each in features.values()):
            raise HandloomError(f"{self.root / INFO}: has no table of features. Mend it or restore it.")
        return {
            name: feature | {"dtype": str(feature.get("dtype")), "shape": _shape(feature.get("shape"))}
            for name, feature in features.items()
        }

    def _number(self, key: str, default: int | None) -> float:
        stated = self.info.get(key)
        number = float(str(stated)) if re.fullmatch(r"\d{1,9}(\.\d*)?", str(stated)) else 0.0
        if not (number >= 1 or (key == "fps" and number)):
            if default is None:
                raise HandloomError(f"{self.root / INFO}: {key} is {stated!r}. Set it to a positive number.")
            harmless = self.family == "v3" and stated is None
            self.findings.add("info_field", f"{key} is {stated!r}", file=INFO, note=harmless)
            return default
        if isinstance(stated, str):
            self.findings.add("info_field", f"{key} is the text {stated!r}, not a number", file=INFO)
        return int(number) if number.is_integer() else number

    def _template(self, key: str) -> str:
        stated, standard = self.info.get(key), getattr(FORMATS["v3.0" if self.family == "v3" else "v2.1"], key)
        if isinstance(stated, str) and stated and not stays_inside(stated):
            raise HandloomError(
                f"{self.root / INFO}: {key} is {stated!r}, which leads outside the dataset. "
                "Move the files into it, and give a relative path."
            )
        used = placeholders(stated) if isinstance(stated, str) and stated else None
        if used is None:
            self.findings.add("path_template", f"{key} is {stated!r}, which is no path template", file=INFO)
            return str(standard)
        if odd := sorted(used - _STANDARD[self.family]):
            finding = f"{key} uses the placeholder {' and '.join(odd)}, which {self.version} does not have"
            self.findings.add("path_template", finding, file=INFO)
        return str(stated)

    def table(self, name: str, rule: str, *, skip: str = "\0") -> pa.Table | None:
        """Without the columns that start with `skip`."""
        try:
            with pq.ParquetFile(self.root / name) as file:
                return file.read([column for column in file.schema_arrow.names if not column.startswith(skip)])
        except (OSError, pa.ArrowException):
            self.findings.add(rule, "is missing, or has lost its footer", file=name)
            self.damaged.add(name)
            return None

    def tasks(self) -> dict[int, str]:
        name = TASK_FILES[self.family]
        if self.family == "v3":
            pairs = self.indexed_texts(name, "task")
        elif (self.root / name).is_file():
            pairs = [(line["task_index"], line.get("task")) for line in self.lines(name, "task_index")]
        else:
            self.findings.add("task_table", "is missing", file=name)
            pairs = []
        tasks = {index: "" if text is None else str(text) for index, text in pairs}
        if len(tasks) < len(pairs):
            self.findings.add("task_table", "gives one task_index to several tasks", file=name, breaks=())
            for index, text in pairs:  # rows with such a number have no known task
                if tasks.get(index) != text:
                    tasks.pop(index, None)
        elif self.family == "v3" and list(tasks) != list(range(len(tasks))):
            self.findings.add("task_table", "row i is not task i, so rows get the wrong task", file=name)
        return tasks

    def indexed_texts(self, name: str, noun: str) -> list[tuple[int, Any]]:
        table = self.table(name, "task_table")
        if table is None:
            return []
        texts = [each.name for each in table.schema if "string" in str(each.type)]
        text = next((each for each in (noun, "__index_level_0__", *texts) if each in texts), None)
        if text is None:
            self.findings.add("task_table", "has no column of text", file=name)
            return []
        if text not in (table.schema.pandas_metadata or {}).get("index_columns", []):
            self.findings.add("task_table", "lacks a pandas index, so each task is read as a number", file=name)
        numbers = table[key].to_pylist() if (key := f"{noun}_index") in table.column_names else range(len(table))
        return list(zip(numbers, table[text].to_pylist(), strict=True))

    def episode_files(self) -> list[str]:
        return [name for name in files_in(self.root, EPISODE_FILES["v3"]) if name.endswith(".parquet")]

    def entries(self) -> tuple[list[Entry], bool]:
        """In the order of their numbers, and whether the whole list could be read."""
        name = EPISODE_FILES[self.family]
        if self.family == "v2":
            rows = self.lines(name, "episode_index") if (self.root / name).is_file() else iter(())
        else:
            tables = (self.table(file, "episode_list", skip="stats/") for file in self.episode_files())
            rows = (row for table in tables if table is not None for row in from_annex(table))
        listed = [_entry(row) for row in rows if isinstance(row.get("episode_index"), int)]
        damaged = any(file.startswith(name) for file in self.damaged)
        if not (listed or damaged):
            self.findings.add("episode_list", "is missing or lists no episode", file=name)
        numbers = [entry.index for entry in listed]
        if wrong := [(row, number) for row, number in enumerate(numbers) if row != number]:
            finding = f"entry {wrong[0][0]} is episode {wrong[0][1]}, but the loaders count from 0 without gaps"
            self.findings.add("episode_numbers", finding, file=name)
        by_number = {entry.index: entry for entry in listed}
        return [by_number[number] for number in sorted(by_number)], bool(listed) and not damaged


def _shape(stated: Any) -> list[int]:
    sides = stated if isinstance(stated, list) else [stated] * isinstance(stated, int)
    return [side if isinstance(side, int) else -1 for side in sides]


def _entry(row: dict[str, Any]) -> Entry:
    index, length, tasks = row.pop("episode_index"), row.pop("length", None), row.pop("tasks", None)
    return Entry(
        index=index,
        length=length if isinstance(length, int) else None,
        tasks=[str(text) for text in tasks] if isinstance(tasks, list) else [tasks] * isinstance(tasks, str),
        places={name: row.pop(name) for name in [*row] if _PLACE.fullmatch(name)},
        extras=row,
    )
