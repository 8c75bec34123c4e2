import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from handloom.geometry import hand, poses
from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import AVERAGE
from handloom.geometry.lens import Lens

pytestmark = pytest.mark.parametrize("seed", range(5))


def random_poses(rng, count=20):
    return poses.pose(Rotation.random(count, rng=rng).as_matrix(), rng.normal(size=(count, 3)))


def random_angles(rng, count=6):
    return rng.uniform(hand.LOWER_RAD, hand.UPPER_RAD, (count, hand.ANGLES))


def test_poses_invert_compose_and_round_trip(seed):
    rng = np.random.default_rng(seed)
    a, b, points = random_poses(rng), random_poses(rng), rng.normal(size=(20, 4, 3))
    assert np.allclose(poses.invert(a) @ a, np.eye(4))
    assert np.allclose(poses.transform(a @ b, points), poses.transform(a, poses.transform(b, points)))
    assert np.allclose(poses.from_xyz_wxyz(poses.to_xyz_wxyz(a)), a)
    assert np.allclose(poses.blend(a, b, np.ones(20)), b)


def test_quaternions_stay_continuous_through_whole_turns(seed):
    axis = Rotation.random(rng=seed).apply([1, 0, 0])
    rows = poses.to_xyz_wxyz(poses.pose(poses.exp(np.outer(np.linspace(0, 15, 200), axis)), np.zeros((200, 3))))
    assert np.abs(np.diff(rows, axis=0)).max() < 0.05


def test_blending_takes_the_short_way(seed):
    axis = Rotation.random(rng=seed).apply([1, 0, 0])
    first, second = (poses.pose(poses.exp(np.radians([turn]) * axis[None]), np.zeros((1, 3))) for turn in (179, -179))
    middle = poses.blend(first, second, np.array([0.5]))
    assert np.degrees(np.linalg.norm(poses.log(middle[:, :3, :3]))) == pytest.approx(180)


def test_lens_round_trip_and_slopes(seed):
    rng = np.random.default_rng(seed)
    fov_deg = rng.uniform(50, 160)
    lens = Lens.from_fov(640, 480, fov_deg, -0.1 * seed)
    assert lens.fov_deg == pytest.approx(fov_deg)
    pixels = rng.uniform(0, (640, 480), (50, 2))
    points = lens.rays(pixels) * rng.uniform(0.2, 3, (50, 1))
    projected, slopes = lens.project_with_jacobian(points)
    assert np.allclose(projected, pixels)
    assert np.allclose(lens.resized(320, 120).project(points), pixels / (2, 4))
    for axis, step in enumerate(1e-6 * np.eye(3)):
        numeric = (lens.project(points + step) - lens.project(points - step)) / 2e-6
        assert np.allclose(numeric, slopes[..., axis], rtol=1e-4, atol=1e-3)


def test_bones_keep_their_lengths_and_the_left_hand_mirrors_the_right(seed):
    angles = random_angles(np.random.default_rng(seed))
    joints = AVERAGE.joints(angles, RIGHT)
    assert np.allclose(np.linalg.norm(joints - joints[:, hand.PARENTS], axis=2)[:, 1:], AVERAGE.bone_lengths_m)
    assert np.allclose(AVERAGE.joints(angles, LEFT), joints * (-1, 1, 1))


def test_skeleton_slopes(seed):
    angles = random_angles(np.random.default_rng(seed))
    joints, slopes = AVERAGE.joints_with_jacobian(angles, seed % 2)
    for index, step in enumerate(1e-7 * np.eye(hand.ANGLES)):
        assert np.allclose((AVERAGE.joints(angles + step, seed % 2) - joints) / 1e-7, slopes[..., index], atol=1e-6)


def test_vitra_angles_pose_the_same_hand(seed):
    """Undoing each bone's chain of rotations gives one zero pose, whatever the angles."""
    angles = random_angles(np.random.default_rng(seed))
    joints, euler = AVERAGE.joints(angles, RIGHT), hand.vitra_angles(angles)
    for slot, base in enumerate((5, 9, 17, 13, 1)):  # index, middle, little, ring, thumb
        turn = Rotation.identity(len(angles))
        for bone in range(3):
            turn = turn * Rotation.from_euler("xyz", euler[:, 3 * slot + bone])
            zero = turn.inv().apply(joints[:, base + bone + 1] - joints[:, base + bone])
            assert np.allclose(zero, zero[0])
            assert zero[0, 0] < -0.6 * np.linalg.norm(zero[0])


def test_bending_is_positive_z_and_closes_the_gripper(seed):
    bent = np.zeros((1, hand.ANGLES))
    bent[0, 6:9] = 0.5 + 0.05 * seed
    assert (hand.vitra_angles(bent) - hand.vitra_angles(0 * bent))[0, :3, 2] == pytest.approx(bent[0, 6:9], abs=0.02)
    assert AVERAGE.joints(bent, RIGHT)[0, 8, 1] < -0.04
    pinch = AVERAGE.joints(0 * bent, RIGHT)
    assert hand.opening(pinch) == 1
    pinch[0, [8, 12]] = pinch[0, 4] + 0.008
    assert hand.opening(pinch) == 0
