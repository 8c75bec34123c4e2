"""An embedded SigLIP model: how well does each phrase describe a picture?"""

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from handloom.files import atomic, digest, user_cache
from handloom.judges.loading import load, public_name

REMEDY = "Connect once so that it can download, or do without it: --objects none, or --review none."
TEXT_BATCH, PICTURE_BATCH = 16, 4


class Matcher:
    """Unit vectors, whose dot products rank phrases against pictures."""

    def __init__(self, model: str) -> None:
        self.model, self.name = model, public_name(model)
        self.lock = threading.RLock()

    @cached_property
    def _vision(self) -> tuple[Any, Any]:
        """The text half is three times the size, and is only needed once."""
        return load(self.model, "SiglipVisionModel", "AutoImageProcessor", REMEDY)

    def phrases(self, texts: Sequence[str]) -> Float[np.ndarray, "text feature"]:
        """Worked out once for each user."""
        folder = Path(self.model)
        version = [(path.name, path.stat().st_mtime_ns) for path in sorted(folder.glob("*.safetensors"))]
        path = user_cache() / "phrases" / f"{digest(self.model, version, texts)}.npy"
        with self.lock:
            if not path.exists():
                tower = load(self.model, "SiglipTextModel", "AutoTokenizer", REMEDY)
                batches = [list(texts[start : start + TEXT_BATCH]) for start in range(0, len(texts), TEXT_BATCH)]
                # SigLIP reads its last position, so it needs the padding that it was trained with.
                vectors = [_embed(*tower, text=batch, padding="max_length", max_length=64) for batch in batches]
                with atomic(path) as scratch:
                    np.save(scratch, np.concatenate(vectors))
        return np.load(path)

    def pictures(self, pictures: Iterable[np.ndarray]) -> Float[np.ndarray, "picture feature"]:
        remaining = iter(pictures)
        batches = iter(lambda: list(islice(remaining, PICTURE_BATCH)), [])
        return np.concatenate([self._embed_pictures(batch) for batch in batches])

    def _embed_pictures(self, batch: list[np.ndarray]) -> np.ndarray:
        with self.lock:
            return _embed(*self._vision, images=batch)


def _embed(model: Any, processor: Any, **given: Any) -> np.ndarray:
    import torch

    inputs = processor(**given, return_tensors="pt")
    with torch.inference_mode():
        vectors = model(inputs[model.main_input_name].to(model.device)).pooler_output.float().cpu().numpy()
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
