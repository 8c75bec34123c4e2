"""`check`, and that `convert` does what each finding promises."""

import json
import shlex
import shutil
import zlib

import numpy as np
import pytest
from typer.testing import CliRunner

import handloom
from handloom.cli.main import app
from handloom.lerobot import findings
from handloom.lerobot.findings import RULES, grouped
from handloom.pipeline.conversion.parts import Unrepairable
from tests.datasets import (
    EEF,
    STATE,
    TOP,
    edit_feature,
    edit_info,
    edit_json,
    edit_tables,
    episodes_of,
    make_dataset,
    shown,
    with_column,
)
from tests.defects import DEFECTS, LENGTHS, put
from tests.footage import contents

CASES = [(name, version) for name, defect in DEFECTS.items() for version in defect.versions]


@pytest.fixture
def sound(once, tmp_path):
    def copy(version="v2.1"):
        made = once(f"sound-{version}", lambda root: make_dataset(root, version, LENGTHS))
        return shutil.copytree(made, tmp_path / version)

    return copy


def report(root, **flags):
    return handloom.check(root, **flags).reports[0]


def rules(root, **flags):
    return {finding.rule for finding in report(root, **flags).defects}


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_sound_dataset_has_no_findings(sound, version):
    assert report(sound(version)).findings == []


@pytest.mark.parametrize(("name", "version"), CASES)
def test_a_planted_defect_is_found_in_its_place_and_its_remedy_works(sound, tmp_path, name, version):
    defect, root, rng = DEFECTS[name], sound(version), np.random.default_rng(zlib.crc32(f"{name}{version}".encode()))
    episode, row, original = int(rng.integers(1, 4)), int(rng.integers(5, 30)), episodes_of(root)
    defect.plant(root, episode, row)
    before = contents(root)
    (found,) = [
        each
        for each in grouped(report(root).defects)
        if each.rule == defect.rule and defect.column in (None, each.column)
    ][:1]
    assert found.file or found.episodes
    assert not defect.at or found.episodes == [episode]
    assert defect.at != "row" or found.row == row

    flags = shlex.split(found.flag.split(", or")[0].replace("TEXT", "Tidy").replace("from rows", "from episodes"))
    if RULES[found.rule].blocks:
        with pytest.raises(Unrepairable, match=found.flag):
            handloom.convert(root, tmp_path / "out")
    result = run("convert", root, "-o", tmp_path / "out", *flags)
    assert report(tmp_path / "out").defects == []
    assert "Remains" not in result.stdout
    assert contents(root) == before
    if not flags:
        assert RULES[found.rule].repair in result.stdout or found.rule == "image_stats"  # that takes decoding to see
        for old, new in zip(original, episodes_of(tmp_path / "out"), strict=True):
            assert (new[STATE], new["task"], shown(new)) == (old[STATE], old["task"], shown(old))
            assert new["timestamp"] == old["timestamp"]


def test_every_rule_is_planted_somewhere():
    elsewhere = {"unsafe_path", "lost_data", "image_type", "mixed_types", "long_episode", "unknown_task"}
    elsewhere |= {"unmatched_frames", "unused_frames", "undeclared_video", "constant", "split_action"}
    assert {defect.rule for defect in DEFECTS.values()} | elsewhere == RULES.keys()


def test_notes_leave_the_status_at_zero(tmp_path):
    root = make_dataset(tmp_path / "a", edit=lambda episode, columns, _: columns["action"][:, 4].fill(1))
    edit_info(root, total_videos=1)
    shutil.copytree(root / f"videos/chunk-000/{TOP}", root / "videos/chunk-000/old")
    result = run("check", root, "--json")
    assert result.exit_code == 0
    noted = json.loads(result.stdout)["datasets"][0]["findings"]
    assert {each["rule"] for each in noted} == {"constant", "totals", "undeclared_video"}


def test_statuses_and_words(sound, tmp_path):
    root = sound()
    DEFECTS["long_video"].plant(root, 1, 0)
    DEFECTS["absent_camera_in_modality"].plant(root, 1, 0)
    result = run("check", root)
    assert result.exit_code == 1
    assert f"{TOP}/episode_000001.mp4, episode 1, {TOP}: has 75 rows and 85 video frames" in result.stdout
    assert f"video.side names observation.images.side, which is absent. The cameras are: {TOP}" in result.stdout
    (root / "meta/info.json").write_text('{"fps": 3')
    result = run("check", root, tmp_path / "nothing", tmp_path)
    assert result.exit_code == 2
    assert ["cannot be read" in result.stdout, "does not exist" in result.stdout, "Did you mean" in result.stdout] == [
        True
    ] * 3
    assert run("check", root, "--limit", "speed=3").exit_code == 2


@pytest.mark.parametrize(("scale", "fps"), [(180 / np.pi, 30), (2048 / np.pi, 30), (1, 5), (180 / np.pi, 200)])
def test_limits_mind_units_and_rates(tmp_path, scale, fps):
    def scaled(jump_rad):
        def edit(episode, columns, _):
            columns[STATE][20:, 0] += jump_rad * (episode == 1)
            columns[STATE] *= scale

        return make_dataset(tmp_path / f"{jump_rad}", lengths=(300,) * 3, fps=fps, cameras=(), edit=edit)

    limit_rad = 30 / fps
    assert rules(scaled(0.4 * limit_rad)) == set()
    assert rules(root := scaled(1.5 * limit_rad)) == {"joint_jump"}
    assert rules(root, limits={"joint_step_rad": 2}) == set()


def test_nameless_values_are_judged_by_their_own_habit(tmp_path):
    def edit(episode, columns, _):
        columns["action"][:, 4] = np.sign(columns["action"][:, 0])  # a command that is on or off

    root = make_dataset(tmp_path / "a", cameras=(), edit=edit)
    (root / "meta/modality.json").unlink()
    for name in (STATE, "action"):
        edit_feature(root, name, names=None)
    assert rules(root) == set()
    put(root, 2, STATE, (9, 1), 4.0)
    assert "joint_jump" in rules(root)


def test_deltas_and_noise_under_the_names_of_poses_are_no_defects(tmp_path):
    rng = np.random.default_rng(0)

    def edit(episode, columns, _):
        columns["action"][:] = rng.normal(size=columns["action"].shape)

    assert rules(make_dataset(tmp_path / "a", cameras=(), edit=edit)) == set()


def test_rows_that_the_source_flags_are_not_judged(sound):
    root = sound()
    put(root, 0, EEF, 5, 1e9)
    edit_feature(root, "tracking_valid", dtype="bool", shape=[1], names=None)
    edit_tables(root, lambda table: with_column(table, "tracking_valid", table["frame_index"].to_numpy() != 5))
    assert rules(root) == {"stale_stats"}


def test_an_episode_too_long_for_the_old_loader(tmp_path):
    root = make_dataset(tmp_path / "a", lengths=(31_000,), cameras=())
    assert [(each.rule, each.row // 30) for each in report(root).defects] == [("long_episode", 1024)]
    assert handloom.convert(root, tmp_path / "b").remaining[0][1].flag == "--format v3.0"
    assert rules(handloom.convert(root, tmp_path / "c", format="v3.0").out) == set()


def test_it_says_which_can_be_merged(tmp_path):
    def degrees(episode, columns, _):
        columns[STATE] *= 57

    flags = [{}, {"seed": 1, "version": "v3.0"}, {"fps": 15}, {"edit": degrees}]
    roots = [str(make_dataset(tmp_path / str(number), cameras=(), **each)) for number, each in enumerate(flags)]
    checked = handloom.check(roots)
    assert checked.mergeable == [roots[:2]]
    assert "30 and 15 fps" in checked.obstacles[roots[0], roots[2]][0]
    assert "different units" in checked.obstacles[roots[0], roots[3]][0]


def test_a_flood_of_findings_is_bounded_and_names_every_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "MAX_LISTED", 3)
    root = make_dataset(tmp_path / "a", lengths=(9,) * 20, cameras=())
    edit_json(root / "meta/episodes.jsonl", lambda lines: [line.update(length=1) for line in lines])
    found = [each for each in report(root).findings if each.rule == "episode_length"]
    assert (len(found), grouped(found)[0].episodes) == (3, list(range(20)))


@pytest.mark.parametrize("seed", range(25))
def test_mangled_metadata_gives_findings_and_never_a_crash(sound, tmp_path, seed):
    rng, root = np.random.default_rng(seed), sound(["v2.1", "v3.0"][seed % 2])

    def mangle(content):
        while True:
            key = list(content)[rng.integers(len(content))] if isinstance(content, dict) else rng.integers(len(content))
            if not (isinstance(content[key], dict | list) and content[key] and rng.random() < 0.7):
                content[key] = [None, "text", -1, [], {}, [[1]], 2.5, True][rng.integers(8)]
                return
            content = content[key]

    for path in sorted(root.glob("meta/*.json*")):
        edit_json(path, lambda content: [mangle(content) for _ in range(2)])
    checked = handloom.check(root)
    assert json.dumps(checked.as_json())
    try:
        assert report(handloom.convert(root, tmp_path / "out").out).breaks == []
    except handloom.HandloomError:
        assert checked.status


REAL = {
    "gr1_picknplace_v20": [
        "observation.images.egoview: is declared, but has no video files",
        "frame_index: is missing",
        "starts at 0.05 s",
        "total_videos is 2",
        "total_chunks is 0",
        "'0:100'",
        "25 of its 44 values are constant",
    ],
    "so101_bimanual_cloth_v21": [
        "episode 0, observation.images.cam0: is black",
        "the median step is 54",
        "index, task_index: is missing",
        "episodes_stats.jsonl: is missing",
        "next.done, timestamp: is in the data, but not declared",
        "declared float32, but stored as float64",
        "placeholders",
        "uses the placeholder chunk_index",
        "stale_stats",
    ],
    "franka_sim_v21": ["28 rows in all", "20 rows in all", "video.base_view", "has no column named action"],
    "droid_v30": [
        "which has no words",
        "lacks a pandas index",
        "no column data/chunk_index",
        "has no columns videos/",
        "episode_chunk and episode_file",
        "the shape [] declared",
        "stats.json: is missing",
        "'0:57639'",
        "12 rows in all",
    ],
    "agibot_gong_v30": ["112 rows in all", "23% of its values", "under 0.02", "3 of its 36 values", "no video files"],
    "rebot_b601_v30": ["Sound"],
}


@pytest.mark.parametrize("name", REAL)
def test_the_known_defects_of_real_datasets(data, name):
    result = run("check", data / "lerobot" / name)
    assert [words for words in REAL[name] if words not in result.stdout] == []
    assert result.exit_code == (name != "rebot_b601_v30")


def test_our_own_output_is_sound(scene_dataset):
    assert report(scene_dataset).defects == []
