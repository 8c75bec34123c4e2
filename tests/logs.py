"""Robot logs, each written with its format's own library, and a camera that moves through a room."""

import json
import pickle
import shutil

import cv2
import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from tests.datasets import frames, poses, waves
from tests.footage import encode

RED = np.full((48, 96, 3), (200, 40, 20), np.uint8)
URDF = """<robot name="arm">
  <link name="base"><visual><geometry><mesh filename="package://arm/absent.stl"/></geometry></visual>
    <collision><geometry><mesh filename="package://arm/absent.stl"/></geometry></collision></link>
  {}
  <link name="tip"/>
  <joint name="flange" type="fixed"><parent link="link5"/><child link="tip"/><origin xyz="0.1 0 0"/></joint>
</robot>"""
# Name, axis, and the offset from the joint before.
ARM = [
    ("waist", 2, (0, 0, 0.1)),
    ("shoulder", 1, (0, 0, 0.1)),
    ("elbow", 1, (0, 0, 0.35)),
    ("forearm_roll", 0, (0.2, 0, 0)),
    ("wrist_angle", 1, (0.15, 0, 0)),
    ("wrist_rotate", 0, (0.05, 0, 0)),
]


def write_urdf(path):
    joints = [
        f'<link name="link{n}"/><joint name="{name}" type="revolute"><parent link="{f"link{n - 1}" if n else "base"}"/>'
        f'<child link="link{n}"/><origin xyz="{x} {y} {z}"/><axis xyz="{" ".join(map(str, np.eye(3)[axis]))}"/>'
        '<limit lower="-3" upper="3" effort="1" velocity="3"/></joint>'
        for n, (name, axis, (x, y, z)) in enumerate(ARM)
    ]
    path.write_text(URDF.format("\n".join(joints)))
    return path


def tip_pose(joints_rad):
    """Of that arm, worked out by hand: positions and rotations."""
    position, rotation = np.zeros((len(joints_rad), 3)), Rotation.identity(len(joints_rad))
    for (_, axis, offset), angles in zip(ARM, joints_rad.T, strict=True):
        position = position + rotation.apply(offset)
        rotation = rotation * Rotation.from_rotvec(angles[:, None] * np.eye(3)[axis])
    return position + rotation.apply([0.1, 0, 0]), rotation


def jpegs(pictures):
    """RGB handed to OpenCV's encoder, as RoboTwin and Mobile ALOHA do."""
    return [cv2.imencode(".jpg", rgb)[1].tobytes() for rgb in pictures]


def write_hdf5(path, arrays, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip" if np.ndim(values) == 4 else None)
    return path


def aloha(path, seed=0, rows=100, pictures=None, edit=None, compress=False):
    joints = 0.5 * waves(np.random.default_rng(seed), rows + 2, 14, 50) + 0.5
    pictures = frames(0, rows) if pictures is None else pictures
    if compress:
        stored = jpegs(pictures)
        pictures = [np.frombuffer(each.ljust(max(map(len, stored)), b"\0"), np.uint8) for each in stored]
    arrays = {
        "observations/qpos": joints[:-2].copy(),
        "action": joints[2:].copy(),
        "observations/qvel": joints[:-2] * 0,
    }
    arrays["observations/images/cam_high"] = np.array(pictures)
    if edit:
        edit(arrays)
    write_hdf5(path, arrays, sim=False, compress=compress)
    return arrays


def robotwin(folder, rows=40):
    rng, arrays = np.random.default_rng(0), {}
    for side in ("left", "right"):
        arrays[f"endpose/{side}_endpose"] = poses(rng, rows, 17)[:, [0, 1, 2, 6, 3, 4, 5]]
        arrays[f"endpose/{side}_gripper"] = arrays[f"joint_action/{side}_gripper"] = np.linspace(1, 0, rows)
        arrays[f"joint_action/{side}_arm"] = waves(rng, rows, 6, 17)
    for camera in ("head", "left", "right"):
        arrays[f"observation/{camera}_camera/rgb"] = np.array(jpegs([RED] * rows), "S")
    write_hdf5(folder / "data/episode0.hdf5", arrays)
    (folder / "instructions").mkdir()
    (folder / "instructions/episode0.json").write_text(json.dumps({"seen": ["Stack", "Pile"], "unseen": ["Heap"]}))
    encode(folder / "video/episode0.mp4", [RED] * 3)
    return arrays


def agibot(root, episode, rows=45, state_mm=(120, 0), edit=None):
    """`state_mm` is what the gripper reads when open and closed."""
    rng, closing = np.random.default_rng(episode), np.tile(np.linspace(0, 1, rows)[:, None], 2)
    both = np.stack([poses(rng, rows + 1), poses(rng, rows + 1)], 1)
    arrays = {"timestamp": 1_700_000_000 * 10**9 + np.arange(rows) * 33_333_333, "action/robot/velocity": np.zeros(0)}
    for role, part in (("state", both[:-1]), ("action", both[1:])):
        arrays |= {f"{role}/end/position": part[..., :3], f"{role}/end/orientation": part[..., 3:]}
        arrays[f"{role}/joint/position"] = waves(rng, rows, 14)
    arrays |= {"action/effector/position": closing, "state/effector/position": np.interp(closing, [0, 1], state_mm)}
    if edit:
        edit(arrays)
    write_hdf5(root / f"proprio_stats/327/{episode}/proprio_stats.h5", arrays)
    for camera in ("head", "hand_left", "hand_right"):
        encode(root / f"observations/327/{episode}/videos/{camera}_color.mp4", frames(episode, rows))
    listing = root / "task_info/task_327.json"
    listing.parent.mkdir(exist_ok=True)
    steps = [{"start_frame": 5, "end_frame": 30, "action_text": "Take the pear.", "skill": "Pick"}]
    entry = {"task_name": "Shop", "init_scene_text": "A shelf.", "label_info": {"action_config": steps}}
    listing.write_text(json.dumps([entry | {"episode_id": number} for number in range(9)]))
    return arrays


def umi_store(path, episodes):
    """Each episode is a list of arms, each xyz and xyzw with its camera's pictures. Written as UMI does: Zarr 2."""
    import imagecodecs.numcodecs
    import zarr

    imagecodecs.numcodecs.register_codecs(verbose=False)
    folder = path.with_name("unzipped") if path.suffix == ".zip" else path
    group = zarr.open_group(folder, mode="w", zarr_format=2)
    data = group.create_group("data")
    group.create_group("meta").create_array("episode_ends", data=np.cumsum([len(arms[0][0]) for arms in episodes]))
    for arm in range(len(episodes[0])):
        pose, pictures = (np.concatenate([arms[arm][part] for arms in episodes]) for part in (0, 1))
        data.create_array(f"robot{arm}_eef_pos", data=pose[:, :3].astype("f4"))
        data.create_array(
            f"robot{arm}_eef_rot_axis_angle", data=Rotation.from_quat(pose[:, 3:]).as_rotvec().astype("f4")
        )
        data.create_array(f"robot{arm}_gripper_width", data=np.full((len(pose), 1), 0.045 / (1 + arm), "f4"))
        codec = imagecodecs.numcodecs.Jpegxl(level=99, effort=1, numthreads=1)
        data.create_array(f"camera{arm}_rgb", data=pictures, chunks=(1, *pictures.shape[1:]), compressors=codec)
    if folder != path:
        shutil.make_archive(path.with_suffix(""), "zip", folder)
        shutil.rmtree(folder)
    return path


def umi_session(folder, planned):
    """Four demos, of which SLAM followed the first two."""
    rng, plan = np.random.default_rng(0), []
    for number in range(4):
        demo, pose = folder / f"demos/demo_C3_{number}", poses(rng, 80, 60)
        encode(demo / "raw_video.mp4", frames(100 * number, 80), 60)
        if number < 2:
            lines = [
                f"{row},{row / 60},2,{str(row < 6).lower()},false,{','.join(map(str, each))}"
                for row, each in enumerate(pose)
            ]
            header = "frame_idx,timestamp,state,is_lost,is_keyframe,x,y,z,q_x,q_y,q_z,q_w"
            (demo / "camera_trajectory.csv").write_text("\n".join([header, *lines]))
            tcp = np.hstack([pose[10:, :3], Rotation.from_quat(pose[10:, 3:]).as_rotvec()])
            camera = {"video_path": f"{demo.name}/raw_video.mp4", "video_start_end": (np.int64(10), np.int64(80))}
            plan.append({"grippers": [{"tcp_pose": tcp, "gripper_width": np.full(70, 0.09)}], "cameras": [camera]})
    if planned:
        (folder / "dataset_plan.pkl").write_bytes(pickle.dumps(plan, 4))
    return folder


def wandering(seed, rows, fps):
    """A camera's path with starts and stops: xyz and xyzw."""
    rng = np.random.default_rng(seed)
    speeds = cv2.GaussianBlur(rng.normal(size=(rows, 6)), (1, 0), 0, sigmaY=0.12 * fps)
    speeds *= np.abs(cv2.GaussianBlur(rng.normal(size=(rows, 1)), (1, 0), 0, sigmaY=0.2 * fps))
    path = speeds.cumsum(0) / speeds.std() / fps
    return np.hstack([0.03 * path[:, :3], Rotation.from_rotvec(0.25 * path[:, 3:]).as_quat()])


def seen_from(path, side=96):
    """A patterned wall, 0.6 m in front of the origin."""
    wall = cv2.resize(np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8), (800, 800), interpolation=0)
    lens = np.array([[side / 2, 0, side / 2], [0, side / 2, side / 2], [0, 0, 1]])
    on_wall = np.array([[0.005, 0, -2], [0, 0.005, -2], [0, 0, 0.6]])
    return np.array(
        [
            cv2.warpPerspective(
                wall,
                lens @ Rotation.from_quat(pose[3:]).as_matrix().T @ (on_wall - np.outer(pose[:3], [0, 0, 1])),
                (side, side),
                borderMode=cv2.BORDER_REFLECT,
            )
            for pose in path
        ]
    )
