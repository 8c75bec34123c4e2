"""The running simulation. An arm's pose is that of the point between its fingertips, which point along x."""

import atexit
from functools import cache

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handloom.evaluation.sim import model as parts
from handloom.evaluation.sim.layout import Layout
from handloom.geometry.arms import SIDES
from handloom.loading.mixfile import VIEWS
from handloom.video.images import Rgb

SIZE = (160, 128)
DOWN_WXYZ = Rotation.from_euler("YZ", [(90, 0), (-90, 180)], degrees=True).as_quat(scalar_first=True)
LIMITS_M = np.array([[-0.6, 0.1, 0.0], [0.6, 0.9, 0.6]])  # a wild command must not blow the physics up
_BENT_RAD = (0, -0.5, 0.6, 0, 1.4, 0)
_SETTLING_S = 0.4


class World:
    def __init__(self, size: tuple[int, int]) -> None:
        self.mujoco = mujoco = parts.import_mujoco()
        self.model, self.size = parts.build(size), size
        self.data, self.scene = mujoco.MjData(self.model), mujoco.MjvScene(self.model, 200)
        self.gl = mujoco.GLContext(*size)
        atexit.register(self.gl.free)  # later, the library that frees it is gone
        self.gl.make_current()
        self.context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self.options, self.camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self.options.sitegroup[:], self.camera.type = 0, mujoco.mjtCamera.mjCAMERA_FIXED
        self.targets = [self._mocap(f"{side}_target") for side in SIDES]
        self.fingers = [
            {self.model.geom(f"vx300s_{side}/10_{finger}_gripper_finger").id for finger in SIDES} for side in SIDES
        ]
        self.command = np.zeros((2, 8))

    def _mocap(self, name: str) -> int:
        return int(self.model.body(name).mocapid[0])

    def reset(self, layout: Layout) -> None:
        model, data, self.layout = self.model, self.data, layout
        self.mujoco.mj_resetData(model, data)
        self._dress(layout)
        data.mocap_pos[self._mocap("plate"), :2] = layout.plate_m
        for number in range(parts.BLOCKS):  # out of the way while the arms swing to their start
            data.joint(f"block{number}").qpos[:3] = (number, 2, parts.MAX_HALF_M)
        for side in SIDES:
            first = model.joint(f"vx300s_{side}/waist").qposadr[0]
            data.qpos[first : first + 8] = (*_BENT_RAD, parts.FINGER_RANGE_M[1], -parts.FINGER_RANGE_M[1])
        self.mujoco.mj_forward(model, data)
        self.command = self.state().reshape(2, 8)
        for _ in range(2):
            self.step(np.column_stack([layout.starts_m, DOWN_WXYZ, [1, 1]]).ravel(), _SETTLING_S / 2)
        for number, (place_m, yaw, half_m) in enumerate(
            zip(layout.blocks_m, layout.yaws_rad, layout.halves_m, strict=True)
        ):
            block = data.joint(f"block{number}")
            block.qpos, block.qvel = (*place_m, half_m, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)), 0
        self.mujoco.mj_forward(model, data)

    def _dress(self, layout: Layout) -> None:
        model = self.model
        for number in range(parts.BLOCKS):
            block = model.geom(f"block{number}")
            block.size, block.rgba[:3] = layout.halves_m[number], layout.colours[number]
        self.data.mocap_pos[[self._mocap(f"clutter{number}") for number in range(parts.CLUTTER)]] = (0, 0, -1)
        for number, thing in enumerate(layout.clutter):
            geom = model.geom(f"clutter{number}")
            self.data.mocap_pos[self._mocap(geom.name)], geom.size, geom.rgba[:3] = (
                (*thing[:2], 0),
                thing[2:5],
                thing[5:],
            )
        model.geom("plate").rgba[:3], (model.light_dir[0], model.light_diffuse[0]) = layout.plate_colour, layout.light
        camera, (eye_m, seen_m) = model.camera("head"), layout.camera_m
        turn, _ = Rotation.align_vectors([eye_m - seen_m, (0, 1, 0)], [(0, 0, 1), (0, 1, 0)], weights=[np.inf, 1])
        camera.pos, camera.quat, camera.fovy = eye_m, turn.as_quat(scalar_first=True), layout.fov_deg
        model.tex_data[:] = layout.table.ravel()
        self.gl.make_current()
        self.mujoco.mjr_uploadTexture(model, self.context, 0)

    def step(self, action: Float[np.ndarray, " 16"], duration_s: float) -> None:
        """The targets glide there, as a controller between a policy and its motors has them do."""
        before, after = self.command, action.reshape(2, 8).astype(float)
        after[:, :3] = after[:, :3].clip(*LIMITS_M)
        after[:, 3:7] *= np.where((after[:, 3:7] * before[:, 3:7]).sum(1, keepdims=True) < 0, -1, 1)
        closed_m, wide_m = parts.FINGER_RANGE_M
        self.data.ctrl = np.outer(closed_m + (wide_m - closed_m) * after[:, 7].clip(0, 1), (1, -1)).ravel()
        ticks = max(round(duration_s / self.model.opt.timestep), 1)
        for part in np.array_split(np.arange(1, ticks + 1), -(-ticks // 5)):
            now = before + (after - before) * part[-1] / ticks
            self.data.mocap_pos[self.targets], self.data.mocap_quat[self.targets] = now[:, :3], now[:, 3:7]
            self.mujoco.mj_step(self.model, self.data, len(part))
        self.command = after

    def state(self) -> Float[np.ndarray, " 16"]:
        values, (closed_m, wide_m) = [], parts.FINGER_RANGE_M
        for side, down in zip(SIDES, DOWN_WXYZ, strict=True):
            link = self.data.body(f"vx300s_{side}/gripper_link")
            apart_m = sum(abs(self.data.joint(f"vx300s_{side}/{finger}_finger").qpos[0]) for finger in SIDES) / 2
            values += [*link.xpos + parts.PINCH_M * link.xmat[::3], *link.xquat * np.copysign(1, link.xquat @ down)]
            values += [np.clip((apart_m - closed_m) / (wide_m - closed_m), 0, 1)]
        return np.array(values)

    def block_m(self, number: int) -> Float[np.ndarray, " 3"]:
        return np.array(self.data.body(f"block{number}").xpos)

    def touching(self, block: int) -> set[int]:
        """The geoms."""
        own, pairs = self.model.geom(f"block{block}").id, self.data.contact.geom
        return set(pairs[(pairs == own).any(1)].ravel().tolist()) - {own}

    def picture(self, view: str) -> Rgb:
        mujoco, rgb = self.mujoco, np.empty((*self.size[::-1], 3), np.uint8)
        self.camera.fixedcamid, area = self.model.camera(view).id, mujoco.MjrRect(0, 0, *self.size)
        self.gl.make_current()
        mujoco.mjv_updateScene(
            self.model, self.data, self.options, None, self.camera, mujoco.mjtCatBit.mjCAT_ALL, self.scene
        )
        mujoco.mjr_render(area, self.scene, self.context)
        mujoco.mjr_readPixels(rgb, None, area, self.context)
        return rgb[::-1].copy()

    def pictures(self) -> dict[str, Rgb]:
        return {view: self.picture(view) for view in VIEWS}


@cache
def shared_world(size: tuple[int, int] = SIZE) -> World:
    """One for each process, as it takes longer to build than an episode does to run."""
    return World(size)
