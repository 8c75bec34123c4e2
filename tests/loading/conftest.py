import pytest

import handloom
from tests.footage import labelled_clip


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HANDLOOM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def hands(once):
    """The demo's true motion, twice, on frames that show their numbers."""

    def build(out):
        folder = out.with_name("hand-clips")
        clips = [labelled_clip(folder / f"{n}.mp4", end_s=9 - n, first_number=1000 * n) for n in range(2)]
        handloom.curate(clips, out, objects="none", motion=folder, workers=0)

    return once("hands", build)
