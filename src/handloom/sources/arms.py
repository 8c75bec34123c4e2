"""Turns a log's values into the 16-value layout, or into joints. Units, orders and directions change here alone."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from handloom.errors import BadInput
from handloom.geometry.arms import SIDES, continuous
from handloom.geometry.kinematics import Chain, load_chain
from handloom.geometry.poses import from_xyz_wxyz, to_xyz_wxyz
from handloom.geometry.rotations import to_rotation, width_of
from handloom.lerobot.channels import Channel, find_channels, side_of
from handloom.lerobot.layout import ACTION, ARM_FEATURES, ARM_SIZE, STATE, VALID_ACTION, VALID_STATE, Features, vector
from handloom.lerobot.selection import select
from handloom.sources.logs import Log
from handloom.sources.mapping import METRES, RADIANS, ROLES, ArmMapping, Model, Values

ABSENT_ARM = np.array([0, 0, 0, 1, 0, 0, 0, 1.0])  # an arm without a gripper counts as open too
SENTINEL = 1e9
COLUMNS = {"state": STATE, "action": ACTION}
MASKS = {"state": VALID_STATE, "action": VALID_ACTION}
TO_CHECK = {
    "position": "CHECK: x, y, z",
    "rotation_format": "CHECK: wxyz, xyzw, axis_angle, euler_xyz, matrix or 6d",
    "length_unit": "CHECK: m, cm or mm",
    "angle_unit": "CHECK: rad, deg or ticks",
    "gripper_closed": "CHECK: swap these two if a larger value means closed",
}


class NeedsMapping(BadInput):
    def __init__(self, finding: str, example: str) -> None:
        super().__init__("mapping", finding)
        self.args, self.example = (finding, example), example

    @classmethod
    def about(cls, doubts: tuple[str, ...], draft: ArmMapping) -> "NeedsMapping":
        return cls(f"does not state {' or '.join(doubts)}. Give a --mapping.", draft.as_toml(TO_CHECK))


@dataclass(frozen=True, kw_only=True)
class Laid:
    columns: dict[str, np.ndarray]  # also some that only the rules read
    features: Features  # those to store
    channels: list[Channel]
    commanded: np.ndarray  # by value of the action: False where the next state stands in
    units_known: bool = True
    modality: dict[str, Any] | None = None
    models: dict[str, Model] = field(default_factory=dict)  # by side


def chain_of(model: Model) -> Chain:
    return load_chain(model.file, model.tool, model.joints)


def lay_out(log: Log, given: ArmMapping, model: Model | None, sentinel: float) -> Laid:
    """`model` is for each arm that has none of its own."""
    mapping = given.over(log.mapping)
    models: dict[str, Model] = {side: own for side in SIDES if (own := getattr(mapping, side).model or model)}
    if log.modality is not None and not (models or given.selects):
        return _as_stored(log)
    if not given.selects and (log.doubts or not mapping.selects):
        raise NeedsMapping.about(log.doubts or ("which values are whose",), log.mapping)
    arms = {(side, role): values for side, role, values in mapping.parts()}
    present = [side for side in SIDES if (side, "state") in arms]
    if not present or not all(arms[side, "state"].position or arms[side, "state"].joints for side in present):
        raise BadInput("mapping", "gets no state from the mapping. Give each arm's state a position, or joints.")
    reader = _Reader(log, sentinel)
    posed = all(arms[side, "state"].position or side in models for side in present)
    laid = (_as_poses if posed else _as_joints)(reader, {key: arms[key] for key in arms if key[0] in present}, models)
    flags = np.all([reader.read(each)[0].min(1) > 0 for each in mapping.valid], 0) * np.ones(len(log), bool)
    for role in ROLES:
        own = log.valid.get(role, np.ones((len(log), 2), bool))
        laid.columns[MASKS[role]] = own & flags[:, None] & [side in present for side in SIDES]
    return laid


def _as_stored(log: Log) -> Laid:
    has_action = ACTION in log.columns
    stored = {STATE: STATE, ACTION: ACTION if has_action else STATE}
    features = {
        key: {
            "dtype": log.columns[name].dtype.name,
            "shape": [log.columns[name].shape[1]],
            "names": log.names.get(name),
        }
        for key, name in stored.items()
    }
    columns = {key: log.columns[name] for key, name in stored.items()}
    columns |= {MASKS[role]: log.valid.get(role, np.ones((len(log), 2), bool)) for role in ROLES}
    return Laid(
        columns=columns,
        features=features,
        channels=[each for each in find_channels(features, log.modality or {}) if has_action or each.role == "state"],
        commanded=np.full(columns[ACTION].shape[1], has_action),
        units_known=False,
        modality=dict(log.modality or {}),
    )


@dataclass
class _Reader:
    log: Log
    sentinel: float
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    channels: list[Channel] = field(default_factory=list)

    def read(self, selector: str, width: int | None = None) -> tuple[np.ndarray, list[str]]:
        values, names = select(selector, self.log.columns, self.log.names)
        if width not in (None, values.shape[1]):
            raise BadInput("wrong_dimension", f"has {values.shape[1]} values in {selector}, where {width} are needed.")
        return values, names

    def _converted(self, stored: np.ndarray, converted: np.ndarray) -> np.ndarray:
        """A placeholder stays one, or the rules could not tell it from a pose."""
        converted = np.where(
            (np.abs(stored) >= self.sentinel).any(1, keepdims=True), max(SENTINEL, self.sentinel), converted
        )
        return np.where(np.isfinite(stored).all(1, keepdims=True), converted, np.nan)

    def joints_rad(self, side: str, role: Any, values: Values) -> tuple[np.ndarray, list[str]]:
        assert values.joints
        stored, names = self.read(values.joints)
        if any(len(each) not in (0, stored.shape[1]) for each in (values.joint_zeros, values.joint_signs)):
            raise BadInput("mapping", f"has {stored.shape[1]} joints, so joint_zeros and joint_signs need as many.")
        angles = (stored - (values.joint_zeros or 0)) * (values.joint_signs or 1) * RADIANS[values.angle_unit]
        column = f"{side} {role} joints"
        self.columns[column] = self._converted(stored, angles)
        place = {"column": column, "start": 0, "stop": stored.shape[1], "label": column}
        self.channels.append(Channel(role=role, kind="joint", side=side, **place))
        return self.columns[column], names

    def gripper(self, values: Values) -> np.ndarray:
        assert values.gripper
        stored = self.read(values.gripper, 1)[0]
        return self._converted(stored, (stored - values.gripper_closed) / (values.gripper_open - values.gripper_closed))

    def pose(self, values: Values) -> np.ndarray:
        assert values.position
        assert values.rotation
        assert values.rotation_format
        position, format = self.read(values.position, 3)[0], values.rotation_format
        stored = self.read(values.rotation, width_of(format))[0]
        if format in ("wxyz", "xyzw"):  # as they are, so that the rules see a wrong length
            quat_wxyz = stored if format == "wxyz" else np.roll(stored, 1, 1)
        else:
            usable = np.where(np.abs(stored) < self.sentinel, stored, 0)
            usable *= RADIANS[values.angle_unit] if stored.shape[1] == 3 else 1
            quat_wxyz = to_rotation(usable, format).as_quat(scalar_first=True)
            if stored.shape[1] > 3:  # a matrix that is no rotation must not pass for the nearest one
                quat_wxyz *= np.linalg.norm(usable[:, :3], axis=1, keepdims=True)
        position_m = self._converted(position, position * METRES[values.length_unit])
        return np.hstack([position_m, self._converted(stored, quat_wxyz)])


def _as_poses(reader: _Reader, arms: dict[tuple[str, str], Values], models: dict[str, Model]) -> Laid:
    rows, commanded = len(reader.log), np.zeros((2, ARM_SIZE), bool)
    vectors = {role: np.tile(ABSENT_ARM, (rows, 2, 1)) for role in ROLES}
    for (side, role), values in arms.items():
        arm, known = vectors[role][:, SIDES.index(side)], np.zeros(ARM_SIZE, bool)
        joints = reader.joints_rad(side, role, values) if values.joints else None
        if values.position:
            arm[:, :7], known[:7] = reader.pose(values), True
        elif joints and not arms[side, "state"].position:
            arm[:, :7], known[:7] = _tool_poses(models[side], *joints, reader.sentinel), True
        if values.gripper:
            arm[:, 7:], known[7] = reader.gripper(values), True
        arm[:, 3:7] = continuous(arm[:, 3:7])
        if role == "action":
            commanded[SIDES.index(side)] = known
    columns = {COLUMNS[role]: vectors[role].reshape(rows, -1) for role in ROLES}
    channels = [
        each for each in find_channels(ARM_FEATURES, {}) if each.role == "state" or commanded.ravel()[each.start]
    ]
    return Laid(
        columns=columns | reader.columns,
        features=ARM_FEATURES,
        channels=channels + reader.channels,
        commanded=commanded.ravel(),
        models={side: model for side, model in models.items() if (side, "state") in arms},
    )


def _tool_poses(model: Model, joints_rad: np.ndarray, names: list[str], sentinel: float) -> np.ndarray:
    chain = chain_of(model)
    plain = [name.removesuffix(".pos") for name in names]
    if not model.joints and set(chain.names) <= set(plain):
        joints_rad = joints_rad[:, [plain.index(name) for name in chain.names]]
    if joints_rad.shape[1] != len(chain.names):
        finding = f"has {joints_rad.shape[1]} joints, but {model.file.name} has {len(chain.names)} up to its tool"
        raise BadInput("wrong_dimension", f"{finding} ({', '.join(chain.names)}). Set the model's tool or joints.")
    usable = np.where(np.abs(joints_rad) < sentinel, joints_rad, 0)  # the rules see the joints themselves
    return to_xyz_wxyz(from_xyz_wxyz(np.array([model.base], float)) @ chain.base_from_tool(usable))


def _as_joints(reader: _Reader, arms: dict[tuple[str, str], Values], models: dict[str, Model]) -> Laid:
    parts: dict[str, dict[tuple[str, str], np.ndarray]] = {role: {} for role in ROLES}
    names, two_arms = [], len({side for side, _ in arms}) == 2
    for (side, role), values in arms.items():
        own: list[str] = []
        if values.joints:
            parts[role][side, "joints"], own = reader.joints_rad(side, role, values)
            own = own or [f"joint_{number}" for number in range(parts[role][side, "joints"].shape[1])]
        elif role == "state":
            raise BadInput("mapping", f"has a pose for the {side} arm, but only joints for the other. Give it a model.")
        if values.gripper:
            parts[role][side, "gripper"], own = reader.gripper(values), [*own, "gripper"]
        if role == "state":
            names += [f"{side}_{name}" if two_arms and not side_of(name) else name for name in own]
    action = {key: parts["action"].get(key, state) for key, state in parts["state"].items()}
    if any(action[key].shape != state.shape for key, state in parts["state"].items()):
        raise BadInput("wrong_dimension", "has other numbers of joints in its state and in its action.")
    columns = {STATE: np.hstack(list(parts["state"].values())), ACTION: np.hstack(list(action.values()))}
    features = {STATE: vector(names), ACTION: vector(names)}
    return Laid(
        columns=columns | reader.columns,
        features=features,
        channels=[each for each in find_channels(features, {}) if each.kind == "gripper"] + reader.channels,
        commanded=np.concatenate([np.full(each.shape[1], key in parts["action"]) for key, each in action.items()]),
    )
