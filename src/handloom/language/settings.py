"""What a user can say about how captions are written."""

from pydantic import Field

from handloom.config import Strict


class Captioning(Strict):
    objects: str = "google/siglip2-base-patch16-224"  # or "none"
    review: str | None = None  # the SigLIP model that judges content, or "none"; default: that of `objects`
    source_captions: bool | None = None  # default: all recipes but hands keep them
    vlm: str | None = None
    vlm_model: str | None = None
    vlm_key_env: str = "HANDLOOM_VLM_KEY"  # the variable that holds the key, which is never a setting itself
    vlm_requests: int = Field(64, ge=1, le=1024)
    vlm_images: int = Field(8, ge=1)
    vlm_overlay: bool = True
    vlm_window_s: float = Field(16, ge=1, le=600)
    vlm_patience_s: float = Field(600, ge=0)
