"""`push`, and reading by a Hub id, through the real `huggingface_hub` against a stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.datasets import edit_info, episodes_of, make_dataset
from tests.footage import contents
from tests.hub import TOKEN, Hub


@pytest.fixture
def hub():
    with Hub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def run(hub, tmp_path):
    def command(*arguments, token=TOKEN):
        env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": token}
        env |= {
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        program = Path(sys.executable).with_name("handloom")
        result = subprocess.run([program, *arguments], capture_output=True, text=True, env=env, cwd=tmp_path)
        assert "Traceback" not in result.stderr, result.stderr
        assert token not in result.stdout + result.stderr
        return result

    return command


def test_push_is_private_tagged_and_comes_back_whole(hub, run, tmp_path):
    root = make_dataset(tmp_path / "a")
    dataset = {path.as_posix(): content for path, content in contents(root).items()}
    for name in (".env", "notes.txt", "meta/.key"):
        (root / name).write_text("private")
    before = contents(root)
    assert "private, tagged v2.1" in run("push", root, "me/cups").stdout
    files = dict(hub.files("me/cups", "v2.1"))
    assert yaml.safe_load(files.pop("README.md").split(b"---")[1])["tags"] == ["LeRobot"]
    assert (hub.repos["me/cups"]["private"], files, contents(root)) == (True, dataset, before)

    assert run("check", "me/cups").returncode == 0
    assert run("convert", "hf://datasets/me/cups@v2.1", "-o", "b", "--episodes", "0-1").returncode == 0
    assert episodes_of(tmp_path / "b") == episodes_of(root)[:2]
    assert run("push", "b", "me/cups").returncode == 0
    assert sum(name.endswith(".parquet") for name in hub.files("me/cups", "v2.1")) == 2
    assert "me/cups#1" in str(
        run("curate", "me/cups", "--recipe", "robot", "-o", "c", "--limit", "position_step_m=1e-4").stdout
    )


def test_what_push_refuses(hub, run, tmp_path):
    root = make_dataset(tmp_path / "a", lengths=(30,), cameras=())
    hub.create("me/open", private=False)
    assert "exists and is public" in run("push", root, "me/open").stderr
    assert "hf auth login" in run("push", root, "me/new", token="hf_wrongwrong").stderr
    edit_info(root, total_frames=1)
    refused = run("push", root, "me/new")
    assert ("total_frames is 1" in refused.stdout, refused.returncode) == (True, 1)
    (root / "meta/key").symlink_to(tmp_path / "hf-key")
    (tmp_path / "hf-key").write_text("private")
    assert "link out of the dataset" in run("push", root, "me/new", "--allow-defects").stderr
    assert (list(hub.repos), hub.files("me/open")) == (["me/open"], {})
    assert run("check", "me/absent").returncode == 2
