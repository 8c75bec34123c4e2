"""Near duplicates: the same footage at another size, quality or brightness."""

from collections import defaultdict

import cv2
import numpy as np

from handloom.quality.scores import Scores

MOMENTS, SIDE = 4, 8
BAND_BYTES = 2
MAX_DIFFERING_BITS = 26  # of 256; unrelated footage differs in about half
MAX_IN_BUCKET = 64


def signature(scores: Scores) -> str:
    """The signs of the coarsest frequencies at four moments, without black borders."""
    rows, columns = (np.flatnonzero(scores.lit.any(axis)) for axis in (1, 0))
    inside = scores.thumbnails[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    bits = []
    for moment in range(MOMENTS):
        middle, reach = (moment + 0.5) * len(inside) / MOMENTS, len(inside) / (8 * MOMENTS)
        mean = inside[int(middle - reach) : int(middle + reach) + 1].mean(0, dtype=np.float32)
        frequencies = cv2.dct(cv2.resize(mean, (16, 16), interpolation=cv2.INTER_AREA))[:SIDE, :SIDE]
        bits.append(frequencies > np.median(frequencies))
    return np.packbits(bits).tobytes().hex()


class Lookalikes:
    """Near copies share at least one band of their signatures nearly always, so few are compared."""

    def __init__(self) -> None:
        self.buckets: dict[int, list[tuple[int, str]]] = defaultdict(list)

    def add(self, name: str, signed: str) -> str | None:
        """The first one added that looks the same."""
        entry, step = (bits := int(signed, 16), name), 2 * BAND_BYTES
        bands = (f"{start:x}{signed[start : start + step]}" for start in range(0, len(signed), step))
        buckets = [self.buckets[int(band, 16)] for band in bands]
        near = (other for bucket in buckets for own, other in bucket if (own ^ bits).bit_count() <= MAX_DIFFERING_BITS)
        if (found := next(near, None)) is None:
            for bucket in buckets:
                bucket += [entry] * (len(bucket) < MAX_IN_BUCKET)
        return found
