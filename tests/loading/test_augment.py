from dataclasses import replace

import cv2
import numpy as np
import pytest

from handloom.geometry.hand import ANGLES, AVERAGE, vitra_angles
from handloom.geometry.hand_actions import follow_steps
from handloom.geometry.poses import transform
from handloom.loading.augment import Change, mirrored_text
from handloom.loading.hands import HandWindow
from handloom.loading.mixfile import Mix
from handloom.loading.source import Source
from tests.footage import records


def acted_out(moment):
    """The joints that the 102 values lead to."""
    steps = moment.sample()["action"].reshape(-1, 2, 51)
    return transform(follow_steps(moment.camera_from_wrist[0], steps)[1:], AVERAGE.posed(steps[..., 6:]))


@pytest.fixture
def moment(hands):
    window, listing = HandWindow(augment=True), Mix.open(hands).sources[0]
    source, row = Source(listing, 30, window.sizes(listing)), records(hands, "spans")[1]["start_frame"]
    own, path_m = window.moment(source, row, np.random.default_rng(0))
    lens = replace(own.lens.resized(960, 600), fy=480, cx=470, cy=320)
    return replace(own, lens=lens, captions=(None, "Move the bright cup left.")), path_m


@pytest.mark.parametrize("seed", range(12))
def test_changed_actions_project_onto_the_changed_picture(moment, seed):
    (old, path_m), rng = moment, np.random.default_rng(seed)
    change = replace(Change.draw(old, path_m, 224, rng, flips=True), colours=None)
    new, flipped = change.moment(old), np.linalg.det(change.new_from_old) < 0
    for step, joint in ((15, 9), (3, 13)):
        rgb, spot = np.full((600, 960, 3), (255, 0, 0), np.uint8), old.lens.project(acted_out(old)[step, 1, joint])
        cv2.circle(rgb, ((spot - 0.5) * 16).round().astype(int), 96, (255, 255, 0), -1, cv2.LINE_AA, 4)
        seen = cv2.moments(change.picture(rgb, old.lens)[..., 1].astype(float))
        centre = np.array([seen["m10"], seen["m01"]]) / seen["m00"] + 0.5
        assert centre == pytest.approx(new.lens.project(acted_out(new)[step, int(not flipped), joint]), abs=0.3)
    assert new.captions == (("Move the bright cup right.", None) if flipped else old.captions)
    assert (new.valid[1].tolist(), new.lens.cx, new.lens.cy) == ([flipped, not flipped], 112, 112)


def test_views_vary_hold_the_path_and_stay_within_the_picture(moment):
    (old, path_m), rng = moment, np.random.default_rng(0)
    changes = [Change.draw(old, path_m, 224, rng, flips=True) for _ in range(300)]
    for change in (each for each in changes if each.lens != Change.none(old.lens, 224).lens):
        path_px = change.lens.project(path_m @ change.new_from_old.T)
        corners_px = old.lens.project(
            change.lens.rays(224.0 * np.indices((2, 2)).reshape(2, -1).T) @ change.new_from_old
        )
        assert (path_px > 0).all() and (path_px < 224).all()
        assert (corners_px > -1e-6).all() and (corners_px < (960 + 1e-6, 600 + 1e-6)).all()
    fov_deg, aspect = np.array([(each.lens.fov_deg, each.lens.fy / each.lens.fx) for each in changes]).T
    assert (45 - 1e-6 <= fov_deg.min() < 50, fov_deg.max() > 75, aspect.min() < 1.1, aspect.max() > 1.8) == (True,) * 4
    assert 0.4 < np.mean([np.linalg.det(each.new_from_old) < 0 for each in changes]) < 0.6
    assert 0.7 < np.mean([each.colours is not None for each in changes]) < 0.9
    named = replace(old, captions=("Wipe the Red plate", None))
    assert all(Change.draw(named, path_m, 224, rng, flips=True).colours is None for _ in range(20))


def test_a_flip_swaps_whole_words():
    text = "Left: put the leftover, upright and bright, on the RIGHT, leftmost; turn it clockwise, then anti-clockwise."
    swapped = (
        "Right: put the leftover, upright and bright, on the LEFT, rightmost; turn it counterclockwise, then clockwise."
    )
    assert mirrored_text(text) == swapped


def test_vitras_angles_give_back_the_joints():
    angles = np.random.default_rng(0).uniform(-0.4, 1.2, (20, ANGLES))
    posed = AVERAGE.posed(vitra_angles(angles).reshape(20, 1, 45).repeat(2, 1))
    assert posed == pytest.approx(np.stack([AVERAGE.joints(angles, side) for side in range(2)], 1))
