"""A wheel and a git URL, each installed far from the checkout, run the main job without a network."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers
ROOT, UV = Path(__file__).parents[2], Path(sys.executable).with_name("uv")
OFFLINE = """
import socket, sys

tries = []

def refuse(event, details):
    if event == "socket.getaddrinfo":
        tries.append(details)  # Hugging Face's client asks once for a list of its own, and does without
        raise socket.gaierror("offline") if len(tries) == 1 else SystemExit(f"It needs the network: {tries}")

sys.addaudithook(refuse)
"""


def call(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Of the tracked files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("packages")
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "repo" / name)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test"]):
        call("git", *command, cwd=folder / "repo")
    call(UV, "build", "--out-dir", folder / "dist", folder / "repo")  # through the source archive
    return {"wheel": next(folder.glob("dist/*.whl")), "git": f"git+{(folder / 'repo').as_uri()}"}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """And the models, fetched."""
    from dataclasses import replace

    import handloom
    from tests.footage import SCENE

    replace(SCENE, end_s=3).film(path := tmp_path_factory.mktemp("clip") / "clip.mp4")
    handloom.curate(path, path.with_name("warm"))
    return path


@pytest.mark.parametrize("kind", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_it_installs_and_curates_offline(packages, clip, tmp_path, version, kind):
    python = call(sys.executable, Path(__file__).with_name("find_python.py"), version)
    call(UV, "venv", "--python", python, env := tmp_path / "env")
    call(UV, "pip", "install", "--python", env, packages[kind], env=os.environ | {"UV_COMPILE_BYTECODE": "0"})
    # The environment's own, so that workers are offline too.
    (site := env / f"lib/python{version}/site-packages").joinpath("offline.py").write_text(OFFLINE)
    (site / "offline.pth").write_text("import offline")
    options = {"cwd": tmp_path, "env": {name: each for name, each in os.environ.items() if name != "PYTHONPATH"}}
    said = call(env / "bin/handloom", "curate", clip, "-o", "data", *["--objects", "none"] * (kind == "git"), **options)
    assert "Kept      1 episode" in said
    assert (tmp_path / "data.work/report/assets/page.js").exists()
    assert json.loads(call(env / "bin/handloom", "check", "data", "--json", **options))["status"] == 0
    shutil.rmtree(env)
