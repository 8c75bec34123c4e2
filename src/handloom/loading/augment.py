"""VITRA's augmentation. The camera turns about its centre and zooms, so the labels stay exact."""

import re
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation

from handloom.geometry.hand import MIRROR
from handloom.geometry.lens import Lens
from handloom.loading.moment import Moment, squashed, warp, whole_view
from handloom.video.images import Rgb

FOV_RANGE_RAD, MAX_ASPECT, MAX_ROLL_RAD = np.radians([45, 150]), 2.0, np.radians(30)
PATH_MARGIN = 1.1
BOLDNESS = np.linspace(1, 0, 8)  # of the views that are tried in turn
JITTER_CHANCE, JITTER = 0.8, (0.3, 0.3, 0.4, 0.3)
COLOURS = re.compile(
    r"\b(red|orange|yellow|green|blue|purple|violet|pink|brown|black|white|gr[ae]y|beige|tan|cream|gold(en)?|silver"
    r"|bronze|copper|cyan|magenta|teal|turquoise|navy|maroon|olive|lime|crimson|dark|light|pale|colou?r\w*)(d?ish)?\b",
    re.IGNORECASE,
)
_SIDED = re.compile(r"\b(?:(left|right)(?=(?:most|wards?|hand(?:ed)?)?\b)|((?:counter|anti)[- ]?)?clockwise\b)", re.I)
_LUMA = np.array([0.299, 0.587, 0.114])


def mirrored_text(text: str) -> str:
    """Whole words only: "bright" and "leftover" stay."""

    def other(found: re.Match[str]) -> str:
        word = {"left": "right", "right": "left", "clockwise": "counterclockwise"}.get(found[0].lower(), "clockwise")
        return word.upper() if found[0].isupper() else word.capitalize() if found[0][0].isupper() else word

    return _SIDED.sub(other, text)


@dataclass(frozen=True)
class Change:
    lens: Lens
    new_from_old: Float[np.ndarray, "3 3"]  # with a mirror in it, for a flip
    colours: Float[np.ndarray, "3 4"] | None = None

    @classmethod
    def none(cls, lens: Lens, side_px: int) -> "Change":
        return cls(whole_view(lens, side_px), np.eye(3))

    @classmethod
    def draw(
        cls,
        moment: Moment,
        path_m: Float[np.ndarray, "point 3"],
        side_px: int,
        rng: np.random.Generator,
        *,
        flips: bool,
    ) -> "Change":
        """What is in view of `path_m` stays in view."""
        view = _view(moment.lens, path_m, side_px, rng)
        mirror = MIRROR[0 if flips and rng.random() < 0.5 else 1]
        jitters = rng.random() < JITTER_CHANCE and not any(COLOURS.search(text or "") for text in moment.captions)
        return cls(view.lens, mirror[:, None] * view.new_from_old, random_colours(rng, JITTER) if jitters else None)

    def moment(self, old: Moment) -> Moment:
        new_from_old = np.eye(4)
        new_from_old[:3, :3] = self.new_from_old
        new = replace(old, lens=self.lens, camera_from_wrist=new_from_old @ old.camera_from_wrist)
        if np.linalg.det(self.new_from_old) > 0:
            return new
        # A left hand is a right one with x negated, so its finger angles stay as they are.
        return replace(
            new,
            camera_from_wrist=(new.camera_from_wrist * (-1, 1, 1, 1))[:, ::-1],
            fingers_rad=old.fingers_rad[:, ::-1],
            valid=old.valid[:, ::-1],
            captions=tuple(text and mirrored_text(text) for text in old.captions[::-1]),
        )

    def picture(self, rgb: Rgb, lens: Lens) -> UInt8[np.ndarray, "y x 3"]:
        seen = warp(rgb, lens, self.lens, self.new_from_old)
        return seen if self.colours is None else cv2.transform(seen, self.colours)


def _view(lens: Lens, path_m: np.ndarray, side_px: int, rng: np.random.Generator) -> Change:
    """The boldest of a few random ones that holds the path and lies within the picture. Sizes are tangents."""
    low, high = (np.array([[0, 0], [lens.width, lens.height]]) - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    edges = np.array([[1, 0, -low[0]], [-1, 0, high[0]], [0, 1, -low[1]], [0, -1, high[1]]])  # normals, pointing in
    path_m = path_m[(path_m @ edges.T > 0).all(1)]
    own_rad = np.arctan(high[0]) - np.arctan(low[0])
    narrowest, widest = np.minimum(FOV_RANGE_RAD, own_rad)
    wanted, count = np.tan(rng.uniform(narrowest, widest) / 2), len(BOLDNESS)
    aspect = (MAX_ASPECT ** rng.random(count)) ** BOLDNESS * ((high - low)[0] / (high - low)[1]) ** (1 - BOLDNESS)
    spare_rad = (np.arctan(high) - np.arctan(low)) / 2 - np.arctan(wanted / np.column_stack([np.ones(count), aspect]))
    turns_rad = np.column_stack([np.maximum(spare_rad, 0), np.full(count, MAX_ROLL_RAD)])
    turns_rad *= BOLDNESS[:, None] * rng.uniform(-1, 1, (count, 3))
    old_from_new = Rotation.from_euler("YXZ", turns_rad).as_matrix()
    path, normals = path_m @ old_from_new, edges @ old_from_new
    reach = np.abs(path[..., :2]) / np.maximum(path[..., 2:], 1e-9)
    least = np.maximum(reach[..., 0], aspect[:, None] * reach[..., 1]).max(1, initial=0) * PATH_MARGIN
    least = np.maximum(least, np.tan(narrowest / 2))
    most = (normals[..., 2] / (np.abs(normals[..., 0]) + np.abs(normals[..., 1]) / aspect[:, None])).min(1)
    if not (fits := least <= most).any():
        return Change.none(lens, side_px)
    half = float(np.clip(wanted, least[chosen := fits.argmax()], most[chosen]))
    return Change(squashed(half, half / aspect[chosen], side_px), old_from_new[chosen].T)


def random_colours(rng: np.random.Generator, ranges: tuple[float, float, float, float]) -> np.ndarray:
    """Brightness, contrast, saturation and hue (in turns) as one affine map."""
    brightness, contrast, saturation, hue = rng.uniform(-1, 1, 4) * ranges
    turned = Rotation.from_rotvec(np.full(3, 2 * np.pi * hue / np.sqrt(3))).as_matrix()
    matrix = (1 + contrast) * ((1 + saturation) * np.eye(3) - saturation * _LUMA) @ turned
    return np.column_stack([matrix, np.full(3, 255 * (brightness - contrast / 2))])
