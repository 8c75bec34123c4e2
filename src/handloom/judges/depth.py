"""A metric depth model."""

from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from handloom.errors import HandloomError
from handloom.judges.loading import load

REMEDY = "Set depth_model to a metric one, such as Intel/zoedepth-nyu, or leave it out."
METRIC_KINDS = ("zoedepth", "depth_pro", "glpn")


def metric_depth(name: str, rgb: UInt8[np.ndarray, "height width 3"]) -> Float[np.ndarray, "height width"]:
    """Metres along the camera's axis."""
    import torch

    model, processor = _model(name)
    sizes = [rgb.shape[:2]]
    # ZoeDepth pads its input, and needs the size to take the padding off again.
    padding = {"source_sizes": sizes} if model.config.model_type == "zoedepth" else {}
    with torch.inference_mode():
        outputs = model(**processor(images=rgb, return_tensors="pt").to(model.device, model.dtype))
        depth = processor.post_process_depth_estimation(outputs, target_sizes=sizes, **padding)[0]["predicted_depth"]
    return depth.float().cpu().numpy()


@cache
def _model(name: str) -> tuple[Any, Any]:
    model, processor = load(name, "AutoModelForDepthEstimation", "AutoImageProcessor", REMEDY)
    if model.config.model_type not in METRIC_KINDS and getattr(model.config, "depth_estimation_type", "") != "metric":
        raise HandloomError(f"{name}: gives relative depth, which has no scale. {REMEDY}")
    return model, processor
