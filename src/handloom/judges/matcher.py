"""An embedded SigLIP model: how well does each phrase describe a picture?"""

import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from handloom.arrays import load_npy
from handloom.files import atomic, digest, user_cache
from handloom.judges.loading import Place, load, public_name, unit_vectors

REMEDY = "Connect once so that it can download, or do without it: --objects none, or --review none."
TEXT_BATCH, PICTURE_BATCH = 16, 4


class Matcher:
    """Unit vectors, whose dot products rank phrases against pictures."""

    def __init__(self, model: str, place: Place) -> None:
        self.model, self.name, self.place = model, public_name(model), place
        self.lock = threading.Lock()

    def phrases(self, texts: Sequence[str]) -> Float[np.ndarray, "text feature"]:
        """Worked out once for each user."""
        folder = Path(self.model)
        version = [(path.name, path.stat().st_mtime_ns) for path in sorted(folder.glob("*.safetensors"))]
        path = user_cache() / "phrases" / f"{digest(self.model, version, texts)}.npy"
        with self.lock:
            if not path.exists():
                with atomic(path) as scratch:
                    np.save(scratch, self.place.run(_embed_texts, self.model, texts))
        return load_npy(path)

    def pictures(self, pictures: Iterable[np.ndarray]) -> Float[np.ndarray, "picture feature"]:
        remaining = iter(pictures)
        batches = iter(lambda: list(islice(remaining, PICTURE_BATCH)), [])
        return np.concatenate([self.place.run(_embed_pictures, self.model, batch) for batch in batches])


def _embed_texts(name: str, texts: Sequence[str]) -> np.ndarray:
    tower = load(name, "SiglipTextModel", "AutoTokenizer", REMEDY)
    batches = [list(texts[start : start + TEXT_BATCH]) for start in range(0, len(texts), TEXT_BATCH)]
    # SigLIP reads its last position, so it needs the padding that it was trained with.
    return np.concatenate([unit_vectors(*tower, text=batch, padding="max_length", max_length=64) for batch in batches])


@lru_cache(2)
def _vision(name: str) -> tuple[Any, Any]:
    """The text half is three times the size, and is only needed once."""
    return load(name, "SiglipVisionModel", "AutoImageProcessor", REMEDY)


def _embed_pictures(name: str, batch: list[np.ndarray]) -> np.ndarray:
    return unit_vectors(*_vision(name), images=batch)
