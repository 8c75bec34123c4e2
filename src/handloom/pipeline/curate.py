"""`curate`: videos or logs in, one LeRobot dataset out."""

import os
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handloom.episode import Rejection
from handloom.errors import HandloomError
from handloom.language.captioner import open_judges
from handloom.pipeline.assemble import Assembly
from handloom.pipeline.executor import in_order
from handloom.pipeline.gather import Gathered, gather
from handloom.pipeline.inputs import Inputs, Measurer, identity, path_id, paths_of, start_workers
from handloom.pipeline.inventory import Projection, Tally, project, take_inventory
from handloom.pipeline.old import OldDataset
from handloom.pipeline.plan import make_plan
from handloom.pipeline.recipe import Runner
from handloom.pipeline.records import Row
from handloom.pipeline.settings import Settings
from handloom.pipeline.snapshots import take_snapshots
from handloom.pipeline.survey import Surveyed, Surveyor
from handloom.pipeline.workspace import open_workspace
from handloom.progress import Meter, Progress, silent
from handloom.sources.find import Exclusions

TYPICAL_INPUTS = 64


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Counts are this run's. The dataset also holds `carried` episodes from inputs of earlier runs."""

    out: Path
    work: Path
    format: str
    fps: int
    size: tuple[int, int] | None  # of the first camera
    recipe: str
    task_given: bool
    language_columns: bool
    inputs: int
    input_s: float
    episodes: list[Row]  # as in sources.parquet
    authors: Counter[str]  # of the spans' captions
    rejections: list[Rejection]
    inventory: dict[str, Tally]  # by corpus
    projection: Projection | None  # for a run on a sample
    unused_exclusions: list[str]
    carried: int
    replaced: list[str]  # inputs whose file has changed since it was last curated
    kept_old: Path | None  # the dataset as it was before their episodes were replaced


class NothingKept(HandloomError):
    def __init__(
        self, out: Path, rejections: list[Rejection], example: str | None, inventory: dict[str, Tally]
    ) -> None:
        rules = ", ".join(dict.fromkeys(rejection.rule for rejection in rejections))
        ask = (
            f" Check this draft, save it as mapping.toml, and add --mapping mapping.toml:\n\n{example}"
            if example
            else ""
        )
        super().__init__(f"{out}: no input gave an episode ({rules}).{ask}")
        self.rejections, self.inventory = rejections, inventory


def curate(
    inputs: Inputs,
    out: str | os.PathLike[str],
    *,
    config: Path | str | None = None,
    progress: Progress = silent,
    **flags: Any,
) -> Summary:
    """Writes or extends the dataset `out`. `flags` are settings, as in a config file."""
    gathered = gather(paths := paths_of(inputs), Settings.gather(config, flags))
    settings, exclusions = gathered.settings, Exclusions.read(gathered.settings.exclude)
    sources = settings.shard.of(gathered.sources) if settings.shard else gathered.sources
    with (
        open_workspace(Path(out), list({source.path for source in sources})) as workspace,
        start_workers(settings, [workspace.folder, *filter(None, [settings.videos]), *paths]) as workers,
        open_judges(settings, workspace.folder / "captions", workers.cores, workers.models) as judges,
        workspace.staging() as staging,
    ):
        old = OldDataset(staging if settings.sample else workspace.out)  # a trial leaves `out` alone
        meter = Meter(progress, "Reading" if sources[0].load else "Tracking", len(sources))
        surveyor = Surveyor(Measurer(settings, workers, meter), workspace, exclusions)
        typical, moved = _among_shards(gathered, surveyor, old)
        surveyed, refused = surveyor.survey(sources)
        excluded = {path_id(source) for source, why in refused.items() if why.rule == "excluded"}
        plan = make_plan(settings, surveyed, old, excluded | moved, typical)
        with_language = settings.recipe != "hands" if settings.language_columns is None else settings.language_columns
        assembly, rejections = Assembly(staging, plan, with_language), list(refused.values())
        assembly.carry_rejections(old, set(plan.order) - set(surveyed), {*surveyed, *map(path_id, gathered.sources)})
        earlier = len(assembly.records.rejections)
        for source, rejection in refused.items():
            assembly.reject([rejection], identity(source) | {"input_s": surveyor.durations_s.get(source)})
        rejections += _write(assembly, Runner(settings, plan, workers, judges, workspace), surveyed, old, progress)
        take_snapshots(assembly.records.rejections[earlier:], surveyed, settings, workspace, workers)

        records, kept_old, size = assembly.records, None, next(iter(plan.sizes.values()), None)
        if not records.sources:
            records.write_table("rejections", workspace.folder)
        else:
            previous = workspace.folder / "nothing" if settings.sample else old.root
            assembly.finish(previous, settings.public() | {"format": plan.format, "fps": plan.fps, "size": size})
            if settings.sample:
                out = workspace.keep_sample(staging)
            else:
                kept_old = workspace.publish(staging, keep_old=bool(plan.replaced))
    new = {row["episode_index"]: row for row in records.sources if row["content_id"] in surveyed}
    inventory = take_inventory(new.values(), records.rejections[earlier:])
    if not new:
        raise NothingKept(Path(out), rejections, surveyor.example, inventory)
    return Summary(
        out=Path(out).expanduser(),
        work=workspace.folder,
        format=plan.format,
        fps=plan.fps,
        size=size,
        recipe=settings.recipe or "",
        task_given=any(part.task for part in (settings, *settings.inputs.values())),
        language_columns=bool(assembly.language),
        inputs=len(sources),
        input_s=sum(item.duration_s for item in surveyed.values()),
        episodes=list(new.values()),
        authors=Counter(span["author"] for span in records.spans if span["episode_index"] in new),
        rejections=rejections,
        inventory=inventory,
        projection=project(list(new.values()), len(sources), gathered.found) if settings.sample else None,
        unused_exclusions=[] if settings.sample or settings.shard else sorted(exclusions.entries - exclusions.used),
        carried=len(records.sources) - len(new),
        replaced=plan.replaced,
        kept_old=kept_old,
    )


def _among_shards(gathered: Gathered, surveyor: Surveyor, old: OldDataset) -> tuple[list[Surveyed], set[str]]:
    """The inputs by which all shards settle on one rate and size, and the path ids of those that others now have."""
    shard, everything = gathered.settings.shard, gathered.sources
    if not shard:
        return [], set()
    if old.episodes and old.records.settings.get("shard") != list(shard):
        raise HandloomError(f"{old.root}: holds other episodes than this shard's. Give each shard its own -o.")
    typical = surveyor.glance(random.Random(0).sample(everything, min(len(everything), TYPICAL_INPUTS)))
    others = (source for number, source in enumerate(everything) if number % shard.total != shard.number)
    return typical, set(map(path_id, others)) if old.episodes else set()


def _write(
    assembly: Assembly, runner: Runner, surveyed: dict[str, Surveyed], old: OldDataset, progress: Progress
) -> list[Rejection]:
    settings, order, rejections = runner.settings, runner.plan.order, []
    at_once, meter = (
        runner.workers.count + (settings.vlm_requests if settings.vlm else 1),
        Meter(progress, "Writing", len(order)),
    )
    outcomes = in_order(runner, (surveyed[key] for key in order if key in surveyed), at_once)
    for key in order:
        if key in surveyed:
            source, outcome = surveyed[key].source, next(outcomes)
            whose = identity(source) | {"content_id": key, "input_s": surveyed[key].duration_s}
            for episode, preview in outcome.episodes:
                assembly.add(episode, whose, settings.for_input(source).task, preview)
            assembly.reject(outcome.rejections, whose)
            rejections += outcome.rejections
        else:
            assembly.carry(old, key)
        meter.reach(key)
    return rejections
