"""`check`: names each defect of any LeRobot dataset."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from handloom.errors import HandloomError
from handloom.files import Place
from handloom.lerobot.findings import Finding
from handloom.lerobot.paths import locate
from handloom.lerobot.read import Reader
from handloom.pipeline.inspection.merging import Signature, obstacles
from handloom.pipeline.inspection.scan import scan
from handloom.progress import Progress, silent
from handloom.quality.limits import Limits

SOUND, DEFECTS, UNREADABLE = 0, 1, 2


def places_of(datasets: Place | Iterable[Place]) -> list[str]:
    places = [os.fspath(each) for each in ([datasets] if isinstance(datasets, str | os.PathLike) else datasets)]
    if not places:
        raise HandloomError("No dataset was given. Name a folder or a Hub id.")
    return places


@dataclass(frozen=True, kw_only=True)
class Report:
    dataset: str
    error: str | None = None  # why it cannot be read at all
    format: str | None = None
    episodes: int = 0
    frames: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def defects(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.note]

    @property
    def breaks(self) -> list[str]:
        return sorted({name for finding in self.findings for name in finding.breaks})

    @property
    def status(self) -> int:
        return UNREADABLE if self.error else DEFECTS if self.defects else SOUND


@dataclass(frozen=True)
class Checked:
    reports: list[Report]
    mergeable: list[list[str]]  # groups of datasets that `convert` would merge
    obstacles: dict[tuple[str, str], list[str]]  # between the first datasets of two groups

    @property
    def status(self) -> int:
        return max(report.status for report in self.reports)

    def as_json(self) -> dict[str, Any]:
        def described(report: Report) -> dict[str, Any]:
            findings = [asdict(finding) | {"remedy": finding.remedy} for finding in report.findings]
            return vars(report) | {"status": report.status, "breaks": report.breaks, "findings": findings}

        apart = [{"datasets": pair, "reasons": reasons} for pair, reasons in self.obstacles.items()]
        datasets = [described(report) for report in self.reports]
        return {"status": self.status, "datasets": datasets, "mergeable": self.mergeable, "not_mergeable": apart}


def check(
    datasets: Place | Iterable[Place],
    *,
    video: bool = True,
    limits: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> Checked:
    """Each dataset is a folder or a Hub id. Without `video`, no picture is opened or looked for."""
    chosen, reports = Limits.given(limits), []
    apart: dict[tuple[str, str], list[str]] = {}
    groups: list[list[Signature]] = []
    for place in places_of(datasets):
        try:
            reader = Reader(locate(place, videos=video))
            found = scan(reader, chosen, "pictures" if video else "tables", None, workers, progress)
        except (HandloomError, OSError) as error:
            reports.append(Report(dataset=place, error=str(error)))
            continue
        # Pictures are decoded on several threads, in no fixed order.
        findings = sorted(reader.findings, key=lambda each: (each.note, each.episodes[:1], each.column or ""))
        counts: dict[str, Any] = {"episodes": len(reader.listed), "frames": sum(found.lengths.values())}
        reports.append(Report(dataset=place, format=reader.version, findings=findings, **counts))
        signature = Signature.of(place, found)
        reasons = {(group[0].name, place): obstacles(group[0], signature) for group in groups}
        if all(reasons.values()):
            groups.append([signature])
            apart |= reasons
        else:
            next(group for group in groups if not reasons[group[0].name, place]).append(signature)
    return Checked(reports, [[each.name for each in group] for group in groups if len(group) > 1], apart)
