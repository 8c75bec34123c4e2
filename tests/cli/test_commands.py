import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.footage import labelled_clip, records

HANDLOOM = Path(sys.executable).with_name("handloom")


def run(*arguments, cwd=None):
    return subprocess.run([HANDLOOM, *arguments], capture_output=True, text=True, cwd=cwd)


def test_help_loads_nothing_heavy():
    code = "import sys, handloom.cli.main; print({'numpy', 'av', 'cv2', 'torch', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert "--split-spans" in run("curate", "--help").stdout


def test_the_summary_says_what_was_kept_what_not_and_what_next(tmp_path):
    labelled_clip(tmp_path / "a.mp4")
    (tmp_path / "[red]b\n.mp4").touch()
    result = run("curate", ".", "gone.mp4", "-o", "my data", "--motion", ".", "--objects", "none", cwd=tmp_path)
    assert result.returncode == 0
    assert result.stdout.startswith("[red]b?.mp4: is empty (0 bytes). Copy or download it again.\ngone.mp4: does not")
    assert "4.0 s of 4.0 s, from 1 of 3 inputs" in result.stdout
    assert "--dataset.root='my data'" in result.stdout
    assert Path(result.stdout.splitlines()[-1].removeprefix("The report is at ")).is_file()
    assert all(re.fullmatch(r"(Tracking|Writing|Checking): \d+%", line) for line in result.stderr.splitlines())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["curate", "gone.mp4"], "gone.mp4: does not exist"),
        (["track", "gone.mp4"], "gone.mp4: does not exist"),
        (["curate", "a.mp4", "--fov", "5"], "fov is 5.0, but it should be greater"),
        (["track", "a.mp4", "--config", "no.toml"], "no.toml: cannot be read"),
    ],
)
def test_a_failure_is_a_message_and_not_a_traceback(tmp_path, arguments, message):
    result = run(*arguments, "-o", "out", cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


def test_the_demo(tmp_path):
    result = run("demo", cwd=tmp_path)
    assert result.stdout.endswith("The report is at handloom-demo/report/index.html\n")
    assert "1 episode with 6 actions" in result.stdout
    assert int(re.search(r"(\d+) mm from the scene's truth", result.stdout)[1]) < 45
    reach, carry, retreat = (span["caption"] for span in records(tmp_path / "handloom-demo/dataset", "spans")[:3])
    assert reach.startswith("Reach for the orange")
    assert carry.startswith("Move the orange left")
    assert retreat.endswith("away from the orange.")
    assert (tmp_path / "handloom-demo/preview.mp4").stat().st_size > 100_000


@pytest.mark.parametrize("module", ["pipeline.check", "pipeline.convert", "pipeline.mix", "evaluation.sheets"])
def test_the_quick_commands_load_neither_scipy_nor_torch(module):
    code = f"import sys, handloom.{module}; print({{'scipy.spatial', 'torch'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
