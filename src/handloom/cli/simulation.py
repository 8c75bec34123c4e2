"""The commands that record in the simulator and measure success."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import handloom
from handloom.cli.models import AsJson, Source, evaluations
from handloom.cli.progress import progress_bar
from handloom.cli.words import count, printable

if TYPE_CHECKING:
    from handloom.evaluation.success import Score

app = typer.Typer()
Tasks = Annotated[list[str] | None, typer.Option("--task", metavar="place|handover", help="Default: both.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0)]


def _print(scores: "list[Score]", as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(map(asdict, scores)), indent=1))
        return

    def percent(share: float, interval: tuple[float, float]) -> str:
        return f"{100 * share:5.1f} ({100 * interval[0]:.0f} to {100 * interval[1]:.0f})"

    lines = [[*scores[0].group, "task", "trials", "SR % (95%)", "PSR % (95%)"]]
    for each in scores:
        figures = str(each.trials), percent(each.sr, each.sr_interval), percent(each.psr, each.psr_interval)
        lines.append([*each.group.values(), each.task, *figures])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(printable("  ".join(map(str.ljust, line, widths)).rstrip()))


@app.command()
def sim(
    out: Annotated[Path, typer.Option("--out", "-o", help="The dataset to write.")],
    episodes: Annotated[int, typer.Option(metavar="N", min=1, help="In all.")] = 50,
    tasks: Tasks = None,
    variant: Annotated[str, typer.Option(metavar="clean|random", help="random also varies the looks.")] = "clean",
    fps: Annotated[int, typer.Option(metavar="N")] = 10,
    size: Annotated[str, typer.Option(metavar="SHORT|WxH", help="Of each camera.")] = "160x128",
    format: Annotated[str, typer.Option(metavar="v2.1|v3.0")] = "v2.1",
    seed: Seed = 0,
    workers: Annotated[int | None, typer.Option(metavar="N", min=0, help="Default: one for each core.")] = None,
) -> None:
    """Record scripted demonstrations in the simulator."""
    arguments = dict(locals())
    with progress_bar() as progress:
        root = handloom.sim(**arguments, progress=progress)
    print(printable(f"{root}: {count(episodes, 'episode')}"))
    print(printable(f"Next: handloom train wam {shlex.quote(str(root))} -o runs/sim"))


@evaluations.command("sim")
def eval_sim(
    policy: Annotated[str, typer.Argument(metavar="RUN", help="A run, a checkpoint, or a server's ws:// address.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: a new trials-N.")] = None,
    trials: Annotated[int, typer.Option(metavar="N", help="Of each task in each condition.")] = 50,
    tasks: Tasks = None,
    condition: Annotated[str, typer.Option(metavar="c2c|c2r|both", help="Clean scenes, or randomised ones.")] = "both",
    control: Annotated[str | None, typer.Option(metavar="blank|wrong-instruction", help="Mislead the policy.")] = None,
    videos: Annotated[int | None, typer.Option(metavar="N", help="Film only the first N of each.")] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Try each of the run's checkpoints, and plot them.")] = False,
    post_train: Annotated[
        str | None, typer.Option(metavar="DATA", help="Sweep, with each trained on this first.")
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Of that training.")] = None,
    seed: Seed = 0,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """Success rates in the simulator, in closed loop, on layouts that no recording holds."""
    options = {
        name: each
        for name, each in locals().items()
        if name not in ("sweep", "post_train", "steps", "as_json", "policy")
    }
    if steps and not post_train:
        raise typer.BadParameter("--steps counts the steps of --post-train. Give both, or neither.")
    from handloom.evaluation.sim import measure

    with progress_bar() as progress:
        if sweep or post_train:
            options |= {"post_train": post_train, "steps": steps, "say": lambda line: print(line, file=sys.stderr)}
        measured = (measure.sweep if sweep or post_train else measure.eval_sim)(policy, **options, progress=progress)
    _print(measured.scores, as_json)
    print(printable(f"The trials are in {measured.folder}"), file=sys.stderr)


@evaluations.command()
def trials(
    table: Annotated[Path, typer.Argument(metavar="FILE.csv", help="A line for each trial.")],
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Group by this. It can be repeated.")] = None,
    as_json: AsJson = False,
) -> None:
    """Success rates from a table of a real robot's trials."""
    from handloom.evaluation.sheets import score_trials

    _print(score_trials(table, by or ()), as_json)
