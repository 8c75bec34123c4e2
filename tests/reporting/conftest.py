import shutil

import pytest

import handloom
from tests.footage import labelled_clip

HOSTILE = "<img src=x onerror=alert(1)>'\"&#{{7}}"


@pytest.fixture(scope="session")
def hands(once):
    """Two inputs of numbered frames, one of which loses its hands for a while, and one that is no video."""

    def lose(track):
        track["valid"][100:140] = False

    def build(out):
        (folder := out.with_name("reviewed-inputs")).mkdir()
        labelled_clip(folder / "a.mp4", end_s=9)
        labelled_clip(folder / f"{HOSTILE}.mp4", end_s=9, first_number=1000, edit=lose)
        (folder / "<script>alert(2)<.mp4").touch()
        handloom.curate(folder, out, motion=folder, objects="none", workers=0)

    return once("reviewed", build)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """Any dialog, error or request to the network fails the test."""
    problems, page = [], browser.new_page(viewport={"width": 1280, "height": 800})
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: problems.append(error))
    local = ("file:", "data:", "blob:", "http://127.0.0.1")
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    page.set_default_timeout(20_000)
    yield page
    page.close()
    assert not problems
