"""The VLM. It reads the picture, the prompt and the field of view, and answers in one learned token."""

from typing import Any

import torch
import transformers
from torch import nn

from handloom.errors import HandloomError
from handloom.hub import fetched_once
from handloom.models.vla import attention, tiny
from handloom.models.vla.settings import TINY
from handloom.models.vla.text import Text

# The attributes that hold the vision encoder, its connector and the language model.
PARTS = {"paligemma": ("vision_tower", "multi_modal_projector", "language_model")}
PARTS |= dict.fromkeys(("idefics3", "smolvlm"), ("vision_model", "connector", "text_model"))
COGNITION_STARTS_AS = 10  # a token's number


class Backbone(nn.Module):
    def __init__(self, config: dict[str, Any], vlm: Any = None) -> None:
        """Without `vlm`, the weights are random. There is no head over the vocabulary."""
        super().__init__()
        self.config, self.kind, self.packs = config, config["model_type"], False
        if self.kind == TINY:
            self.vision, self.connector, self.language = tiny.parts(config)
        else:
            described = transformers.CONFIG_MAPPING[self.kind].from_dict(config)
            vlm = vlm or transformers.AutoModel.from_config(described, dtype=torch.float32)
            self.vision, self.connector, self.language = (getattr(vlm, name) for name in PARTS[self.kind])
            self.vision.requires_grad_(False)
        self.language.config._attn_implementation = attention.NAME
        self.side_px, self.width = config["vision_config"]["image_size"], self.language.config.hidden_size
        self.fov = nn.Sequential(nn.Linear(2, self.width), nn.GELU(), nn.Linear(self.width, self.width))
        self.cognition = nn.Parameter(self.language.embed_tokens(torch.tensor(COGNITION_STARTS_AS)).detach().clone())

    @classmethod
    def pretrained(cls, name: str) -> tuple["Backbone", Text]:
        if name == TINY:
            return cls(tiny.CONFIG), Text(None)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            with fetched_once(name, "backbone") as is_here:
                config = transformers.AutoConfig.from_pretrained(name, local_files_only=is_here)
                if config.model_type not in PARTS:
                    raise ValueError(f"it is a {config.model_type}, and not one of {', '.join(PARTS)}")
                vlm, report = transformers.AutoModel.from_pretrained(
                    name, dtype=torch.float32, use_safetensors=True, output_loading_info=True, local_files_only=is_here
                )
                if report["missing_keys"]:  # they would be filled with random numbers
                    raise ValueError(f"it lacks {min(report['missing_keys'])}")
                tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=is_here)
        except (OSError, ValueError) as error:
            raise HandloomError(
                f"{name}: cannot be the backbone ({str(error).strip().splitlines()[0]}). If it is gated, accept its "
                "licence on the Hub and run `hf auth login`. --preset small needs no account."
            ) from error
        described = config.to_dict()
        for part in (described, described["text_config"], described["vision_config"]):
            part.pop("_name_or_path", None)  # it may show the user's folders
        return cls(described, vlm), Text(tokenizer.backend_tokenizer.to_str(), tokenizer.bos_token_id)

    def blocks(self) -> list[nn.Module]:
        encoders = [module for module in self.vision.modules() if isinstance(module, nn.ModuleList)]
        return [*(block for encoder in encoders for block in encoder), *self.language.layers]

    def forward(
        self, image: torch.Tensor, tokens: torch.Tensor, lengths: torch.Tensor, fov: torch.Tensor
    ) -> torch.Tensor:
        """`image` is uint8, `tokens` are padded past their `lengths`, and `fov` is two angles in radians."""
        dtype, device = self.cognition.dtype, image.device
        pixels = (image / 127.5 - 1).to(dtype).contiguous(memory_format=torch.channels_last)
        seen, words = self.vision(pixels), self.language.embed_tokens(tokens)
        seen = self.connector(seen, tokens, lengths) if self.kind == TINY else self.connector(seen.last_hidden_state)
        ending = torch.stack([self.fov(fov.to(dtype)).to(dtype), self.cognition.expand(len(image), -1)], 1)
        hidden = torch.cat([seen.to(dtype), words, ending], 1)
        place, prefix = torch.arange(hidden.shape[1], device=device), hidden.shape[1] - ending.shape[1]
        real = (place < seen.shape[1] + lengths[:, None]) | (place >= prefix)
        visible = place[:, None] >= place
        if self.kind in (TINY, "paligemma"):  # picture and prompt see each other
            visible = visible | (place < prefix)
        options = {"attention_mask": (visible & real[:, None])[:, None], "use_cache": False}
        positions = real.cumsum(1)
        if not self.packs:
            return self.language(inputs_embeds=hidden, position_ids=positions, **options).last_hidden_state[:, -1]
        packed = real.flatten().nonzero()[:, 0]
        row = {"inputs_embeds": hidden.flatten(0, 1)[packed][None], "position_ids": positions.flatten()[packed][None]}
        return self.language(**row, packed=packed, **options).last_hidden_state[0, positions[:, -1].cumsum(0) - 1]
