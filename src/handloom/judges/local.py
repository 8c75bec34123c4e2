"""A VLM that runs in this process, through `transformers`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from handloom.judges.loading import load
from handloom.judges.vlm import Schema

MAX_NEW_TOKENS, MAX_JSON_TOKENS = 120, 1500
REMEDY = "Give --vlm a Hugging Face name, a folder, or a URL that starts with http."


class Local:
    concurrency = 1

    def __init__(self, model: str) -> None:
        self.name = model

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model, processor = load(self.name, "AutoModelForImageTextToText", "AutoProcessor", REMEDY)
        # SmolVLM would blow each small frame up into 17 tiles: ten times the work for nothing.
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = False
        return model, processor

    def complete(self, prompt: str, pictures: Sequence[np.ndarray], schema: Schema = None) -> str:
        model, processor = self._loaded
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
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_JSON_TOKENS if schema else MAX_NEW_TOKENS)
        return str(processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))

    def check(self) -> None:
        _ = self._loaded

    def close(self) -> None:
        vars(self).pop("_loaded", None)
