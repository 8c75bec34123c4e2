"""The `task` of each row."""

import numpy as np

from handloom.episode import Episode
from handloom.geometry.arms import SIDES
from handloom.lerobot.hand_tasks import hands_task


def row_tasks(episode: Episode) -> list[str]:
    """An episode with a task of its own falls back on that between spans. Otherwise each hand has its say."""
    if "task" in episode.origin:
        tasks = np.full(len(episode), episode.origin["task"], object)
        for span in episode.spans:
            tasks[span.start : span.stop] = span.caption or episode.origin["task"]
        return tasks.tolist()
    captions = np.full((2, len(episode)), None, object)
    for span in episode.spans:
        captions[SIDES.index(span.hand), span.start : span.stop] = span.caption
    return list(map(hands_task, *captions))
