"""Other people's models and servers, for real."""

from dataclasses import replace

import numpy as np
import pytest

import handloom
from handloom.judges.local import Local
from tests.footage import SCENE

pytestmark = pytest.mark.peers


def test_a_local_vlm_sees_our_pictures():
    model = Local("HuggingFaceTB/SmolVLM-256M-Instruct")
    for name, rgb in (("red", (255, 0, 0)), ("blue", (0, 0, 255))):
        assert name in model.complete("Name the colour, in one word.", [np.full((64, 64, 3), rgb, np.uint8)]).lower()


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
    save_file({name: value.clone() for name, value in model.state_dict().items()}, tmp_path / "hawor.safetensors")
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
