"""The hand VLA in a robot's own terms: each hand is its tool's xyz and wxyz, and then its joints."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from jaxtyping import Float

from handloom.errors import HandloomError
from handloom.geometry.arms import SIDES
from handloom.geometry.lens import Lens
from handloom.geometry.poses import from_xyz_wxyz, invert, to_xyz_wxyz
from handloom.lerobot.hand_layout import FINGER_AXES
from handloom.loading.handmap import NO_OFFSET, HandMap
from handloom.loading.moment import Moment
from handloom.serving import wire
from handloom.serving.server import Session
from handloom.serving.vla import HandPolicy, Prediction

POSE = len(NO_OFFSET)
HUMAN = HandMap(joints=tuple(FINGER_AXES), right=HandMap.open("xhand").right)  # only its joints count


@dataclass(frozen=True)
class Hands:
    hand: HandMap
    values: Float[np.ndarray, "2 value"]  # NaN for a hand that is absent
    camera_pose: Float[np.ndarray, " 7"] | None = None

    def __post_init__(self) -> None:
        if self.camera_pose is None and isinstance(self.hand.camera_pose, str):
            raise HandloomError("This robot's camera moves. Give its camera_pose with the state.")
        poses = np.vstack([self.values[self.present, :POSE], self._camera])
        if not (np.isfinite(poses).all() and np.allclose(np.linalg.norm(poses[:, 3:], axis=1), 1, atol=0.05)):
            raise HandloomError("A pose in the state is not x, y, z and a unit quaternion w, x, y, z.")

    @property
    def present(self) -> np.ndarray:
        return np.isfinite(self.values).min(1)

    @property
    def _camera(self) -> np.ndarray:
        return np.array([self.hand.camera_pose if self.camera_pose is None else self.camera_pose], float)

    def moment(self, lens: Lens, captions: tuple[str | None, ...]) -> Moment:
        values = np.where(self.present[:, None], self.values, [*NO_OFFSET, *[0] * len(self.hand.joints)])
        wrists = invert(from_xyz_wxyz(self._camera)) @ from_xyz_wxyz(values[:, :POSE]) @ self.hand.tool_from_wrist
        return Moment(
            lens=lens,
            camera_from_wrist=wrists[None],
            fingers_rad=self.hand.to_human(values[None, :, POSE:]),
            valid=self.present[None],
            captions=captions,
        )

    def commands(self, prediction: Prediction) -> Float[np.ndarray, "sample step 2 value"]:
        """A hand that does not act holds its state. Quaternions keep the state's sign."""
        tools = from_xyz_wxyz(self._camera) @ prediction.camera_from_wrist[:, 1:] @ invert(self.hand.tool_from_wrist)
        poses = np.array([np.stack([to_xyz_wxyz(own[:, side]) for side in range(2)], 1) for own in tools])
        poses[..., 3:] *= np.where((poses[:, :1, :, 3:] * self.values[:, 3:POSE]).sum(-1, keepdims=True) < 0, -1, 1)
        joints = self.hand.to_robot(prediction.fingers_rad[:, 1:], self.values[:, POSE:])
        return np.where(prediction.acting[:, None], np.concatenate([poses, joints], -1), self.values)


class ServedHands:
    def __init__(self, policy: HandPolicy) -> None:
        self.policy, self.hand, self.sides = policy, policy.hand or HUMAN, np.flatnonzero(policy.sides())
        self.metadata = {"model": "vla", "fps": policy.fps, "steps": policy.model.settings.chunk}
        self.metadata |= {"hands": [SIDES[side] for side in self.sides], "joints": self.hand.joints}

    def session(self) -> Session:
        return partial(self._act, count())

    def _act(self, seeds: Iterator[int], observation: dict[str, Any]) -> dict[str, Any]:
        rgb, values = wire.picture(observation, "image"), np.full((2, POSE + len(self.hand.joints)), np.nan)
        values[self.sides] = wire.numbers(observation, "state", values[self.sides].shape)
        fov_deg = float(wire.numbers({"fov": self.hand.fov} | observation, "fov", ()))
        if not 15 <= fov_deg <= 170:
            raise HandloomError("fov should be the picture's horizontal angle, from 15 to 170 degrees.")
        camera_pose = wire.numbers(observation, "camera_pose", (POSE,)) if "camera_pose" in observation else None
        hands, prompt = Hands(self.hand, values, camera_pose), observation.get("prompt")
        captions = tuple(prompt.get(side) if isinstance(prompt, dict) else prompt for side in SIDES)
        captions = tuple(
            text if isinstance(text, str) and there else None
            for text, there in zip(captions, hands.present, strict=True)
        )
        if not any(captions):
            raise HandloomError("prompt should be a text, or one for left or right, for a hand whose state is given.")
        now = hands.moment(Lens.from_fov(rgb.shape[1], rgb.shape[0], fov_deg), captions)
        commands = hands.commands(self.policy.predict(rgb, now, seed=next(seeds)))[0][:, self.sides]
        return {"actions": commands.reshape(len(commands), -1).astype(np.float32)}
