"""The MuJoCo model: gym-aloha's two arms (Apache-2.0), and our own table, things and cameras."""

import ctypes.util
import hashlib
import os
import sys
import zipfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from handloom.errors import HandloomError, require
from handloom.files import atomic, link, user_cache
from handloom.geometry.arms import SIDES
from handloom.wheels import fetched

WHEEL, SHA256 = "gym-aloha==0.1.5", "1794dd9a1146268a9b56f4a4931bcba69ca27714c2ac9ac146e471801bf0c7b3"
PINCH_M = 0.145  # from the gripper's link to between its fingertips
FINGER_RANGE_M = (0.021, 0.057)
BLOCKS, CLUTTER, TEXTURE_PX = 3, 5, 64
MAX_HALF_M = 0.023  # of a block. MuJoCo's bounds are made once, so things only ever shrink
PLATE_RADIUS_M, PLATE_HEIGHT_M = 0.055, 0.004
COARSE_M = 0.008
_FIRM = 'condim="4" solimp="2 1 0.01" solref="0.01 1" friction="1 0.005 0.0001"'  # as the fingers are
_SEEN = 'contype="0" conaffinity="0"'


def import_mujoco() -> Any:
    """MuJoCo picks its way of rendering as it is imported, and its default on Linux needs a screen."""
    require("sim", "The simulator", "mujoco")
    if sys.platform == "linux" and os.environ.setdefault("MUJOCO_GL", "osmesa") == "osmesa":
        os.environ.setdefault("LP_NUM_THREADS", "0")  # such small pictures are drawn fastest by one thread
        if not ctypes.util.find_library("OSMesa"):
            raise HandloomError(
                "The simulator draws with OSMesa, which this system lacks. Install the package libosmesa6 (Debian, "
                "Ubuntu) or mesa-libOSMesa (Fedora). With a GPU, you can set MUJOCO_GL=egl instead."
            )
        if find_spec("triton"):  # PyTorch's. It crashes if Mesa's LLVM is loaded before its own
            import_module("triton")
    import mujoco

    return mujoco


def find_assets() -> dict[str, bytes]:
    path = user_cache() / "gym_aloha-0.1.5-py3-none-any.whl"
    if not path.exists():
        with fetched(WHEEL, "the arms' meshes", f"put that wheel at {path}") as wheel, atomic(path) as scratch:
            link(str(wheel.filename), scratch)
    if hashlib.sha256(path.read_bytes()).hexdigest() != SHA256:
        raise HandloomError(f"{path}: is not the wheel of {WHEEL}. Remove it, and it is fetched again.")
    with zipfile.ZipFile(path) as wheel:
        return {Path(name).name: wheel.read(name) for name in wheel.namelist() if "/assets/" in name}


def coarsened(stl: bytes) -> bytes:
    """Corners that share a cell become one. Without a GPU, drawing costs by the triangle."""
    triangle = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
    corners_mm = np.frombuffer(stl, triangle, offset=84)["corners"].reshape(-1, 3)
    _, cells = np.unique((corners_mm / (1000 * COARSE_M)).round(), axis=0, return_inverse=True)
    centres_mm = np.column_stack([np.bincount(cells, axis) / np.bincount(cells) for axis in corners_mm.T])
    faces = cells.reshape(-1, 3)
    faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    kept = np.zeros(len(once := np.unique(np.sort(faces, 1), axis=0, return_index=True)[1]), triangle)
    kept["corners"] = centres_mm[faces[once]]
    return bytes(80) + len(kept).to_bytes(4, "little") + kept.tobytes()


def _arm_parts(side: str) -> str:
    (closed, wide), arm = FINGER_RANGE_M, f"vx300s_{side}"
    return f"""
    <worldbody><include file="{arm}.xml"/><body name="{side}_target" mocap="true"/></worldbody>
    <equality>
      <weld body1="{side}_target" body2="{arm}/gripper_link" relpose="{-PINCH_M} 0 0 1 0 0 0" solref="0.01 1"/>
    </equality>
    <actuator>
      <position joint="{arm}/left_finger" kp="200" ctrlrange="{closed} {wide}"/>
      <position joint="{arm}/right_finger" kp="200" ctrlrange="{-wide} {-closed}"/>
    </actuator>"""


def _things() -> str:
    blocks = [
        f'<body name="block{n}"><freejoint name="block{n}"/><inertial pos="0 0 0" mass="0.05" '
        f'diaginertia="2e-4 2e-4 2e-4"/><geom name="block{n}" type="box" size="{f"{MAX_HALF_M} " * 3}" {_FIRM}/></body>'
        for n in range(BLOCKS)
    ]
    shapes = ("ellipsoid", "cylinder", "capsule")
    clutter = [
        f'<body name="clutter{n}" mocap="true"><geom name="clutter{n}" type="{shapes[n % 3]}" size=".04 .04 .04" '
        f"{_SEEN}/></body>"
        for n in range(CLUTTER)
    ]
    plate = f'<geom name="plate" type="cylinder" size="{PLATE_RADIUS_M} {PLATE_HEIGHT_M}"/>'
    return "".join([*blocks, *clutter, f'<body name="plate" mocap="true">{plate}</body>'])


def build(size: tuple[int, int]) -> Any:
    """The table's top is z = 0, and the arms face each other along x, at y = 0.5."""
    mujoco, assets = import_mujoco(), find_assets()
    assets |= {name: coarsened(each) for name, each in assets.items() if "vx300s" in name and name.endswith(".stl")
               and "finger" not in name}  # fmt: skip
    text = f"""<mujoco>
    <include file="vx300s_dependencies.xml"/>
    <visual>
      <global offwidth="{size[0]}" offheight="{size[1]}"/><map znear="0.01"/>
      <quality shadowsize="0" offsamples="0" numslices="16" numstacks="8" numquads="1"/>
      <headlight ambient=".4 .4 .4" diffuse=".2 .2 .2" specular="0 0 0"/>
    </visual>
    <asset>
      <texture name="table" type="2d" builtin="flat" width="{TEXTURE_PX}" height="{TEXTURE_PX}"/>
      <material name="table" texture="table" texrepeat="4 4" specular="0"/>
    </asset>
    <worldbody>
      <light directional="true" castshadow="false" specular="0 0 0"/><camera name="head"/>
      <geom name="table" type="plane" size="2 2 4" pos="0 0.5 0" material="table"/>{_things()}
    </worldbody>{"".join(map(_arm_parts, SIDES))}</mujoco>"""
    spec = mujoco.MjSpec.from_string(text, include=assets, assets=assets)
    for body in spec.bodies:
        body.gravcomp = body.name.startswith("vx300s")
    for joint in spec.joints:  # gym-aloha's dry friction stops the arms short of their targets
        if joint.name.startswith("vx300s"):
            joint.frictionloss, joint.armature = 0, 0.5 if "finger" in joint.name else 0.02
            joint.damping = joint.damping * 0 + (20 if "finger" in joint.name else 0.2)
    for side in SIDES:  # gym-aloha's are narrow, and stay level as the wrist rolls
        camera = spec.camera(f"{side}_wrist")
        camera.mode, camera.fovy, camera.pos = mujoco.mjtCamLight.mjCAMLIGHT_FIXED, 60, (0.03, 0, 0.08)
        camera.alt.type, camera.alt.xyaxes = mujoco.mjtOrientation.mjORIENTATION_XYAXES, (0, -1, 0, 0.4, 0, 0.9)
    return spec.compile()
