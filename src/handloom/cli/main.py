"""The `handloom` command. Everything heavy is imported inside the commands, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import handloom
from handloom.errors import HandloomError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Videos = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", help="Video files, or folders of them.", readable=False)
]
Fov = Annotated[float | None, typer.Option(metavar="DEG", help="Horizontal field of view. Default: estimated.")]
Calibration = Annotated[Path | None, typer.Option(metavar="FILE", help="The lens, as OpenCV's numbers in JSON.")]
MotionDir = Annotated[Path | None, typer.Option(metavar="DIR", help="Take motion from track files or MegaSaM's.")]
Hands = Annotated[str | None, typer.Option(metavar="mediapipe|hawor", help="The hand estimator. Default: mediapipe.")]
WorkerCount = Annotated[int | None, typer.Option(metavar="N", help="Processes. Default: one for each core.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="All other settings, also per input.")]
Objects = Annotated[str | None, typer.Option(metavar="MODEL", help="The SigLIP model that names objects, or 'none'.")]


def _version(asked: bool) -> None:
    if asked:
        print(handloom.__version__)
        raise typer.Exit


@app.callback()
def handloom_(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version and exit.")] = False,
) -> None:
    """Turn videos of human hands into LeRobot datasets."""


@app.command()
def curate(
    inputs: Videos,
    out: Annotated[Path, typer.Option("--out", "-o", help="The dataset to write or extend.")],
    format: Annotated[str | None, typer.Option(metavar="v2.1|v3.0", help="LeRobot's format. Default: v2.1.")] = None,
    fps: Annotated[int | None, typer.Option(metavar="N", help="Default: the commonest rate, at most 30.")] = None,
    size: Annotated[
        str | None, typer.Option(metavar="SHORT|WxH", help="Default: the commonest, at most 720 on the short side.")
    ] = None,
    fov: Fov = None,
    calibration: Calibration = None,
    motion: MotionDir = None,
    hands: Hands = None,
    task: Annotated[str | None, typer.Option(metavar="TEXT", help="The task of every row, for the captions.")] = None,
    objects: Objects = None,
    vlm: Annotated[
        str | None,
        typer.Option(metavar="MODEL_OR_URL", help="Write instructions with a local VLM or an OpenAI-style server."),
    ] = None,
    vlm_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The server's model. Its key is read from HANDLOOM_VLM_KEY.")
    ] = None,
    split_spans: Annotated[bool | None, typer.Option("--split-spans", help="One episode for each action.")] = None,
    preview: Annotated[
        bool | None, typer.Option("--preview", help="Also write videos with the labels drawn on.")
    ] = None,
    workers: WorkerCount = None,
    config: Config = None,
) -> None:
    """Make a LeRobot dataset from videos of hands."""
    arguments = dict(locals())
    from handloom.cli import printing
    from handloom.pipeline.curate import NothingKept

    try:
        with printing.progress_bar() as progress:
            summary = handloom.curate(**arguments, progress=progress)
    except NothingKept as error:
        printing.print_empty_inputs(error.rejections, set())
        raise
    printing.print_summary(summary)


@app.command()
def track(
    inputs: Videos,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for one STEM.npz a video.")],
    fov: Fov = None,
    calibration: Calibration = None,
    motion: MotionDir = None,
    hands: Hands = None,
    workers: WorkerCount = None,
    config: Config = None,
) -> None:
    """Measure hand and camera motion, and find the actions."""
    arguments = dict(locals())
    from handloom.cli import printing

    with printing.progress_bar() as progress:
        summary = handloom.track(**arguments, progress=progress)
    printing.print_tracked(summary)
    if not summary.tracked:
        raise typer.Exit(1)


@app.command()
def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")] = Path("handloom-demo"),
    objects: Objects = None,
) -> None:
    """Render a first-person scene and curate it."""
    from handloom.cli import printing
    from handloom.demo.run import run_demo

    with printing.progress_bar() as progress:
        result = run_demo(out, progress, objects=objects)
    printing.print_summary(result.summary)
    print(
        f"\nThe palms are {1e3 * result.palm_error_m:.0f} mm from the scene's truth on average. Watch {result.preview}"
    )


def main() -> None:
    try:
        app()
    except HandloomError as error:
        sys.exit(f"handloom: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"handloom: {place}{error.strerror or error}. Mend that and run the same command: it resumes.")
