"""What a user can say about how motion is measured."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from handloom.config import Strict
from handloom.motion.identity import View


class Tracking(Strict):
    fov: float | None = Field(None, ge=15, le=170)  # degrees, between the upright picture's left and right edges
    calibration: Path | None = None
    view: View = "auto"
    hand_length_m: float | None = Field(None, ge=0.08, le=0.3)  # from the wrist's crease to the middle fingertip
    looks_per_s: float = Field(10, ge=3, le=30)  # how often the landmark net runs on each hand
    cuts: Literal["strokes", "speed_minima", "fixed"] = "strokes"
    motion: Path | None = None
    hands: Literal["mediapipe", "hawor"] = "mediapipe"
    hawor: Path | None = None  # the folder with its weights and MANO
    depth_model: str | None = None
    nets: Path | None = None
