"""The `handloom` command. Everything heavy is imported inside the commands, so that `--help` is quick."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import handloom
from handloom.cli import models, report, simulation
from handloom.cli.progress import progress_bar
from handloom.cli.words import printable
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
Datasets = Annotated[list[str], typer.Argument(metavar="DATASET...", help="Folders, or ids on the Hugging Face Hub.")]
Limit = Annotated[list[str] | None, typer.Option(metavar="NAME=NUMBER", help="Set a rule's limit.")]
Fov = Annotated[float | None, typer.Option(metavar="DEG", help="Horizontal field of view. Default: estimated.")]
Calibration = Annotated[Path | None, typer.Option(metavar="FILE", help="The lens, as OpenCV's numbers in JSON.")]
MotionDir = Annotated[Path | None, typer.Option(metavar="DIR", help="Take motion from track files or MegaSaM's.")]
Hands = Annotated[str | None, typer.Option(metavar="mediapipe|hawor", help="The hand estimator. Default: mediapipe.")]
WorkerCount = Annotated[int | None, typer.Option(metavar="N", min=0, help="Processes. Default: one for each core.")]
Executor = Annotated[
    str | None, typer.Option(metavar="local|ray", help="Ray joins RAY_ADDRESS, or starts here. Default: local.")
]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Do only every Nth input, as one job of an array.")]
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
    """Turn videos of hands and robot logs into LeRobot datasets, check and repair any such dataset, and train."""


@app.command()
def curate(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Videos, corpora, manifests, logs, or folders.", readable=False),
    ],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The dataset to write or extend.")] = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="hands|ego|general|umi|robot", help="Default: by the inputs' kind; videos get hands."),
    ] = None,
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
        typer.Option(metavar="MODEL_OR_URL", help="Caption and review with a local VLM or an OpenAI-style server."),
    ] = None,
    vlm_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The server's model. Its key is read from HANDLOOM_VLM_KEY.")
    ] = None,
    split_spans: Annotated[bool | None, typer.Option("--split-spans", help="One episode for each action.")] = None,
    preview: Annotated[
        bool | None, typer.Option("--preview", help="Also write videos with the labels drawn on.")
    ] = None,
    mapping: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Where a robot's log keeps its arms and cameras.")
    ] = None,
    urdf: Annotated[Path | None, typer.Option(metavar="FILE", help="The arm's URDF or MJCF model.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="LINK", help="The model's link whose pose counts.")] = None,
    videos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where a corpus's or manifest's videos are.")
    ] = None,
    exclude: Annotated[Path | None, typer.Option(metavar="FILE", help="Inputs to leave out, one on each line.")] = None,
    source_captions: Annotated[
        bool | None, typer.Option(help="Keep a corpus's own segments and captions. Default: all recipes but hands.")
    ] = None,
    review: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The SigLIP model that judges content, or 'none'.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what the run would need.")] = False,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Try N random inputs, and project the rest.")] = None,
    with_report: Annotated[bool, typer.Option("--report/--no-report", help="Write pages to review it on.")] = True,
    limit: Limit = None,
    workers: WorkerCount = None,
    executor: Executor = None,
    shard: Shard = None,
    config: Config = None,
) -> None:
    """Make a LeRobot dataset from videos, corpora or robot logs."""
    arguments = dict(locals())
    from handloom.cli import printing
    from handloom.pipeline.curate import NothingKept

    arguments["limits"] = _limits(arguments.pop("limit")) or None
    del arguments["with_report"]
    if arguments.pop("dry_run"):
        del arguments["out"]
        with progress_bar() as progress:
            estimate = handloom.estimate(**arguments, progress=progress)
        printing.print_estimate(estimate, bool(vlm))
        return
    if out is None:
        raise typer.BadParameter("Name the dataset to write with -o.")
    try:
        with progress_bar() as progress:
            summary = handloom.curate(**arguments, progress=progress)
    except NothingKept as error:
        printing.print_empty_inputs(error.rejections, set())
        printing.print_inventory(error.inventory)
        raise
    printing.print_summary(summary)
    if with_report:
        report.report_on(summary.out, summary.work / "report")


@app.command()
def track(
    inputs: Videos,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for one STEM.npz a video.")],
    fov: Fov = None,
    calibration: Calibration = None,
    motion: MotionDir = None,
    hands: Hands = None,
    workers: WorkerCount = None,
    executor: Executor = None,
    shard: Shard = None,
    config: Config = None,
) -> None:
    """Measure hand and camera motion, and find the actions."""
    arguments = dict(locals())
    from handloom.cli import printing

    with progress_bar() as progress:
        summary = handloom.track(**arguments, progress=progress)
    printing.print_tracked(summary)
    if not summary.tracked:
        raise typer.Exit(1)


def _limits(pairs: list[str] | None) -> dict[str, str]:
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs or ())}


@app.command()
def check(
    datasets: Datasets,
    as_json: Annotated[bool, typer.Option("--json", help="Print every finding as JSON.")] = False,
    no_video: Annotated[bool, typer.Option("--no-video", "--no-videos", help="Only tables and metadata.")] = False,
    limit: Limit = None,
    workers: WorkerCount = None,
) -> None:
    """Name each defect of a LeRobot dataset. Exit 0: sound, 1: defects, 2: unreadable."""
    from handloom.cli import findings

    try:
        with progress_bar() as progress:
            checked = handloom.check(
                datasets, video=not no_video, limits=_limits(limit), workers=workers, progress=progress
            )
    except HandloomError as error:
        raise typer.BadParameter(str(error)) from error  # status 1 would mean defects
    findings.print_checked(checked, as_json)
    raise typer.Exit(checked.status)


@app.command()
def convert(
    datasets: Datasets,
    out: Annotated[Path, typer.Option("--out", "-o", help="The new dataset.")],
    format: Annotated[str | None, typer.Option(metavar="v2.1|v3.0|vitra", help="Default: the first input's.")] = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Resample to this rate.")] = None,
    size: Annotated[str | None, typer.Option(metavar="SHORT|WxH", help="Letterbox every video to this size.")] = None,
    episodes: Annotated[
        list[str] | None, typer.Option(metavar="0-4,7", help="Keep only these. Numbers count on through the inputs.")
    ] = None,
    drop_episodes: Annotated[list[str] | None, typer.Option(metavar="0-4,7", help="Leave these out.")] = None,
    drop_camera: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Leave a camera out.")] = None,
    drop_column: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Leave a column out.")] = None,
    rename_camera: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a camera.")] = None,
    rename_task: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Reword a task.")] = None,
    task: Annotated[str | None, typer.Option(metavar="TEXT", help="The task of the rows that have none.")] = None,
    tasks_from: Annotated[
        str | None, typer.Option(metavar="rows|episodes", help="Which to believe where the two disagree.")
    ] = None,
    trim_idle: Annotated[bool, typer.Option("--trim-idle", help="Cut the still ends off each episode.")] = False,
    align_rotations: Annotated[
        bool, typer.Option("--align-rotations", help="Remove quaternions' sign flips and angles' wraps.")
    ] = False,
    keep_binary: Annotated[
        bool, typer.Option("--keep-binary", help="Leave columns of bytes as they are, though LeRobot cannot load them.")
    ] = False,
    same_units: Annotated[bool, typer.Option("--same-units", help="Merge though the units seem to differ.")] = False,
    review: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Apply marks saved in the report.")] = None,
    limit: Limit = None,
    workers: WorkerCount = None,
) -> None:
    """Repair, merge, select or change the format of LeRobot datasets or a mixture, into a new one."""
    arguments = dict(locals())
    from handloom.cli import findings

    with progress_bar() as progress:
        converted = handloom.convert(limits=_limits(arguments.pop("limit")), **arguments, progress=progress)
    findings.print_converted(converted)


@app.command()
def mix(
    datasets: Annotated[
        list[str], typer.Argument(metavar="DATASET[:WEIGHT]...", help="Folders or Hub ids; or a mixture to look at.")
    ],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="MIX.toml", help="The file to write.")] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="ratio|duration|frames", help="Default: ratio if a weight is given, else duration."),
    ] = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Of the windows. Default: the commonest.")] = None,
    validation: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Of the source videos, to hold out. Default: 0.02.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Of the order of samples.")] = None,
) -> None:
    """Define a weighted mixture of datasets. Nothing is copied."""
    arguments = dict(locals())
    from handloom.cli import mixtures

    mixtures.print_mix(handloom.mix(**arguments))


@app.command()
def cache(
    data: models.Data,
    model: Annotated[
        str | None, typer.Option(metavar="vla|wam", help="Whose sizes. Default: vla for hands, else wam.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="SHORT|WxH", help="One size for all cameras instead.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="paper|tiny", help="The sizes of this preset of wam.")] = None,
    stage: models.Stage = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="The settings of `train wam`.")] = None,
    latents: Annotated[bool, typer.Option("--latents", help="Store what `train wam --latents` reads instead.")] = False,
    workers: WorkerCount = None,
) -> None:
    """Store frames at training size, so that they load many times as fast."""
    from handloom.cli import mixtures

    as_trained = bool(preset or stage or config or latents)
    if as_trained and (size or model not in (None, "wam")):
        raise typer.BadParameter("--preset, --stage, --config and --latents are wam's. Leave out --model and --size.")
    with progress_bar() as progress:
        canvas = None
        if as_trained:
            from handloom.training import encoding

            prepared = encoding.prepare(data, config, {"preset": preset, "stage": stage}, latents, progress)
            if latents:
                print(f"{prepared.windows:,} windows and their prompts are encoded.")
                return
            canvas = prepared.canvas
        cached = handloom.cache(data, model=model, size=size, canvas=canvas, workers=workers, progress=progress)
    mixtures.print_cached(cached)


@app.command()
def push(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="The dataset's folder.")],
    repo: Annotated[str, typer.Argument(metavar="REPO", help="USER/NAME on the Hugging Face Hub.")],
    public: Annotated[bool, typer.Option("--public", help="Let anyone see it.")] = False,
    license: Annotated[str | None, typer.Option(metavar="ID", help="For a new card, such as cc-by-4.0.")] = None,
    allow_defects: Annotated[bool, typer.Option("--allow-defects", help="Upload whatever the check finds.")] = False,
    limit: Limit = None,
) -> None:
    """Check a dataset and upload it to the Hub, privately."""
    arguments = dict(locals())
    from handloom.cli import findings
    from handloom.pipeline.push import HasDefects

    try:
        with progress_bar() as progress:
            pushed = handloom.push(limits=_limits(arguments.pop("limit")), **arguments, progress=progress)
    except HasDefects as error:
        findings.print_report(error.report)
        raise
    findings.print_pushed(pushed, public)


@app.command()
def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")] = Path("handloom-demo"),
    objects: Objects = None,
) -> None:
    """Render a first-person scene and curate it."""
    from handloom.cli import printing
    from handloom.demo.run import run_demo

    with progress_bar() as progress:
        result = run_demo(out, progress, objects=objects)
    printing.print_summary(result.summary)
    print(
        f"\nThe palms are {1e3 * result.palm_error_m:.0f} mm from the scene's truth on average. Watch {result.preview}"
    )
    report.report_on(result.summary.out, out / "report")


app.add_typer(report.app)
app.add_typer(models.app)
app.add_typer(simulation.app)


def main() -> None:
    # Workers are the unit of parallelism. Idle BLAS threads, and sweeps for garbage among imports, only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot spell must not end the run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        context, message = getattr(error, "ctx", None), error.format_message()
        if context and not message.startswith("Usage:"):  # a group without arguments answers with its help
            message = printable(f"handloom: {message.removeprefix('Invalid value: ').rstrip('.')}")
            message += f"{'.' * (message[-1] not in '?)')} See `{context.command_path} --help`."
        print(message, file=sys.stderr)
        sys.exit(error.exit_code)
    except HandloomError as error:
        sys.exit(f"handloom: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"handloom: {place}{error.strerror or error}. Mend that and run the same command: it resumes.")
