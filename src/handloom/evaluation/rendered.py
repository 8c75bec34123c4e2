"""Writes episodes that a program makes up, through the writer that `curate` uses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from handloom.episode import Episode
from handloom.lerobot.layout import Features
from handloom.pipeline.assemble import Assembly
from handloom.pipeline.executor import in_order, local_workers
from handloom.pipeline.plan import Plan, Size
from handloom.pipeline.store import StorePictures
from handloom.progress import Progress

Make = Callable[[int], Episode]  # from its number. It goes to a worker, so it must pickle
WORTH_WORKERS = 20  # episodes


@dataclass(frozen=True, kw_only=True)
class Rendered:
    fps: int
    sizes: dict[str, Size]
    features: Features
    robot: str
    recipe: str
    format: str = "v3.0"

    def write(
        self, root: Path, scratch: Path, make: Make, count: int, progress: Progress, workers: int | None = None
    ) -> None:
        shared = {name: getattr(self, name) for name in ("format", "fps", "sizes", "features", "robot")}
        assembly = Assembly(root, Plan(order=[], replaced=[], modality=None, **shared), with_language=False)
        with local_workers(workers if count > WORTH_WORKERS else 0) as crew:
            episodes = in_order(partial(crew.run, _stored, make, scratch), range(count), crew.count + 1)
            for done, episode in enumerate(episodes, 1):
                identity = {"source": episode.source, "content_id": episode.content_id, "path_id": episode.content_id}
                assembly.add(episode, identity, episode.origin.get("task"), None)
                progress("Rendering", done, count)
        assembly.finish(scratch / "nothing", {"recipe": self.recipe})


def _stored(make: Make, scratch: Path, number: int) -> Episode:
    with local_workers(0) as here:
        return next(StorePictures(scratch / str(number), here)(make(number)))
