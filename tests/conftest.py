import os
from pathlib import Path

import cloudpickle
import pytest
from filelock import FileLock

import handloom
from handloom.pipeline import executor
from tests.footage import SCENE
from tests.servers import MockVlm

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and PyTorch's threads spin while they wait for a core


@pytest.fixture(autouse=True)
def jobs_could_travel(monkeypatch):
    """Most tests run without workers, which is quick, and would not notice a job that cannot be sent to one."""

    def run(self, function, *arguments):
        cloudpickle.dumps(arguments)
        return cloudpickle.loads(cloudpickle.dumps(function(*arguments)))

    monkeypatch.setattr(executor._Here, "run", run)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("HANDLOOM_TEST_DATA"):
        pytest.skip("needs real recordings: set HANDLOOM_TEST_DATA to their folder")
    return Path(os.environ["HANDLOOM_TEST_DATA"])


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Makes a file or folder once for all test processes. Tests must not change it."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent

    def make(name, build):
        with FileLock(folder / f"{name}.lock"):
            if not (folder / name).exists():
                build(folder / name)
        return folder / name

    return make


@pytest.fixture(scope="session")
def scene_video(once):
    return once("scene.mp4", SCENE.film)


@pytest.fixture(scope="session")
def scene_track(once, scene_video):
    return once("tracks", lambda out: handloom.track(scene_video, out)) / "scene.npz"


@pytest.fixture(scope="session")
def scene_dataset(once, scene_video):
    return once("dataset", lambda out: handloom.curate(scene_video, out, objects="none", preview=True))


@pytest.fixture
def vlm():
    with MockVlm() as server:
        yield server


@pytest.fixture(scope="session")
def reaches(once):
    from handloom.evaluation.scenes import render_scenes

    return once("reaches", lambda out: render_scenes(out, count=6, reaches=True))


@pytest.fixture(scope="session")
def hand_run(once, reaches):
    return once("hand-run", lambda out: handloom.train("vla", reaches, out, preset="tiny", steps=60, batch_size=16))


@pytest.fixture(scope="session")
def robot_data(once):
    from tests.teledata import record

    def build(out):
        for number in range(3):
            record(out.with_name("teledata"), number)
        handloom.curate(out.with_name("teledata"), out, size=96, review="none", workers=0)

    return once("xhand", build)


@pytest.fixture(scope="session")
def wan(once):
    from tests.wan import save_wan

    return once("wan", save_wan)


@pytest.fixture(scope="session")
def simulator():
    from handloom.evaluation.sim.model import import_mujoco

    try:
        import_mujoco()
    except handloom.HandloomError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def demonstrations(once, simulator):
    return once("demonstrations", lambda out: handloom.sim(out, episodes=4, size=64))


@pytest.fixture(scope="session")
def world_run(once, demonstrations):
    flags = {"preset": "tiny", "steps": 30, "batch_size": 8, "save_every": 15, "validation_samples": 8}
    return once("world-run", lambda out: handloom.train("wam", demonstrations, out, **flags))
