"""Rendered reaches of a twelve-joint robot hand, in the files of VITRA-TeleData."""

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from handloom.evaluation import reach, scenes
from handloom.geometry.poses import pose
from handloom.loading.handmap import HandMap
from tests.footage import encode

XHAND = HandMap.open("xhand")
SQUEEZE_RAD = 0.05  # by which a command runs ahead of the next state


def as_rotvec(poses):
    return np.hstack([poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_rotvec()])


def record(root, number):
    """The camera stands somewhere else in each episode. Returns the true `camera_from_wrist` and joints."""
    table = scenes.Table((2, number))
    goal, motion = table.reach()
    wrists, rows = motion.camera_from_wrist[:, 1], len(motion)
    joints = XHAND.to_robot(motion.finger_angles[:, 1].reshape(rows, -1), np.zeros(12))
    fingers = np.where(XHAND.known, XHAND.to_human(joints), reach.OPEN_RAD)
    drawn = np.array([reach.joints_m(*each) for each in zip(wrists, fingers, strict=True)])
    encode(root / f"videos/{number:06d}.mp4", scenes.film(table, drawn, reach.METAL, np.arange(rows)))
    base_from_camera = pose(Rotation.random(rng=table.rng).as_matrix(), table.rng.uniform(-1, 1, 3))
    own = {
        "state/{}_hand_mount_pose": as_rotvec(base_from_camera @ wrists),
        "state/{}_hand_mount_pose_in_cam": as_rotvec(wrists),
        "state/{}_hand_joint": joints,
        "action/{}_hand_joint": np.vstack([joints[1:], joints[-1:]]) + SQUEEZE_RAD,
        "mask/{}_hand": np.ones(rows, bool),
        "kinematics/head_camera_to_{}_arm_base": base_from_camera,
    }
    (root / "annotation").mkdir(exist_ok=True)
    with h5py.File(root / f"annotation/{number:06d}.h5", "w") as file:
        for name, values in own.items():
            file[name.format("right")], file[name.format("left")] = values, np.zeros_like(values)
        file["meta/instruction"], file["meta/fps"] = goal.prompt, float(scenes.FPS)
        file["observation/camera/intrinsics"] = table.lens.matrix - np.outer([0.5, 0.5, 0], [0, 0, 1])
    return wrists, joints
