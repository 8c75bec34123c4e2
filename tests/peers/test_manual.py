"""The commands that the docs show, typed in order into one folder, on small stand-ins for the user's files."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from typer.testing import CliRunner

import handloom
from handloom.cli.main import app
from handloom.lerobot.read import Reader
from handloom.pipeline.conversion.marks import episode_keys
from handloom.pipeline.records import Records
from tests import logs, teledata
from tests.datasets import make_dataset
from tests.footage import SCENE, encode, pictures, walk
from tests.test_docs import ROOT, shown_commands

pytestmark = pytest.mark.peers
PAGES = ("../README", "footage", "captions", "report", "datasets", "robots", "corpora", "loading", "training", "world")
SHORTER = {"train": "--preset tiny --steps 2", "sim": "--episodes 4", "eval sim": "--trials 1"}
# These need a hub, a cluster or a large model, and have tests of their own.
ELSEWHERE = ("handloom push", "handloom serve", "--executor ray", "SmolVLM2", "torchrun")


def prepare(folder):
    replace(SCENE, end_s=3).film(video := folder / "kitchen.mp4")
    for name in ("more_videos", "kitchen", "photos"):
        (folder / name).mkdir(parents=True)
        shutil.copy(video, folder / name)
    for name in ("photo.jpg", "photos/a.jpg"):
        cv2.imwrite(str(folder / name), pictures(video, [20])[0][..., ::-1])
    encode(folder / "clips/walk.mp4", walk(0, 120))
    make_dataset(folder / "data/mine")
    logs.aloha(folder / "logs/episode_0.hdf5", pictures=walk(0, 100))
    for name in ("data/ego", "data/umi"):
        shutil.copytree(folder / "data/mine", folder / name)
    for number in range(2):
        teledata.record(folder / "VITRA-TeleData", number)
    (folder / "trials.csv").write_text(re.search(r"```csv\n(.*?)```", (ROOT / "docs/world.md").read_text(), re.S)[1])


def save_review(folder):
    """The documented file, with this dataset's key and span."""
    review = json.loads(re.search(r"```json(.*?)```", (ROOT / "docs/report.md").read_text(), re.S)[1])
    reader = Reader(folder / "data/kitchen")
    review["marks"][0]["key"] = episode_keys(reader, Records.of(reader))[0]
    span = Records.of(reader).spans[0]
    review["marks"][0]["span"] |= {"hand": span["hand"], "start": span["start_frame"], "stop": span["end_frame"]}
    (folder / "review.json").write_text(json.dumps(review))


def test_every_command_and_snippet_runs(tmp_path, monkeypatch, vlm):
    monkeypatch.chdir(tmp_path)
    prepare(tmp_path)
    ran = set()
    for page in PAGES:
        for line in shown_commands(path := ROOT / f"docs/{page}.md"):
            if any(each in line for each in ELSEWHERE):
                continue
            if "review.json" in line:
                save_review(tmp_path)
            if "mix.toml" in line and not line.startswith("handloom mix") and not Path("mix.toml").exists():
                handloom.mix(["data/mine"], "data/mix.toml")
                line = line.replace("mix.toml", "data/mix.toml")
            line = line.replace("http://localhost:8000/v1", vlm.url).replace(" --vlm-model NAME", "")
            line += " --review none" * line.startswith(
                ("handloom curate clips/", "handloom curate logs/")
            )  # made-up pictures
            line += "".join(f" {flags}" for start, flags in SHORTER.items() if line.startswith(f"handloom {start} "))
            result = CliRunner().invoke(app, shlex.split(line)[1:])
            assert result.exit_code == 0, (line, result.output, result.exception)
            ran.add(line.split()[1])
        for code in re.findall(r"```python(.*?)```", path.read_text(), re.S) if page in ("footage", "loading") else ():
            exec(code, {"handloom": handloom, "torch": __import__("torch"), "samples_seen": 0})
    assert ran >= {"curate", "report", "check", "convert", "mix", "cache", "train", "predict", "sim", "eval"}
