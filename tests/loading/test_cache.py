import shutil
import subprocess
import sys

import pytest
import torch

import handloom
from handloom.errors import HandloomError
from handloom.loading import decoders, frames
from tests.datasets import TOP, make_dataset, video_file
from tests.footage import number_of

SIZE, STILL = (48, 32), "observation.images.still"


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(frames, "ROWS", 16)


def build(root):
    return handloom.cache(root, size=SIZE, workers=0)


def shown(root, row, **options):
    return number_of(handloom.Dataset(root, size=SIZE, return_uint8=True, **options)[row][TOP].permute(1, 2, 0).numpy())


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_cached_windows_are_the_decoded_ones_and_need_no_decoder(tmp_path, monkeypatch, version):
    root = make_dataset(tmp_path / "data", version, (30, 21), stills=[STILL])
    options = {"size": SIZE, "delta_timestamps": {key: [0.5, -0.1, 0, 0] for key in (TOP, STILL)}}
    decoded = list(handloom.Dataset(root, **options))
    assert [(each.frames, each.size) for each in build(root)] == [(51, SIZE)] * 2
    monkeypatch.setattr(decoders, "decode", None)
    for plain, cached in zip(decoded, handloom.Dataset(root, **options), strict=True):
        assert max((plain[key] - cached[key]).abs().mean() for key in (TOP, STILL)) < 2 / 255
        assert torch.equal(plain["action"], cached["action"])
    with pytest.raises(TypeError):
        handloom.Dataset(root, size=(32, 32))[0]


def test_a_stale_cache_is_not_read_and_only_what_changed_is_built_again(tmp_path):
    root = make_dataset(tmp_path / "data", lengths=(32, 32))
    before = {path: path.stat().st_mtime_ns for path in build(root)[0].folder.glob("*.jpegs")}
    shutil.copy(video_file(root, 0), video_file(root, 1))
    with pytest.warns(UserWarning, match="out of date"):
        assert shown(root, 40) == 8
    after = {path: path.stat().st_mtime_ns for path in build(root)[0].folder.glob("*.jpegs")}
    assert (shown(root, 40), len(after), len(before.items() & after.items())) == (8, 4, 2)


def test_a_half_built_or_half_deleted_cache_is_not_read(tmp_path, monkeypatch):
    root = make_dataset(tmp_path / "data", lengths=(32, 32))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(frames, "publish", lambda *_: 1 / 0)
        build(root)
    with monkeypatch.context() as patch:
        patch.setattr(frames.Frames, "read", None)
        assert shown(root, 40) == 40
    next(build(root)[0].folder.glob("*.jpegs")).unlink()
    with pytest.warns(UserWarning, match="out of date"):
        assert [shown(root, row) for row in range(0, 64, 16)] == [0, 16, 32, 48]


def test_a_broken_episode_does_not_stop_the_others(tmp_path):
    root = make_dataset(tmp_path / "data", lengths=(20, 20, 20))
    video_file(root, 1).unlink()
    build(root)
    assert shown(root, 20, episodes=[0, 2]) == 40


def test_training_from_a_cache_imports_no_pyav(hands, tmp_path):

    for model in ("vla", "wam"):
        handloom.cache(hands, model=model, workers=0)
    code = "import sys; sys.modules['av'] = None; import handloom; "
    code += f"print([len(handloom.Mixture({str(hands)!r}, model)[0]['action']) for model in ('vla', 'wam')])"
    code += f"; print(handloom.train('vla', {str(hands)!r}, {str(tmp_path / 'run')!r}, preset='tiny', steps=1).step)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[16, 192]\n1\n"


def test_a_dataset_without_cameras_has_nothing_to_cache(tmp_path):
    with pytest.raises(HandloomError, match="no camera"):
        build(make_dataset(tmp_path / "data", cameras=()))
