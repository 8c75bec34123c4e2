import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from handloom.cli.main import app
from handloom.lerobot.findings import RULES
from handloom.loading.handmap import HandMap
from handloom.loading.mixfile import MixFile
from handloom.pipeline.settings import Settings
from handloom.quality.limits import Limits
from handloom.sources.mapping import ArmMapping
from handloom.training import stages, vla

ROOT = Path(__file__).parents[1]


def test_the_settings_table_lists_every_setting_and_its_example_is_valid():
    page = (ROOT / "docs/footage.md").read_text()
    first_cells = re.findall(r"^\| (`.*?) \|", page.split("## Settings")[1].split("## Models")[0], re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(first_cells))) == Settings.model_fields.keys() - {"inputs"}
    assert Settings(**tomllib.loads(re.search(r"```toml(.*?)```", page, re.DOTALL)[1])).fps == 15


def test_every_rule_and_limit_is_listed_and_the_example_mapping_is_valid():
    pages = {name: (ROOT / f"docs/{name}.md").read_text() for name in ("datasets", "limits", "robots")}
    assert not RULES.keys() - set(re.findall(r"`(\w+)`", pages["datasets"] + pages["limits"]))
    rows = [line.split("|")[2:4] for line in pages["limits"].splitlines() if re.match(r"\|[^|]*\| `", line)]
    listed = {n.strip(" `"): float(d) for row in rows for n, d in zip(*(cell.split(",") for cell in row), strict=True)}
    assert listed == pytest.approx(vars(Limits()), rel=1e-3)
    assert ArmMapping(**tomllib.loads(re.search(r"```toml(.*?)```", pages["robots"], re.DOTALL)[1])).selects


def test_the_training_pages_list_every_setting_and_their_examples_are_valid():
    loading, training = ((ROOT / f"docs/{name}.md").read_text() for name in ("loading", "training"))
    assert not vla.Settings.model_fields.keys() - set(re.findall(r"`(\w+)`", training))
    assert not stages.Settings.model_fields.keys() - set(
        re.findall(r"`(\w+)`", training + (ROOT / "docs/world.md").read_text())
    )
    for page, table in ((loading, MixFile), (training, HandMap)):
        assert table(**tomllib.loads(re.search(r"```toml(.*?)```", page, re.DOTALL)[1]))


def shown_commands(page):
    lines = "\n".join(re.findall(r"```sh(.*?)```", page.read_text(), re.DOTALL))
    found = re.findall(r"^((?:torchrun .*-m |\w+=\w+ |\.venv/bin/)?handloom .*?)(?: +#.*)?$", lines, re.MULTILINE)
    return [line.removeprefix(".venv/bin/") for line in found]


def test_every_command_that_is_shown_parses():
    lines = [line for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) for line in shown_commands(page)]
    assert len(lines) > 30
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line.partition("handloom ")[2])
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context(command.name, words).params, line


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], f"{page}: {anchor}"
