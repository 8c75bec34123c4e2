"""What a run would need, from the inputs' headers alone."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handloom.errors import BadInput
from handloom.language.instructions import FRAMES
from handloom.pipeline.describe import frame_count, questions
from handloom.pipeline.executor import core_count, in_order
from handloom.pipeline.gather import gather
from handloom.pipeline.inputs import Inputs
from handloom.pipeline.settings import Settings
from handloom.pipeline.survey import load, real_task
from handloom.progress import Meter, Progress, silent
from handloom.sources.find import Exclusions
from handloom.sources.videos import Source
from handloom.video.probe import probe

ACTIONS_PER_S = 0.7  # of both hands together, in household footage


@dataclass
class Estimate:
    """Requests and images are those of `--vlm`, before any filter and without asking twice."""

    recipe: str
    inputs: int = 0
    hours: float = 0.0
    requests: int = 0
    frames: int = 0
    images: int = 0  # frames are tiled, so that no request holds more than `vlm_images`
    unusable: Counter[str] = field(default_factory=Counter)  # inputs by rule


def estimate(
    inputs: Inputs, *, config: Path | str | None = None, progress: Progress = silent, **flags: Any
) -> Estimate:
    """Takes the settings of `curate`. It decodes nothing, asks no model and writes no file."""
    gathered = gather(inputs, Settings.gather(config, flags))
    sources, settings, excluded = gathered.sources, gathered.settings, Exclusions.read(gathered.settings.exclude)
    sources = settings.shard.of(sources) if settings.shard else sources
    recipe, meter = settings.recipe or "", Meter(progress, "Reading", len(sources))

    def look(source: Source) -> tuple[float, list[int]] | BadInput:
        """Its length, and the frames of each request."""
        try:
            if source in excluded:
                raise BadInput("excluded", "")
            if not source.load:
                duration_s = probe(source.path).duration_s
            else:
                loaded = load(source, "", settings)
                episode, duration_s = loaded.episode, len(loaded.episode) / loaded.episode.fps
                if recipe != "hands":
                    asked = questions(episode, recipe, settings.vlm_window_s, real_task(source, loaded, settings))
                    return duration_s, [
                        frame_count(each, episode.fps, settings.vlm_window_s) for each in asked if episode.clips
                    ]
            return duration_s, [FRAMES, 0] * round(ACTIONS_PER_S * duration_s)  # an instruction, then its rephrasings
        except BadInput as error:
            return error
        finally:
            meter.reach(source)

    result = Estimate(recipe, len(sources))
    for found in in_order(look, sources, settings.workers or core_count()):
        if isinstance(found, BadInput):
            result.unusable[found.rule] += 1
            continue
        result.hours += found[0] / 3600
        result.requests, result.frames = result.requests + len(found[1]), result.frames + sum(found[1])
        result.images += sum(math.ceil(count / math.ceil(count / settings.vlm_images)) for count in found[1] if count)
    return result
