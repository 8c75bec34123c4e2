"""`curate`: videos or logs in, one LeRobot dataset out."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handloom.episode import Rejection
from handloom.errors import HandloomError
from handloom.language.captioner import captioners
from handloom.pipeline.assemble import Assembly
from handloom.pipeline.executor import in_order, start_workers
from handloom.pipeline.inputs import Inputs, Measurer, count_jobs, path_id
from handloom.pipeline.old import OldDataset
from handloom.pipeline.plan import make_plan
from handloom.pipeline.progress import Meter, Progress, silent
from handloom.pipeline.recipe import Runner
from handloom.pipeline.records import Row
from handloom.pipeline.settings import Settings
from handloom.pipeline.survey import Surveyor, gather_sources
from handloom.pipeline.workspace import open_workspace


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Counts are this run's. The dataset also holds `carried` episodes from inputs of earlier runs."""

    out: Path
    format: str
    fps: int
    size: tuple[int, int] | None  # of the first camera
    recipe: str
    task_given: bool
    inputs: int
    input_s: float
    episodes: list[Row]  # as in sources.parquet
    authors: Counter[str]  # of the spans' captions
    rejections: list[Rejection]
    carried: int
    replaced: list[str]  # inputs whose file has changed since it was last curated
    kept_old: Path | None  # the dataset as it was before their episodes were replaced


class NothingKept(HandloomError):
    def __init__(self, out: Path, rejections: list[Rejection], example: str | None = None) -> None:
        rules = ", ".join(dict.fromkeys(rejection.rule for rejection in rejections))
        ask = (
            f" Check this draft, save it as mapping.toml, and add --mapping mapping.toml:\n\n{example}"
            if example
            else ""
        )
        super().__init__(f"{out}: no input gave an episode ({rules}).{ask}")
        self.rejections = rejections


def curate(
    inputs: Inputs,
    out: str | os.PathLike[str],
    *,
    config: Path | str | None = None,
    progress: Progress = silent,
    **flags: Any,
) -> Summary:
    """Writes or extends the dataset `out`. `flags` are settings, as in a config file."""
    settings = Settings.gather(config, flags)
    sources, settings = gather_sources(inputs, settings)
    with (
        open_workspace(Path(out), [source.path for source in sources]) as workspace,
        captioners(settings, workspace.folder / "captions") as caption,
        start_workers(settings.workers, count_jobs(sources)) as workers,
        workspace.staging() as staging,
    ):
        old = OldDataset(workspace.out)
        step = "Reading" if sources[0].load else "Tracking"
        surveyor = Surveyor(Measurer(settings, workers, Meter(progress, step, len(sources))), workspace)
        surveyed, refused = surveyor.survey(sources)
        plan = make_plan(settings, surveyed, old)
        assembly, rejections = Assembly(staging, plan), list(refused.values())
        assembly.carry_rejections(old, set(plan.order) - set(surveyed), {*surveyed, *map(path_id, sources)})
        for source, rejection in refused.items():
            assembly.reject([rejection], {"path_id": path_id(source)})

        recipe, meter = Runner(settings, plan, workers, caption, workspace), Meter(progress, "Writing", len(plan.order))
        at_once = workers.count + (settings.vlm_requests if settings.vlm else 1)
        outcomes = in_order(recipe, (surveyed[key] for key in plan.order if key in surveyed), at_once)
        for key in plan.order:
            if key in surveyed:
                source, outcome = surveyed[key].source, next(outcomes)
                identity = {"source": source.name, "content_id": key, "path_id": path_id(source)}
                for episode, preview in outcome.episodes:
                    assembly.add(episode, identity, settings.for_input(source).task, preview)
                assembly.reject(outcome.rejections, identity)
                rejections += outcome.rejections
            else:
                assembly.carry(old, key)
            meter.reach(key)

        records, kept_old, size = assembly.records, None, next(iter(plan.sizes.values()), None)
        if records.sources:
            assembly.finish(old.root, settings.public() | {"format": plan.format, "fps": plan.fps, "size": size})
            kept_old = workspace.publish(staging, keep_old=bool(plan.replaced))
        else:
            records.write_table("rejections", workspace.folder)
    new = {row["episode_index"]: row for row in records.sources if row["content_id"] in surveyed}
    if not new:
        raise NothingKept(Path(out), rejections, surveyor.example)
    return Summary(
        out=Path(out).expanduser(),
        format=plan.format,
        fps=plan.fps,
        size=size,
        recipe=settings.recipe or "",
        task_given=any(part.task for part in (settings, *settings.inputs.values())),
        inputs=len(sources),
        input_s=sum(item.duration_s for item in surveyed.values()),
        episodes=list(new.values()),
        authors=Counter(span["author"] for span in records.spans if span["episode_index"] in new),
        rejections=rejections,
        carried=len(records.sources) - len(new),
        replaced=plan.replaced,
        kept_old=kept_old,
    )
