"""The report of 100,000 episodes: the time to build it, and to open its pages in Chromium."""

import shutil
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from bench.commands import HANDLOOM, scratch, timed
from bench.episodes import tables

SHOWN = {"index.html": ".spreads figure", "episodes.html#99999": "#spans input"}


def run(data: Path) -> None:
    for version in ("v3.0", "v2.1"):
        with scratch() as folder, sync_playwright() as playwright:
            cost = timed(HANDLOOM, "report", tables(folder / "data", 100_000, version), "-o", folder / "report")
            line = f"{version}: built in {cost.wall_s:.1f} s ({cost.cpu_s:.1f} cpu-s, {cost.peak_gb:.2f} GB)"
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            for name, selector in SHOWN.items():
                start_s = time.perf_counter()
                page.goto(f"{(folder / 'report').as_uri()}/{name}")
                page.wait_for_selector(selector)
                line += f"; {name} opens in {time.perf_counter() - start_s:.2f} s"
            print(line, flush=True)
