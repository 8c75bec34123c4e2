"""A photo as a user gives it."""

from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from handloom.errors import HandloomError
from handloom.geometry.lens import FULL_FRAME_WIDTH_MM, Lens
from handloom.video.images import Rgb
from handloom.video.read import scaled

MAX_SIDE_PX = 1280


def read_picture(path: Path) -> tuple[Rgb, float | None]:
    """Upright, with the field of view that its tags state."""
    try:
        with Image.open(path) as image:
            focal_mm = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
            rgb = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise HandloomError(f"{path}: is missing, damaged or no picture. Give a JPEG or PNG.") from error
    size = scaled(rgb.shape[1::-1], min(1, MAX_SIDE_PX / max(rgb.shape)))
    fov_deg = Lens.centred(*size, max(size) * focal_mm / FULL_FRAME_WIDTH_MM).fov_deg if focal_mm else None
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), fov_deg
