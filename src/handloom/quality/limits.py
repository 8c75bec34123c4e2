"""The limit of every rule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from handloom.errors import HandloomError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Steps are for a thirtieth of a second, and grow with the time between rows."""

    sentinel: float = 1e8
    quaternion_norm: float = 0.05  # from 1
    joint_range_rad: float = 20
    joint_step_rad: float = 1
    position_step_m: float = 0.2
    rotation_step_deg: float = 90
    joint_jerk_rad_s3: float = 3000
    position_jerk_m_s3: float = 500
    jerk_s: float = 1  # for how long most rows must be past it
    still_rad: float = 0.01
    still_m: float = 0.002
    black_level: float = 16  # of 255, for the brightest part of the picture
    black_s: float = 1
    frozen_s: float = 2
    outside_quantiles: float = 0.2  # the share of values
    cut_ratio: float = 2.5  # a cut's change of the picture, against the largest around it
    dark_level: float = 40
    occluded_detail: float = 3.5
    blur_sharpness: float = 0.11
    blur_drop: float = 0.55  # against the video's own sharpness
    borders: float = 0.8
    flaw_s: float = 0.4  # a shorter stretch of any of these is let pass
    static_share: float = 0.025  # of the picture, that must change within a second
    idle_share: float = 0.003
    still_s: float = 3
    shortest_s: float = 1
    content_share: float = 0.5  # of the image-text model's belief
    scene_share: float = 0.9
    bad_share: float = 0.3  # of a robot's episode
    clock_offset_s: float = 0.05
    drift_m_s: float = 0.02
    reach_m: float = 0.01
    reach_deg: float = 10
    joint_speed_rad_s: float = math.pi

    @classmethod
    def given(cls, values: Mapping[str, Any] | None) -> Self:
        known, numbers = [field.name for field in fields(cls)], {}
        for name, value in (values or {}).items():
            if (key := name.strip().lower().replace("-", "_")) not in known:
                raise HandloomError(f"{name} is not a limit. There are: {', '.join(known)}.")
            try:
                numbers[key] = float(value)
            except (TypeError, ValueError):
                numbers[key] = math.nan
            if not numbers[key] > 0:
                raise HandloomError(f"The limit {name} is {value!r}. Give a positive number, such as 0.5 or inf.")
        return cls(**numbers)
