"""Commands on a real dataset and on ten copies of it, each beside the least that its job could cost."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import av

from bench.commands import HANDLOOM, scratch, timed

# Each is a whole program, as the commands are, and gets the dataset's folder.
FILES = "import sys, pathlib; root = pathlib.Path(sys.argv[1])\n"
TABLES = FILES + "import pyarrow.parquet as pq\nfor each in root.glob('data/*/*'): pq.ParquetFile(each).read()\n"
FLOORS = {
    "Python": "",
    "reading": TABLES,
    "copying": TABLES
    + "import shutil, tempfile\nwith tempfile.TemporaryDirectory() as to: shutil.copytree(root, to + '/a')",
    "decoding": TABLES + "import av\nfor each in root.rglob('*.mp4'): sum(1 for _ in av.open(each).decode(video=0))",
    "drawing": "from handloom.evaluation.sim.world import shared_world\nfor _ in range(380): shared_world().pictures()",
    "PyTorch": "import torch",
}


def jobs(root: Path, out: Path) -> dict[str, tuple[str, tuple[object, ...]]]:
    return {
        "check": ("decoding", ("check", root)),
        "check --no-video": ("reading", ("check", root, "--no-video")),
        "convert": ("copying", ("convert", root, "-o", out / "converted")),
        "report --decode": ("decoding", ("report", root, "--decode", "-o", out / "report")),
        "report --no-decode": ("reading", ("report", root, "--no-decode", "-o", out / "report")),
        "mix": ("reading", ("mix", root, "-o", out / "mix.toml")),
        "cache": ("decoding", ("cache", root, "--preset", "tiny")),
        "train wam, one step": ("PyTorch", ("train", "wam", root, "-o", out / "run", "--preset", "tiny", "--steps", 1)),
    }


def row(name: str, floor: str, root: Path, *command: object) -> None:
    least, ours = (
        timed(sys.executable, "-c", FLOORS[floor], root),
        timed(*command, ok=(0, 1) if "check" in name else (0,)),
    )
    print(
        f"  {name:24}{ours.cpu_s:7.2f} cpu-s against {least.cpu_s:6.2f} for {floor:9}({ours.cpu_s / least.cpu_s:.1f})"
    )


def run(data: Path) -> None:
    real = data / "lerobot/franka_sim_v21"
    with scratch() as folder, patch.dict(os.environ, HANDLOOM_CACHE=str(folder / "cache")):
        for copies in (1, 10):
            (out := folder / str(copies)).mkdir()
            timed(HANDLOOM, "convert", *[real] * copies, "-o", root := out / "data")
            print(f"{copies} x {real.name}")
            for name, (floor, arguments) in jobs(root, out).items():
                row(name, floor, root, HANDLOOM, *arguments)
            row(
                "Dataset, one item",
                "PyTorch",
                root,
                sys.executable,
                "-c",
                f"import handloom; handloom.Dataset({str(root)!r})[0]",
            )
        print("Others")
        row("--help", "Python", root, HANDLOOM, "--help")
        (folder / "trials.csv").write_text("task,done,subtasks\n" + "cups,2,7\n" * 1000)
        row("eval trials, 1,000", "Python", root, HANDLOOM, "eval", "trials", folder / "trials.csv")
        row("sim, 10 episodes", "drawing", root, HANDLOOM, "sim", "-o", folder / "sim", "--episodes", 10)
        timed(HANDLOOM, "train", "wam", folder / "sim", "-o", folder / "run", "--preset", "tiny", "--steps", 1)
        row(
            "eval sim, 4 trials",
            "PyTorch",
            root,
            HANDLOOM,
            "eval",
            "sim",
            folder / "run",
            "--trials",
            1,
            "-o",
            folder / "t",
        )
        hands(folder)


def hands(folder: Path) -> None:
    reaches, scenes, run = folder / "reaches", folder / "scenes", folder / "vla"
    timed(HANDLOOM, "eval", "scenes", "-o", reaches, "--reaches", "--count", 10)
    timed(HANDLOOM, "eval", "scenes", "-o", scenes, "--count", 2)
    next(av.open(next(reaches.rglob("*.mp4"))).decode(video=0)).to_image().save(photo := folder / "photo.png")
    for name, arguments in {
        "train vla, one step": ("train", "vla", reaches, "-o", run, "--preset", "tiny", "--steps", 1),
        "predict": ("predict", run, photo, "--task", "Reach.", "-o", folder / "prediction"),
        "eval offline": ("eval", "offline", run, reaches),
        "eval grasp, 2 scenes": ("eval", "grasp", run, scenes),
    }.items():
        row(name, "PyTorch", folder, HANDLOOM, *arguments)
