import json
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
import pytest

from handloom.errors import BadInput, HandloomError
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import AVERAGE
from handloom.geometry.lens import Lens
from handloom.geometry.poses import exp
from handloom.motion.actions import RULES, cut_path, find_actions
from handloom.motion.calibration import choose_lens, read_calibration
from handloom.motion.follow import HAND_ROW
from handloom.motion.identity import Vote, assign_sides, pool_votes
from handloom.motion.join import join
from handloom.motion.observe import PICTURE_ROW, Observations
from handloom.motion.result import Motion
from handloom.motion.solve import Solver
from handloom.motion.weights import find_nets
from handloom.video.probe import probe
from tests.footage import SCENE, encode, numbered, true_track

LENS = SCENE.lens
RESTING = true_track(replace(SCENE, end_s=0.1))["joints_camera"][0, LEFT]


def sightings(track, rows, shift_px=0.0, right=0.05):
    records = np.zeros(len(rows), HAND_ROW)
    records["track"], records["row"], records["seen"], records["presence"] = track, rows, True, 0.99
    records["right"], records["shape_m"] = right, RESTING - RESTING.mean(0)
    records["pixels"] = LENS.project(RESTING) + np.array([shift_px, 0])
    return records


def observed(*tracks, count=60):
    pictures = np.zeros(count, PICTURE_ROW)
    pictures["frame"], pictures["time_s"] = np.arange(count), np.arange(count) / 30
    features = np.zeros(0, [("track", "i4"), ("row", "i4"), ("pixel", "f4", 2)])
    return Observations(pictures, np.concatenate(tracks), features)


def solved(seen):
    return Solver(lens=LENS, skeleton=AVERAGE, view="auto", camera_moves=False)(seen, {})


def test_two_left_hands_are_one_if_they_overlap_and_two_if_far_apart():
    left, right = assign_sides(
        observed(sightings(1, range(40)), sightings(2, range(20, 60), 4)), LENS, "auto", True, {}
    )
    assert left["track"].all()
    assert not right["track"].any()
    left, right = assign_sides(observed(sightings(1, range(60), 280), sightings(2, range(60))), LENS, "auto", True, {})
    assert (set(left["track"]), set(right["track"])) == ({2}, {1})


def test_a_few_wrong_votes_do_not_move_a_hand_to_the_other_side():
    rows = sightings(1, range(60), 130)
    rows["right"][20:30] = 0.99
    left, right = assign_sides(observed(rows), LENS, "auto", True, {})
    assert left["track"].all()
    assert not right["track"].any()


def test_one_hand_has_one_side_in_all_chunks():
    pixels = np.tile(LENS.project(RESTING)[[0, 9, 12]], (40, 1, 1))
    chunks = [[Vote(1, -3.0, 30.0, np.arange(40), pixels)], [Vote(7, 0.5, 10.0, np.arange(30, 70), pixels)]]
    assert pool_votes(chunks) == [{1: -2.125}, {7: -2.125}]


def test_a_short_gap_is_bridged_and_a_long_one_is_not():
    assert solved(observed(sightings(1, range(25)), sightings(2, range(29, 60)))).valid[:, LEFT].all()
    valid = solved(observed(sightings(1, range(15)), sightings(2, range(45, 60)))).valid[:, LEFT]
    assert valid.tolist() == [True] * 15 + [False] * 30 + [True] * 15


def test_a_spike_leaves_no_trace_in_any_joint():
    rows = sightings(1, range(60))
    rows["pixels"][30] += 200
    joints = solved(observed(rows)).joints_camera[:, LEFT]
    assert np.abs(joints - joints[10]).max() < 0.004


@pytest.mark.parametrize("rule", RULES.values())
def test_a_still_hand_has_no_action(rule):
    assert cut_path(np.random.default_rng(0).normal(0, 0.001, (300, 3)), 30, rule) == []


def test_twenty_strokes_are_twenty_actions_by_the_papers_rule():
    position_m = np.outer(np.cos(np.arange(301) * np.pi / 15), (0.1, 0, 0))
    assert len(cut_path(position_m, 30, RULES["speed_minima"])) == 20


def test_stirring_is_one_action_between_two_moves():
    time_s = np.arange(270) / 30
    stirring = 0.02 * np.exp(2j * np.pi * 1.7 * np.clip(time_s, 2, 7))
    position_m = np.column_stack(
        [np.interp(time_s, (1, 2, 7, 8), (0, 0.3, 0.3, 0)) + stirring.real, stirring.imag, 0 * time_s]
    )
    assert np.divide(cut_path(position_m, 30, RULES["strokes"]), 30) == pytest.approx(
        np.array([(1, 2), (2, 7), (7, 8)]), abs=0.25
    )


def moving(count, speed_m_s=0.3):
    motion = Motion.empty(np.arange(count) / 30, AVERAGE, LENS)
    motion.valid[:], motion.valid_camera[:] = True, True
    motion.world_from_camera[:, 0, 3] = speed_m_s * motion.timestamp_s
    motion.camera_from_wrist[..., 2, 3] = 0.4
    return motion


def test_no_action_spans_a_gap_and_head_motion_is_no_action():
    motion = moving(150)
    motion.valid[60:90] = False
    assert find_actions(motion, 30, "strokes")[:, 1:].tolist() == [[0, 60]] * 2 + [[90, 150]] * 2
    motion.camera_from_wrist[..., 0, 3] = -motion.world_from_camera[:, None, 0, 3]
    assert len(find_actions(motion, 30, "strokes")) == 0


def test_a_chunk_without_hands_takes_its_neighbours_scale():
    joined = join([moving(150, 0.9)[:90], replace(moving(150)[60:], scale_source="hands")])
    assert joined.world_from_camera[:, 0, 3] == pytest.approx(0.3 * np.arange(150) / 30)


def test_resampling_invents_nothing_across_a_break():
    motion = moving(10)
    motion.broken[5] = True
    between = motion.at(np.array([3.5, 4, 4.5, 5]) / 30)
    assert between.valid[:, RIGHT].tolist() == [True, True, False, True]
    assert between.broken.tolist() == [False, False, False, True]
    assert between.world_from_camera[0, 0, 3] == pytest.approx(0.035)


def test_a_still_camera_takes_its_lens_from_tags_then_edges_then_a_guess(tmp_path):
    lens, room = Lens.from_fov(960, 540, 84), np.full((540, 960, 3), 200, np.uint8)
    turn = exp(np.array([0.45, 0.6, 0.1]))
    for centre, axis, corner in product(np.random.default_rng(0).uniform(-1, 1, (9, 3)), range(3), np.ndindex(2, 2)):
        ends = np.insert(np.tile(corner, (2, 1)), axis, (0, 1), 1)
        pixels = lens.project(0.7 * ends @ turn.T + centre * (2.2, 1.2, 0.5) + (0, 0, 4))
        cv2.line(room, *(16 * (pixels - 0.5)).astype(int).tolist(), (30, 30, 30), 2, cv2.LINE_AA, 4)

    def lens_of(name, rgb, **how):
        return choose_lens(probe(encode(tmp_path / name, [rgb] * 5, **how)), [], None, camera_moves=False)

    def iphone(container, stream):
        container.metadata["com.apple.quicktime.camera.focal_length.35mm_equivalent"] = "26"

    tagged, source = lens_of("tagged.mov", room, muxer={"movflags": "use_metadata_tags"}, prepare=iphone)
    assert (source, tagged.fx) == ("metadata", pytest.approx(960 * 26 / 36))
    seen, source = lens_of("room.mp4", room)
    assert (source, seen.fx) == ("picture", pytest.approx(lens.fx, rel=0.04))
    guessed, source = lens_of("stripes.mp4", numbered(1365))
    assert (source, guessed.fov_deg) == ("guess", pytest.approx(70))


@pytest.mark.parametrize("terms", [{}, {"fisheye": [0.05, 0.01, 0, 0]}, {"opencv": [-0.2, 0.05, 0, 0, 0]}])
def test_a_calibration_file_sees_as_opencv_does(tmp_path, terms):
    video = probe(encode(tmp_path / "clip.mp4", [numbered(0)]))
    numbers = {"width": 1920, "height": 960, "fx": 1100, "fy": 1090, "cx": 950, "cy": 490}
    (tmp_path / "lens.json").write_text(json.dumps(numbers | terms))
    points = np.random.default_rng(0).uniform((-0.7, -0.35, 1), (0.7, 0.35, 1), (1, 50, 3))
    project = cv2.fisheye.projectPoints if "fisheye" in terms else cv2.projectPoints
    matrix = np.array([[1100, 0, 950], [0, 1090, 490], [0, 0, 1.0]])
    pixels = project(points, np.zeros(3), np.zeros(3), matrix, np.array(next(iter(terms.values()), [0] * 4), float))[0]
    ours = read_calibration(tmp_path / "lens.json", video).resized(1920, 960).project(points[0])
    assert np.abs(ours - 0.5 - pixels.reshape(-1, 2)).max() < (4 if terms else 1e-6)
    (tmp_path / "lens.json").write_text(json.dumps(numbers | {"height": 1440}))
    with pytest.raises(BadInput, match="is for 1920x1440"):
        read_calibration(tmp_path / "lens.json", video)


def test_altered_nets_are_refused(tmp_path):
    for path in find_nets().glob("*.tflite"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    assert find_nets(tmp_path) == tmp_path
    path = next(tmp_path.iterdir())
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(HandloomError, match=f"{path.name} is missing or altered"):
        find_nets(tmp_path)
