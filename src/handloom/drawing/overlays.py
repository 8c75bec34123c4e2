"""Skeletons, paths and text, drawn in place on RGB pictures."""

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

from handloom.episode import HEAD, Episode
from handloom.geometry.hand import PARENTS, palm
from handloom.geometry.poses import from_xyz_wxyz, invert, transform
from handloom.video.images import Rgb

SIDE_COLOURS = ((60, 200, 255), (255, 190, 40))
_PATH_COLOURS = np.array([(0, 0, 255), (0, 255, 0), (255, 0, 0)])  # now, soon, last
_SHIFT = 4  # OpenCV draws at fractions of a pixel when given this many more bits


class Projector:
    """Where an episode's hands fall in its pictures."""

    def __init__(self, episode: Episode) -> None:
        self.lens = episode.clips[HEAD].pinhole
        self.camera_from_world = invert(from_xyz_wxyz(episode.columns["camera.pose"]))
        self.joints_world = episode.joints_world

    def joints(self, row: int, side: int) -> Float[np.ndarray, "21 2"]:
        return self.lens.project(transform(self.camera_from_world[row], self.joints_world[row, side]))

    def palm_path(self, row: int, stop: int, side: int) -> Float[np.ndarray, "point 2"]:
        """From now until `stop`, as this row's camera sees it, for as long as it stays in front."""
        path = transform(self.camera_from_world[row], palm(self.joints_world[row:stop, side]))
        return self.lens.project(path[np.logical_and.accumulate(path[:, 2] > 0.02)])


def draw_skeleton(rgb: Rgb, pixels: Float[np.ndarray, "21 2"], side: int) -> None:
    points, width = _fixed(pixels), _line_width(rgb)
    cv2.polylines(
        rgb, list(np.stack([points, points[PARENTS]], 1)), False, SIDE_COLOURS[side], width, cv2.LINE_AA, _SHIFT
    )
    for point in points.tolist():
        cv2.circle(rgb, point, width << _SHIFT, (255, 255, 255), -1, cv2.LINE_AA, _SHIFT)


def draw_path(rgb: Rgb, pixels: Float[np.ndarray, "point 2"]) -> None:
    """Blue through green to red, from a blue dot."""
    points, width = _fixed(pixels).tolist(), _line_width(rgb) + 1
    for index in reversed(range(1, len(points))):
        colour = [np.interp(index / (len(points) - 1), (0, 0.5, 1), channel) for channel in _PATH_COLOURS.T]
        cv2.line(rgb, points[index - 1], points[index], colour, width, cv2.LINE_AA, _SHIFT)
    if points:
        cv2.circle(rgb, points[0], 2 * width << _SHIFT, _PATH_COLOURS[0].tolist(), -1, cv2.LINE_AA, _SHIFT)


def draw_label(rgb: Rgb, text: str, line: int = 0, colour: tuple[int, int, int] = (255, 255, 255)) -> None:
    """On a dark strip at the top left."""
    height = max(14, min(rgb.shape[:2]) // 18)
    font = ImageFont.load_default(0.75 * height)
    strip = rgb[line * height : (line + 1) * height, : int(font.getlength(text)) + height // 2]
    if strip.size:
        image = Image.fromarray(strip // 4)
        ImageDraw.Draw(image).text((height // 4, height // 2), text, colour, font, anchor="lm")
        strip[:] = image


def _fixed(pixels: np.ndarray) -> np.ndarray:
    return (np.clip(pixels - 0.5, -1e4, 1e4) * 2**_SHIFT).round().astype(np.int32)


def _line_width(rgb: np.ndarray) -> int:
    return max(1, round(min(rgb.shape[:2]) / 270))
