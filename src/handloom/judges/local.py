"""A VLM that the run loads itself, through `transformers`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from handloom.judges.loading import Place, load
from handloom.judges.vlm import Schema

MAX_NEW_TOKENS, MAX_JSON_TOKENS = 120, 1500
REMEDY = "Give --vlm a Hugging Face name, a folder, or a URL that starts with http."


class Local:
    def __init__(self, model: str, place: Place) -> None:
        self.name, self.place, self.concurrency = model, place, place.count

    def complete(self, prompt: str, pictures: Sequence[np.ndarray], schema: Schema = None) -> str:
        return self.place.run(_complete, self.name, prompt, pictures, MAX_JSON_TOKENS if schema else MAX_NEW_TOKENS)

    def check(self) -> None:
        self.place.run(_check, self.name)

    def close(self) -> None:
        _loaded.cache_clear()


@cache
def _loaded(name: str) -> tuple[Any, Any]:
    model, processor = load(name, "AutoModelForImageTextToText", "AutoProcessor", REMEDY)
    # SmolVLM would blow each small frame up into 17 tiles: ten times the work for nothing.
    if hasattr(processor.image_processor, "do_image_splitting"):
        processor.image_processor.do_image_splitting = False
    return model, processor


def _check(name: str) -> None:
    _loaded(name)


def _complete(name: str, prompt: str, pictures: Sequence[np.ndarray], max_tokens: int) -> str:
    model, processor = _loaded(name)
    content = [
        *({"type": "image", "image": Image.fromarray(rgb)} for rgb in pictures),
        {"type": "text", "text": prompt},
    ]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    ).to(model.device, model.dtype)
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
    return str(processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
