"""The `task` of each row."""

import numpy as np

from handloom.episode import Episode
from handloom.geometry.hand import SIDES

IDLE = "None."  # as VITRA prompts it


def row_tasks(episode: Episode) -> list[str]:
    captions = np.full((2, len(episode)), IDLE, object)
    for span in episode.spans:
        captions[SIDES.index(span.hand), span.start : span.stop] = span.caption
    return [f"Left hand: {left} Right hand: {right}" for left, right in captions.T]
