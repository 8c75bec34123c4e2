"""One arm of a URDF or MJCF model, through MuJoCo."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from handloom.errors import HandloomError, require
from handloom.geometry.poses import pose

DAMPING = 1e-4
METRES_PER_RAD = 0.1  # how the solver trades position against rotation
SOLVED = 1e-4
FRESH_STARTS = 12


@cache
def _load(file: Path, _version: int) -> Any:
    import mujoco

    try:
        # From text, so that any file name will do. Shapes are dropped, as their meshes are rarely at hand.
        is_urdf = b"<robot" in file.read_bytes()
        spec = mujoco.MjSpec.from_string(file.read_text("utf-8-sig")) if is_urdf else mujoco.MjSpec.from_file(str(file))
        kinds = (
            "keys",
            "sensors",
            "actuators",
            "tendons",
            "equalities",
            "pairs",
            "geoms",
            "meshes",
            "materials",
            "textures",
        )
        for element in [each for kind in kinds for each in getattr(spec, kind)]:
            spec.delete(element)
        spec.compiler.fusestatic, spec.compiler.balanceinertia = False, True
        spec.compiler.boundmass = spec.compiler.boundinertia = 1e-3
        return spec.compile()
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise HandloomError(
            f"{file}: is no URDF or MJCF that MuJoCo reads ({cause}). Expand a xacro file first."
        ) from error


def load_chain(file: Path, tool: str | None, joints: tuple[str, ...]) -> "Chain":
    require("sim", "A robot's model", "mujoco")
    return Chain(_load(file, file.stat().st_mtime_ns), file, tool, joints)


class Chain:
    """The joints from the base to a tool."""

    def __init__(self, model: Any, file: Path, tool: str | None, joints: tuple[str, ...]) -> None:
        import mujoco

        self.mujoco, self.model, self.data = mujoco, model, mujoco.MjData(model)
        bodies = [model.body(number).name for number in range(1, model.nbody)]
        sites = [model.site(number).name for number in range(model.nsite)]
        ends = [name for number, name in enumerate(bodies, 1) if number not in model.body_parentid]
        tool = tool or (ends[0] if len(ends) == 1 else None)
        if not tool or tool not in bodies + sites:
            finding = f"has no link or site {tool!r}" if tool else "ends in several links"
            raise HandloomError(f"{file}: {finding}. Give --tool one of: {', '.join(filter(None, bodies + sites))}.")
        self.tool = self.data.site(tool) if tool in sites else self.data.body(tool)
        self.body = body = int(model.site(tool).bodyid[0] if tool in sites else model.body(tool).id)
        path: list[int] = []
        while body:
            path, body = [*np.flatnonzero(model.jnt_bodyid == body).tolist(), *path], model.body_parentid[body]
        movable = {
            model.joint(each).name: each for each in path if model.jnt_type[each] >= mujoco.mjtJoint.mjJNT_SLIDE.value
        }
        if unknown := [name for name in joints if name not in movable]:
            raise HandloomError(
                f"{file}: {unknown[0]} is no joint on the way to {tool}. There are: {', '.join(movable)}."
            )
        self.names = list(joints or movable)
        numbers = [movable[name] for name in self.names]
        self.positions, self.speeds = model.jnt_qposadr[numbers], model.jnt_dofadr[numbers]
        self.low, self.high = np.where(model.jnt_limited[numbers, None], model.jnt_range[numbers], [-np.inf, np.inf]).T

    def _move(self, joints_rad: np.ndarray) -> None:
        self.data.qpos[self.positions] = joints_rad
        self.mujoco.mj_kinematics(self.model, self.data)

    def base_from_tool(self, joints_rad: Float[np.ndarray, "time joint"]) -> Float[np.ndarray, "time 4 4"]:
        rotations, positions_m = np.zeros((len(joints_rad), 9)), np.zeros((len(joints_rad), 3))
        for row, joints in enumerate(joints_rad):
            self._move(joints)
            rotations[row], positions_m[row] = self.tool.xmat, self.tool.xpos
        return pose(rotations.reshape(-1, 3, 3), positions_m)

    def _solve(self, target: np.ndarray, joints: np.ndarray, steps: int) -> tuple[float, np.ndarray, np.ndarray]:
        """Damped least squares. Gives the cost, the joints, and the error in metres and radians."""
        slopes, error, quat = np.zeros((6, self.model.nv)), np.zeros(6), np.zeros(4)
        weights = np.repeat([1, METRES_PER_RAD], 3)
        for step in range(steps + 1):
            self._move(joints)
            error[:3] = target[:3, 3] - self.tool.xpos
            self.mujoco.mju_mat2Quat(quat, (target[:3, :3] @ self.tool.xmat.reshape(3, 3).T).ravel())
            self.mujoco.mju_quat2Vel(error[3:], quat, 1)
            cost = float(np.linalg.norm(error * weights))
            if cost < SOLVED or step == steps:
                break
            self.mujoco.mj_comPos(self.model, self.data)
            self.mujoco.mj_jac(self.model, self.data, slopes[:3], slopes[3:], self.tool.xpos, self.body)
            jacobian = slopes[:, self.speeds] * weights[:, None]
            normal = jacobian @ jacobian.T + (DAMPING + cost**2) * np.eye(6)
            joints = np.clip(joints + jacobian.T @ np.linalg.solve(normal, error * weights), self.low, self.high)
        return cost, joints, np.linalg.norm(error.reshape(2, 3), axis=1)

    def follow(
        self, base_from_tool: Float[np.ndarray, "time 4 4"]
    ) -> tuple[Float[np.ndarray, "time joint"], Float[np.ndarray, "time 2"]]:
        """Joints that trace a path without changing posture, and how far they miss in metres and radians.

        An arm can reach the first pose in several postures, so each is tried along a sketch of the path."""
        rng, bounds = np.random.default_rng(0), (np.maximum(self.low, -np.pi), np.minimum(self.high, np.pi))
        starts = [np.clip(0, self.low, self.high), *rng.uniform(*bounds, (FRESH_STARTS, len(self.names)))]
        sketch = base_from_tool[:: 1 + len(base_from_tool) // 16]

        def traced(path: np.ndarray, joints: np.ndarray, steps: int) -> list[tuple[float, np.ndarray, np.ndarray]]:
            solved = [self._solve(path[0], joints, 100)]
            for target in path[1:]:
                solved.append(self._solve(target, solved[-1][1], steps))
            return solved

        def strain(start: np.ndarray) -> tuple[int, float]:
            costs, joints, _ = zip(*traced(sketch, start, 25), strict=True)
            return sum(cost > 10 * SOLVED for cost in costs), np.abs(np.diff(joints, axis=0)).sum() + 100 * sum(costs)

        _, joints, misses = zip(*traced(base_from_tool, min(starts, key=strain), 15), strict=True)
        return np.array(joints), np.array(misses)
