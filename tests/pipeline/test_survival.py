"""Whatever stops a run, the same command ends in the dataset of an unbroken one."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import handloom
from handloom.errors import HandloomError
from tests.datasets import episodes_of
from tests.footage import contents, labelled_clip, meta, records
from tests.nodes import two_nodes
from tests.servers import sensible

HANDLOOM = Path(sys.executable).with_name("handloom")
CLIPS = 8
# No file is known that crashes or hangs FFmpeg, so these stand in, in every process of the run.
BAD_DECODER = """
import av, ctypes, time
opened = av.open
def open(name, *arguments, **options):
    if "crash" in str(name).rpartition("/")[2]:
        ctypes.string_at(0)
    if "hang" in str(name).rpartition("/")[2]:
        time.sleep(600)
    return opened(name, *arguments, **options)
av.open = open
"""


@pytest.fixture(scope="module")
def clips(once):
    return once(
        "survivors", lambda path: [labelled_clip(path / f"{n}.mp4", first_number=200 * n) for n in range(CLIPS)]
    )


@pytest.fixture(scope="module")
def unbroken(once, clips):
    return once("unbroken", lambda path: handloom.curate(clips, path, motion=clips, objects="none", workers=0))


@pytest.fixture
def start(clips, tmp_path):
    def run(*flags, inputs=clips, **options):
        command = [HANDLOOM, "curate", inputs, "-o", "out", "--motion", inputs, "--objects", "none", *flags]
        return psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    return run


def finish(process):
    errors = process.communicate(timeout=300)[1]
    assert (process.returncode, "Traceback" in errors) == (0, False), errors


def wait_for(process, folder, pattern="inputs/*/motion-*.npz"):
    while not any(folder.glob(f"out.work/{pattern}")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def finished_work(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("out.work/inputs/*/[mp]*.[nj]*")}


def test_kills_redo_nothing_that_was_done_and_leave_no_workers(start, tmp_path, unbroken):
    done = {}
    for pattern in ("inputs/*/motion-*.npz", "staging/meta", "inputs/*/pictures-*.json"):
        with start("--workers", "2") as process:
            wait_for(process, tmp_path, pattern)
            workers = process.children()
            process.kill()
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(workers, timeout=10)[1])
        done = finished_work(tmp_path) | done
    finish(start("--workers", "2"))
    assert contents(tmp_path / "out") == contents(unbroken)
    assert done.items() <= finished_work(tmp_path).items()
    assert not any(tmp_path.glob("out.work/inputs/*/.partial*"))


def test_ctrl_c_ends_quietly_and_rejects_nothing(start, tmp_path, unbroken):
    # A shell's background job ignores the signal, and would hand that on.
    process = start(start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(process, tmp_path)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode
    assert not (tmp_path / "out").exists()
    finish(start())
    assert contents(tmp_path / "out") == contents(unbroken)


def test_a_dead_worker_is_replaced(start, tmp_path, unbroken):
    process = start("--workers", "2")
    wait_for(process, tmp_path)
    workers = [each for each in process.children() if "popen_loky" in " ".join(each.cmdline())]
    assert len(workers) == 2
    for worker in workers:
        worker.kill()
    finish(process)
    assert contents(tmp_path / "out") == contents(unbroken)


@pytest.mark.parametrize("most_bytes", [4000, 100_000])
def test_a_write_that_fails_stops_the_run_and_rejects_nothing(start, tmp_path, unbroken, most_bytes):
    process = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)))
    errors = process.communicate()[1]
    assert (process.returncode, "it resumes" in errors, "Traceback" in errors) == (1, True, False), errors
    finish(start())
    assert contents(tmp_path / "out") == contents(unbroken)


def test_more_workers_than_the_usual_limit_on_open_files_allows(start, clips, tmp_path):
    limits = 128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    (tmp_path / "in").mkdir()
    for path in clips.glob("0.*"):
        (tmp_path / "in" / path.name).symlink_to(path)
    finish(start("--workers", "64", inputs="in", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits)))
    assert len(records(tmp_path / "out", "sources")) == 1


def test_a_file_that_crashes_or_hangs_its_decoder_is_a_rejection(start, tmp_path):
    for number, name in enumerate(("crash", "good", "hang")):
        labelled_clip(tmp_path / f"in/{name}.mp4", first_number=200 * number)
    (tmp_path / "sitecustomize.py").write_text(BAD_DECODER)
    (tmp_path / "quick.toml").write_text("stall_s = 1.5")
    finish(start("--config", "quick.toml", inputs="in", env=os.environ | {"PYTHONPATH": str(tmp_path)}))
    rejected = [(row["source"], row["rule"]) for row in records(tmp_path / "out", "rejections")]
    assert rejected == [("crash.mp4", "crashed"), ("hang.mp4", "crashed")]
    assert [row["source"] for row in records(tmp_path / "out", "sources")] == ["good.mp4"]


@pytest.mark.peers
def test_two_ray_nodes_write_what_one_worker_does_though_one_is_lost(start, tmp_path, unbroken):
    with two_nodes() as nodes:
        process = start("--executor", "ray", env=nodes.environment)
        wait_for(process, tmp_path)
        nodes.lose_one()
        assert process.poll() is None
        finish(process)
    assert contents(tmp_path / "out") == contents(unbroken)


@pytest.mark.peers
def test_a_ray_that_starts_by_itself_stays_on_loopback_and_keeps_the_limit_on_requests(start, tmp_path, vlm):
    in_flight, most, addresses = [], [], set()

    def answer(request):
        in_flight.append(threading.get_ident())
        most.append(len(in_flight))
        time.sleep(0.02)
        in_flight.pop()
        return sensible(request)

    vlm.answer = answer
    (tmp_path / "few.toml").write_text("vlm_requests = 3")
    process = start("--executor", "ray", "--workers", "2", "--vlm", vlm.url, "--config", "few.toml")
    wait_for(process, tmp_path)
    own = {each.pid for each in (process, *process.children(recursive=True))}
    for connection in (each for each in psutil.net_connections() if each.pid in own):
        addresses |= {end.ip.removeprefix("::ffff:") for end in (connection.laddr, connection.raddr) if end}
    finish(process)
    assert (addresses, max(most)) == ({"127.0.0.1"}, 3)
    assert {span["author"] for span in records(tmp_path / "out", "spans")} == {"mock-vlm"}


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_shards_agree_on_a_size_and_join_into_the_whole(tmp_path, version):
    sizes = [(192, 96), (128, 96), (192, 96), (128, 96), (192, 96)]
    clips = [labelled_clip(tmp_path / f"{n}.mp4", first_number=200 * n, size=size) for n, size in enumerate(sizes)]
    flags = {"motion": tmp_path, "objects": "none", "workers": 0, "format": version}
    shards = [handloom.curate(clips, tmp_path / f"shard{n}", shard=f"{n}/2", **flags).out for n in (2, 1)]
    assert handloom.check(shards).status == 0
    joined, whole = (
        handloom.convert(shards, tmp_path / "joined").out,
        handloom.curate(clips, tmp_path / "whole", **flags).out,
    )
    order = np.argsort([row["source"] for row in records(joined, "sources")])
    for name in ("observation.images.head", "action", "task"):
        assert [episodes_of(joined)[n][name] for n in order] == [each[name] for each in episodes_of(whole)]
    assert meta(joined, "info.json")["total_episodes"] == 5


def test_an_input_that_moves_to_another_shard_leaves_its_old_one(clips, tmp_path):
    def shard(inputs, number, out):
        flags = {"motion": clips, "objects": "none", "workers": 0, "shard": f"{number}/2"}
        root = handloom.curate([clips / f"{n}.mp4" for n in inputs], tmp_path / out, **flags).out
        return [row["source"] for row in records(root, "sources")]

    assert shard([1, 2, 3], 0, "even") == ["1.mp4", "3.mp4"]
    assert shard([0, 1, 2, 3], 0, "even") == ["0.mp4", "2.mp4"]
    with pytest.raises(HandloomError, match="its own -o"):
        shard([0, 1, 2, 3], 1, "even")
    with pytest.raises(HandloomError, match="at most N"):
        shard([0, 1], 3, "odd")
