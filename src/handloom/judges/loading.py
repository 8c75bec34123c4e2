"""Loads `transformers` models by name or from a folder. PyTorch is imported here, on first use."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from handloom.errors import HandloomError
from handloom.hub import fetched_once

Result = TypeVar("Result")
_importing = threading.Lock()


class Place(Protocol):
    """Workers that run jobs, each one at a time. A job's function keeps the model that it loads."""

    count: int

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result: ...


def load(name: str, model_class: str, processor_class: str, remedy: str) -> tuple[Any, Any]:
    """The model, ready on the best device, and its processor."""
    with _importing:  # the lazy imports of `transformers` are not safe across threads
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        device = best_device()
        # Half precision is three times as fast on a processor that has it, and very slow on one that has not.
        halves = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
        dtype = torch.bfloat16 if halves else torch.float32
        try:
            with fetched_once(name, f"{model_class} {processor_class}") as is_here:
                model, report = getattr(transformers, model_class).from_pretrained(
                    name, dtype=dtype, output_loading_info=True, local_files_only=is_here
                )
                if report["missing_keys"]:  # they would be filled with random numbers
                    raise ValueError(f"it lacks the weights of a {model_class}")
                processor = getattr(transformers, processor_class).from_pretrained(name, local_files_only=is_here)
            return model.to(device).eval(), processor
        except (OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise HandloomError(f"{name}: cannot load this model ({cause}). {remedy}") from error


def unit_vectors(model: Any, processor: Any, **given: Any) -> np.ndarray:
    """An encoder's pooled output for each text or picture."""
    import torch

    inputs = processor(**given, return_tensors="pt")
    with torch.inference_mode():
        vectors = model(inputs[model.main_input_name].to(model.device)).pooler_output.float().cpu().numpy()
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def best_device(name: str | None = None) -> Any:
    import torch

    if name:
        try:
            return torch.zeros(1, device=name).device
        except (RuntimeError, AssertionError) as error:
            raise HandloomError(f"device is {name!r}, which this machine lacks. Leave it out, or say cpu.") from error
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def public_name(name: str) -> str:
    """A model's name as datasets record it: a folder's path would show the user's home."""
    return Path(name).name if Path(name).is_absolute() or Path(name).exists() else name
