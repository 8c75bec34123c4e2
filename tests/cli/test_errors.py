"""Every command, with a wrong flag, value, path or key."""

import shlex
import sys

import pytest
import typer

from handloom.cli.main import app, main
from tests.datasets import make_dataset


def commands(group, names=()):
    for name, command in group.commands.items():
        yield from commands(command, (*names, name)) if hasattr(command, "commands") else [((*names, name), command)]


COMMANDS = {" ".join(names): command for names, command in commands(typer.main.get_command(app))}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    make_dataset((folder := tmp_path_factory.mktemp("errors")) / "data", lengths=(20, 20))
    (folder / "empty").mkdir()
    (folder / "file").write_text("not what is wanted")
    (folder / "key.toml").write_text("sead = 1")
    return folder


@pytest.fixture
def refusal(folder, monkeypatch, capsys):
    def run(line):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["handloom", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code
        out, err = capsys.readouterr()
        lines = [ended.value.code] if isinstance(ended.value.code, str) else (err + out).splitlines()
        (said,) = (each for line in lines for each in line.splitlines() if not each.endswith("%"))
        return said

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_a_wrong_flag_or_number_gets_one_line(refusal, name):
    assert f"{name} --help" in refusal(f"{name} --nonsense")
    for option in COMMANDS[name].params:
        if option.metavar == "N":
            assert option.opts[0] in refusal(f"{name} {option.opts[0]} many")


PATHS = [
    "check {}",
    "convert {} -o new",
    "convert data --review {} -o new",
    "report {}",
    "report data --reference {}",
    "push {} me/mine",
    "mix {} -o new.toml",
    "cache {}",
    "cache data --config {}",
    "curate data -o new --config {}",
    "curate data -o new --mapping {}",
    "track data -o new --config {}",
    "train wam {} -o run",
    "train wam data -o run --init {}",
    "train vla data -o run --config {}",
    "predict {} file --task Go",
    "serve {}",
    "eval sim {}",
    "eval offline {} data",
    "eval grasp {} empty",
    "eval trials {}",
    "eval ranking --score {} file",
]


@pytest.mark.parametrize("line", PATHS)
@pytest.mark.parametrize("path", ["nowhere", "empty", "file"])
def test_a_wrong_path_gets_one_line_with_a_remedy(refusal, line, path):
    said = refusal(line.format(path))
    assert path in said
    assert ". " in said


@pytest.mark.parametrize(
    "line",
    ["curate data", "convert data", "report data", "train wam data", "sim --episodes 1", "demo", "eval scenes"],
)
@pytest.mark.parametrize("out", ["file", "file/below"])
def test_an_output_that_cannot_be_written_gets_one_line(refusal, folder, line, out):
    assert "file" in refusal(f"{line} -o {out}")
    assert (folder / "file").read_text() == "not what is wanted"


@pytest.mark.parametrize(
    "line", ["curate data -o new", "track data -o new", "train vla data -o run", "train wam data -o run", "cache data"]
)
def test_a_wrong_key_gets_one_line(refusal, line):
    assert "key.toml: sead is not a setting" in refusal(f"{line} --config key.toml")


def test_a_misspelt_flag_or_command_gets_the_right_one(refusal):
    assert "--workers" in refusal("check data --worker 2")
    assert "'report'" in refusal("reprot data")
