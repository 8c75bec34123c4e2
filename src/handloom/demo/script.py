"""What happens in the demo: a head looks about while two hands pick things up and put them down.

The world's x runs right, y down and z away from the person. The table top is y = 0.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handloom.geometry.arms import LEFT, RIGHT
from handloom.geometry.hand import AVERAGE, MIRROR
from handloom.geometry.poses import pose, transform

DURATION_S = 9.0
PLATE_M = np.array([0.03, 0, 0.43])
SIZE_M = 0.032  # the radius of the orange, and half the side of the block
_PALM_DOWN = np.array([[0.0, 0, -1], [0, -1, 0], [-1, 0, 0]])
GRIP_M = np.array([-0.105, -0.052, 0.022])  # where a held thing sits in the right hand's frame
FLAT_RAD = np.radians([-8, 0, 0, 5, 5, 8, 8, 12, 6, 2, 8, 14, 8, 0, 8, 15, 8, 10, 6, 14, 8])
CLOSED_RAD = np.radians([-16, 30, 0, 14, 18, 6, 22, 36, 20, 1, 24, 40, 22, 1, 26, 42, 22, 14, 26, 40, 22])


@dataclass(frozen=True)
class Errand:
    """One hand fetches one thing. `times_s` are the starts and ends of its reach, carry and retreat."""

    side: int
    rest_m: tuple[float, float]  # x and z of the grip
    pick_m: tuple[float, float]
    place_m: tuple[float, float]
    times_s: tuple[float, float, float, float, float, float]

    def _grip(self, time_s: float) -> tuple[np.ndarray, float]:
        """Where the grip is, and how high its arc lifts it."""
        shares = np.array([eased(time_s, *self.times_s[move : move + 2]) for move in (0, 2, 4)])
        stops = np.array([self.rest_m, self.pick_m, self.place_m, self.rest_m])
        x, z = stops[0] + shares @ np.diff(stops, axis=0)
        lift_m = float(4 * shares * (1 - shares) @ (0.05, 0.09, 0.05))
        return np.array([x, -SIZE_M - lift_m, z]), lift_m

    def thing_m(self, time_s: float) -> Float[np.ndarray, "3"]:
        return self._grip(float(np.clip(time_s, self.times_s[2], self.times_s[3])))[0]

    def joints_m(self, time_s: float) -> Float[np.ndarray, "21 3"]:
        _, reached, lifted, placed, left, _ = self.times_s
        closed = eased(time_s, reached - 0.15, lifted) - eased(time_s, placed, left + 0.15)
        grip_m, lift_m = self._grip(time_s)
        mirror = MIRROR[self.side]
        heading = np.arctan2((grip_m * mirror)[0] - 0.26, grip_m[2] + 0.15)  # away from the elbow
        turn = Rotation.from_euler("YXZ", [heading, 0.12 + 1.5 * lift_m, 0.2 + 0.5 * closed]).as_matrix()
        rotation = mirror[:, None] * (turn @ _PALM_DOWN) * mirror
        world_from_wrist = pose(rotation, grip_m - rotation @ (GRIP_M * mirror))
        return transform(
            world_from_wrist, AVERAGE.joints((FLAT_RAD + closed * (CLOSED_RAD - FLAT_RAD))[None], self.side)[0]
        )


ERRANDS = (
    Errand(LEFT, (-0.13, 0.27), (-0.24, 0.43), (-0.09, 0.52), (4.4, 5.3, 5.8, 6.9, 7.4, 8.3)),
    Errand(RIGHT, (0.13, 0.27), (0.24, 0.42), (0.03, 0.43), (0.6, 1.5, 2.0, 3.1, 3.6, 4.5)),
)


def head(time_s: float, liveliness: float) -> Float[np.ndarray, "4 4"]:
    """`world_from_camera`. The head turns toward the working hand, and sways."""
    toward_right = np.sin(2 * np.pi * time_s / 8)
    sway = np.sin(time_s * np.array([1.3, 1.9, 1.1]) + (0, 1, 2))
    yaw_pitch_roll_deg = np.array([0, -55, 0]) + liveliness * (sway * (2, 3, 2) + (9 * toward_right, 0, 0))
    position_m = np.array([0, -0.43, 0.1]) + liveliness * (sway * (0.01, 0.012, 0.025) + (0.04 * toward_right, 0, 0))
    return pose(Rotation.from_euler("YXZ", yaw_pitch_roll_deg, degrees=True).as_matrix(), position_m)


def eased(time_s: float, start_s: float, end_s: float) -> float:
    """The minimum-jerk profile that human reaches follow."""
    share = float(np.clip((time_s - start_s) / (end_s - start_s), 0, 1))
    return share**3 * (10 - 15 * share + 6 * share**2)
