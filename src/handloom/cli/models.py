"""The commands that train, run and measure a policy."""

import json
import os
import shlex
import statistics
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import handloom
from handloom.cli.progress import progress_bar
from handloom.cli.words import count, printable

app = typer.Typer()
evaluations = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Measure a run.")
app.add_typer(evaluations, name="eval")

Data = Annotated[str, typer.Argument(metavar="DATA", help="A dataset, or a mixture's file.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one of its checkpoints.")]
Source = Annotated[str | None, typer.Option(metavar="NAME", help="The dataset of a mixture whose statistics count.")]
Guidance = Annotated[float | None, typer.Option(metavar="SCALE", min=0, help="1 is none. Default: the run's.")]
Stage = Annotated[
    str | None, typer.Option(metavar="general|human|robot|task", help="Of wam. Default: task, or general for video.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print all figures as JSON.")]
Everything = Annotated[bool, typer.Option("--all", help="Use all episodes, of data that the run has not seen.")]


@app.command()
def train(
    kind: Annotated[str, typer.Argument(metavar="vla|wam", help="The hand VLA, or the world-action model.")],
    data: Data,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="RUN", help="The run to write or resume.")],
    preset: Annotated[
        str | None, typer.Option(metavar="paper|small|tiny", help="Default: the largest that suits this machine.")
    ] = None,
    stage: Stage = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="In all. A larger number extends a run.")] = None,
    batch_size: Annotated[int | None, typer.Option(metavar="N", help="Over all devices.")] = None,
    init: Annotated[Path | None, typer.Option(metavar="RUN", help="Fine-tune from this run.")] = None,
    hand: Annotated[str | None, typer.Option(metavar="xhand|FILE.toml", help="A robot's hand. Default: xhand.")] = None,
    latents: Annotated[
        bool | None, typer.Option("--latents", help="wam: encode the data once, and train on that.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes that load, for each device.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="All other settings.")] = None,
) -> None:
    """Train a policy. Under `torchrun -m handloom`, on many devices."""
    arguments = dict(locals())
    with progress_bar() as progress:
        trained = handloom.train(**arguments, progress=progress, say=lambda line: print(line, file=sys.stderr))
    if int(os.environ.get("RANK", 0)):
        return
    print(printable(f"{trained.checkpoint}: {count(trained.step, 'step')}"))
    if losses := trained.losses:
        ends = max(1, min(len(losses) // 4, 100))
        rate = trained.batch_size / statistics.median(trained.step_times_s)
        fall = f"{statistics.fmean(losses[:ends]):.4f} to {statistics.fmean(losses[-ends:]):.4f}"
        print(f"  Loss  from {fall} in steps {trained.first_step + 1:,} to {trained.step:,}, at {rate:,.1f} samples/s")
    print(printable(f"  Logs  tensorboard --logdir {shlex.quote(str(out))}"))
    run, robots = shlex.quote(str(out)), {each.get("robot") for each in trained.sources}
    of_wam = f"eval sim {run}" if "aloha_sim" in robots else f"predict {run} PICTURE --task TEXT"
    print(printable(f"Next: handloom {of_wam if kind == 'wam' else f'eval offline {run} {shlex.quote(data)}'}"))


@app.command()
def predict(
    run: Run,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="For a VLA, with the hand in view.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write.")] = Path("prediction"),
    left: Annotated[str | None, typer.Option(metavar="TEXT", help="What the left hand is to do.")] = None,
    right: Annotated[str | None, typer.Option(metavar="TEXT", help="What the right hand is to do.")] = None,
    task: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For a VLA's hand in view; of two, the right.")
    ] = None,
    views: Annotated[
        list[Path] | None, typer.Option("--view", metavar="IMAGE", help="wam: each further camera.")
    ] = None,
    chunks: Annotated[int | None, typer.Option(metavar="N", min=1, max=256, help="wam: how far to imagine.")] = None,
    fov: Annotated[float | None, typer.Option(metavar="DEG", help="Horizontal. Default: its tags, or a guess.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="FILE.json", help="A robot's poses and joints.")] = None,
    samples: Annotated[int | None, typer.Option(metavar="N", min=1, max=256, help="vla: chunks to draw.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0)] = 0,
    guidance: Guidance = None,
    source: Source = None,
) -> None:
    """Predict the hands' next motion from a picture, and draw it; or imagine the video that follows it."""
    predicted = handloom.predict(**locals())
    from handloom.evaluation.imagine import Imagined

    if isinstance(predicted, Imagined):
        print(printable(f"{predicted.video}: {count(predicted.frames, 'frame')}"))
        print(printable(f"  Actions  {predicted.actions or 'none without --state'}"))
        return
    wrists_m = predicted.prediction.camera_from_wrist[0, :, :, :3, 3]
    for side, name in enumerate(("Left", "Right")):
        if predicted.prediction.acting[side]:
            x, y, z = 100 * (wrists_m[-1, side] - wrists_m[0, side])
            print(f"{name} wrist: {x:+.1f} cm right, {y:+.1f} down, {z:+.1f} ahead, in {len(wrists_m) - 1} steps")
    print(f"  Lens     {predicted.fov_deg:.0f} degrees ({predicted.focal_source})")
    print(printable(f"  Actions  {predicted.actions}"), printable(f"  Video    {predicted.video}"), sep="\n")


@app.command()
def serve(
    run: Run,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any other needs HANDLOOM_SERVE_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535)] = 8000,
    source: Source = None,
) -> None:
    """Serve a run to clients that speak openpi's protocol."""
    from handloom.serving import server

    server.require_key(host, key := os.environ.get(server.KEY_VARIABLE, "").strip())
    from handloom.serving.load import load_served

    policy = load_served(run, source)
    server.serve_forever(policy, host, port, key, lambda chosen: print(f"Serving on ws://{host}:{chosen}", flush=True))


@evaluations.command()
def offline(
    run: Run,
    data: Data,
    windows: Annotated[int, typer.Option(metavar="N", min=1, help="At most.")] = 500,
    everything: Everything = False,
    guidance: Guidance = None,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """Open-loop error on held-out video, beside "never moves" and "constant velocity"."""
    from handloom.evaluation.offline import offline

    with progress_bar() as progress:
        policy = handloom.HandPolicy(run, source=source)
        result = offline(policy, data, windows=windows, everything=everything, guidance=guidance, progress=progress)
    if as_json:
        print(json.dumps(asdict(result), indent=1))
        return
    print(f"{count(result.windows, 'window'):20}{'wrist mm':>10}{'wrist deg':>11}{'fingertips mm':>15}")
    for name, errors in result.errors.items():
        print("{:20}{wrist_mm:10.1f}{wrist_deg:11.1f}{fingertips_mm:15.1f}".format(name, **errors))


@evaluations.command()
def grasp(
    run: Run,
    scenes: Annotated[Path, typer.Argument(metavar="SCENES", help="A folder of RGB-D scenes.")],
    guidance: Guidance = None,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """How near one chunk brings the fingertips to the named object, from 20 cm."""
    from handloom.evaluation.grasp import grasp

    with progress_bar() as progress:
        result = grasp(handloom.HandPolicy(run, source=source), scenes, guidance=guidance, progress=progress)
    summary = result.summary()
    if as_json:
        print(json.dumps(summary | asdict(result), indent=1))
        return
    cm = {name.removesuffix("_m"): f"{100 * value:.1f} cm" for name, value in summary.items()}
    print(f"{count(len(result.trials), 'object')}: from {cm['start']} to a mean of {cm['mean']}, median {cm['median']}")
    if "followed" in summary:
        print(
            f"Naming another object instead: {cm['other']} from that one, against {cm['unasked']} when it is not named."
        )
        print(f"The hand then ends nearer to it than to the first in {summary['followed']:.0%} of the samples.")


@evaluations.command()
def scenes(
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write.")],
    number: Annotated[int, typer.Option("--count", metavar="N", min=1)] = 50,
    reaches: Annotated[bool, typer.Option("--reaches", help="A dataset of reaches on other tables instead.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0)] = 0,
) -> None:
    """Render scenes for `eval grasp`, or a dataset to train on."""
    from handloom.evaluation.scenes import render_scenes

    with progress_bar() as progress:
        folder = render_scenes(out, count=number, reaches=reaches, seed=seed, progress=progress)
    print(printable(f"{folder}: {count(number, 'episode' if reaches else 'scene')}"))


@evaluations.command()
def ranking(
    inputs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Or, with --score, the saved answers.")],
    data: Annotated[str | None, typer.Option("--data", metavar="DATA", help="Whose held-out frames to show.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="DIR", help="The study to write.")] = None,
    number: Annotated[int, typer.Option("--count", metavar="N", min=1, max=1000, help="Cases.")] = 30,
    everything: Everything = False,
    score: Annotated[Path | None, typer.Option(metavar="DIR", help="Score answers to this study.")] = None,
) -> None:
    """Write a blind page on which people rank several runs' predictions, or score their answers."""
    if bool(score) == bool(data or out) or bool(data) != bool(out):
        raise typer.BadParameter("Give --data and -o to write a study, or --score to score one.")
    from handloom.evaluation.ranking import score_study, write_study

    if data and out:
        with progress_bar() as progress:
            page = write_study(inputs, data, out, count=number, everything=everything, progress=progress)
        print(printable(f"{page}: hand out its folder, and keep key.json to yourself."))
        print(printable(f"Next: handloom eval ranking --score {shlex.quote(str(out))} answers*.json"))
    elif score:
        ranked = score_study(score, inputs)
        print(f"Mean points over {count(ranked.answers, 'answer')}")
        for name, points in ranked.scores.items():
            print(printable(f"{points:6.2f}  {name}"))
