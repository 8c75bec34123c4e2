"""Other people's models and servers, for real."""

import socket
import subprocess
import sys
from dataclasses import replace
from operator import call
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from tenacity import retry, stop_after_delay, wait_fixed

import handloom
from handloom.judges.local import Local
from handloom.judges.server import Server
from tests.footage import SCENE, encode, records, walk

pytestmark = pytest.mark.peers


def test_a_local_vlm_sees_our_pictures():
    model = Local("HuggingFaceTB/SmolVLM-256M-Instruct", SimpleNamespace(count=1, run=call))
    for name, rgb in (("red", (255, 0, 0)), ("blue", (0, 0, 255))):
        assert name in model.complete("Name the colour, in one word.", [np.full((64, 64, 3), rgb, np.uint8)]).lower()


def test_a_real_openai_compatible_server_answers_our_client(tmp_path):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    # The server has no flag to stop SmolVLM cutting each picture into 17, so it gets a copy that does not.
    name, model = "HuggingFaceTB/SmolVLM-256M-Instruct", str(tmp_path / "model")
    AutoModelForImageTextToText.from_pretrained(name).save_pretrained(model)
    AutoProcessor.from_pretrained(name, do_image_splitting=False).save_pretrained(model)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--dtype float32 --host 127.0.0.1 --port {port} --device cpu".split()
    with subprocess.Popen([Path(sys.executable).with_name("transformers"), "serve", model, *flags]) as process:
        try:
            retry(stop=stop_after_delay(180), wait=wait_fixed(1))(httpx.get)(f"http://127.0.0.1:{port}/health")
            client = Server(
                f"http://127.0.0.1:{port}", model=model, key=None, concurrency=1, max_images=8, patience_s=0
            )
            assert (
                "red"
                in client.complete(
                    "Name the colour, in one word.", [np.full((64, 64, 3), (255, 0, 0), "u1")] * 2
                ).lower()
            )
            clip = encode(tmp_path / "a.mp4", walk(0, 45))
            flags = {"vlm": f"http://127.0.0.1:{port}", "vlm_model": model, "vlm_images": 1, "review": "none"}
            summary = handloom.curate(clip, tmp_path / "out", recipe="ego", **flags)
            assert list((tmp_path / "out.work/captions").rglob("*.json"))
            assert all(0 < len(span["caption"]) < 400 for span in records(summary.out, "spans"))
        finally:
            process.kill()


def random_mano(path):
    """Of the real shapes, in the form that ego-vision reads."""
    from safetensors.numpy import save_file
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    shapes = {"J": (16, 3), "hands_coeffs": (1, 45), "hands_components": (45, 45), "hands_mean": (45,)}
    shapes |= {"posedirs": (778, 3, 135), "shapedirs": (778, 3, 10)}
    regressor = csr_array(np.eye(778, 16))
    parents = np.array([-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 0, 10, 11, 0, 13, 14])
    arrays = {name: rng.normal(0, 1e-4, shape) for name, shape in shapes.items()}
    arrays |= {f"J_regressor.{part}": getattr(regressor, part) for part in ("data", "indices", "indptr")}
    arrays |= {"v_template": rng.normal(0, 0.03, (778, 3)), "weights": rng.dirichlet(np.ones(16), 778)}
    save_file(
        arrays | {"f": rng.integers(0, 778, (1538, 3)), "kintree_table": np.stack([parents, np.arange(16)])}, path
    )


def test_hawor_runs_on_random_weights_of_the_real_shapes(tmp_path):
    from egovision.models.hand import hawor
    from safetensors.torch import save_file

    random_mano(tmp_path / "MANO_RIGHT.safetensors")
    model = hawor.HAWOR(hawor._default_hawor_config(mano_right=tmp_path / "MANO_RIGHT.safetensors"))
    save_file(
        {name: value.contiguous().clone() for name, value in model.state_dict().items()}, tmp_path / "hawor.safetensors"
    )
    del model
    replace(SCENE, sides=(0,), end_s=0.5).film(tmp_path / "clip.mp4")
    ours, theirs = (
        dict(np.load(handloom.track(tmp_path / "clip.mp4", tmp_path, fov=90, **flags).tracked[0].path))
        for flags in ({}, {"hands": "hawor", "hawor": tmp_path})
    )
    (tmp_path / "hawor.safetensors").unlink()
    assert np.array_equal(theirs["valid"], ours["valid"])
    assert theirs["valid"][:, 0].sum() > 10
    assert 0.01 < np.abs(theirs["joints_camera"] - ours["joints_camera"])[theirs["valid"]].mean() < np.inf
