"""What `check` says of the official loaders, and what `convert` writes for them, against those loaders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import handloom
from handloom.lerobot.language import PERSISTENT, language_column
from tests.datasets import TOP, edit_feature, edit_tables, make_dataset
from tests.defects import DEFECTS, LENGTHS
from tests.footage import meta, number_of
from tests.peers.test_lerobot import RELEASES, official
from tests.pipeline.test_convert import REAL

pytestmark = [pytest.mark.peers, pytest.mark.parametrize("version", RELEASES)]
HERE = Path(__file__).parent


@pytest.fixture
def load(version, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))

    def run(roots, step=10**9):
        output = official(version, "python", HERE / "try_with_lerobot.py", str(step), *roots).stdout
        return list(json.loads(output.splitlines()[-1]).values())

    return run


def shown(loaded, camera=TOP):
    return [number_of(np.tile(np.array(item["lines"][camera])[:, None], (1, 1, 3))) for item in loaded["items"]]


def test_check_knows_which_defects_break_the_loader(version, load, tmp_path):
    sound = make_dataset(tmp_path / "sound", version, LENGTHS)
    names = [name for name, defect in DEFECTS.items() if version in defect.versions]
    for name in names:
        DEFECTS[name].plant(shutil.copytree(sound, tmp_path / name), 1, 10)
    right, *results = load([sound, *(tmp_path / name for name in names)], step=10)
    wrong = {}
    for name, result in zip(names, results, strict=True):
        said = f"lerobot {RELEASES[version]}" in handloom.check(tmp_path / name).reports[0].breaks
        # It breaks a loader by an error, or by samples that differ from the sound dataset's.
        if (said and result == right) or (not said and "error" in result):
            wrong[name] = (said, result.get("error"))
    assert not wrong, json.dumps(wrong, indent=1)


def test_converted_datasets_load(version, load, data, tmp_path):
    roots = [
        handloom.convert(data / "lerobot" / name, tmp_path / name, format=version, drop_camera=absent).out
        for name, absent in REAL.items()
    ]
    for root, loaded in zip(roots, load(roots), strict=True):
        assert loaded.get("error") is None, root.name
        assert loaded["rows"][-1] + 1 == meta(root, "info.json")["total_frames"]


def test_pictures_match_rows_after_a_merge_and_in_a_long_video(version, load, tmp_path):
    side, lengths = "observation.images.side", np.random.default_rng(0).integers(200, 380, 50).tolist()
    parts = [make_dataset(tmp_path / f"{n}", seed=n, stills=[side, "observation.images.back"]) for n in range(2)]
    edit_feature(said := make_dataset(tmp_path / "said", "v3.0"), PERSISTENT, dtype="language", shape=[1], names=None)
    rows = [[{"role": "assistant", "content": "Go", "style": "subtask", "timestamp": 0}]]
    edit_tables(said, lambda table: table.append_column(PERSISTENT, language_column(PERSISTENT, rows * len(table))))
    inputs = {"merged": parts, "long": make_dataset(tmp_path / "eight-minutes", lengths=lengths), "language": said}
    merged, long, language = load(
        [handloom.convert(each, tmp_path / name, format=version).out for name, each in inputs.items()]
    )
    assert shown(merged) == shown(merged, side) == [row + 731 * (row >= 269) for row in merged["rows"]]
    assert shown(long) == [row % 4096 for row in long["rows"]]
    assert PERSISTENT in language["items"][0]["shapes"]


def test_what_lerobot_writes_is_sound_and_converts(version, load, tmp_path):
    other = next(each for each in RELEASES if each != version)
    official(other, "python", HERE / "write_with_lerobot.py", tmp_path / "theirs")
    assert handloom.check(tmp_path / "theirs").reports[0].defects == []
    (loaded,) = load([handloom.convert(tmp_path / "theirs", tmp_path / "ours", format=version, drop_episodes=1).out])
    assert (loaded["rows"], loaded["items"][0]["shapes"]["grid"]) == ([0, 39, 40, 89], [2, 3])
    assert loaded["items"][0]["shapes"]["observation.images.side"] == [3, 96, 128]
