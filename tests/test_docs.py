import re
import tomllib
from pathlib import Path

from handloom.pipeline.settings import Settings

ROOT = Path(__file__).parents[1]


def test_the_settings_table_lists_every_setting_and_its_example_is_valid():
    page = (ROOT / "docs/footage.md").read_text()
    first_cells = re.findall(r"^\| (`.*?) \|", page.split("## Settings")[1].split("## Models")[0], re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(first_cells))) == Settings.model_fields.keys() - {"inputs"}
    assert Settings(**tomllib.loads(re.search(r"```toml(.*?)```", page, re.DOTALL)[1])).fps == 15


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), f"{page.name}: {anchor}"
