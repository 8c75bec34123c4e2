"""Wan2.2 in `diffusers`' layout, by name or from a folder. Only its encoders need that package."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from handloom.errors import HandloomError
from handloom.models.wam.video import VideoShape, VideoStream

MAX_TOKENS = 512


@contextmanager
def _part(name: str, part: str) -> Iterator[Path]:
    try:
        is_here = (folder := Path(name).expanduser()).is_dir()
        yield (folder if is_here else Path(snapshot_download(name, allow_patterns=f"{part}/*"))) / part
    except (OSError, ValueError, HfHubHTTPError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise HandloomError(
            f"{name}: cannot load its {part} ({cause}). Set backbone to a name or a folder of Wan2.2 in the layout "
            "of diffusers, or use --preset tiny."
        ) from error


def video_shape(name: str) -> VideoShape:
    with _part(name, "transformer") as folder:
        config = json.loads((folder / "config.json").read_bytes())
        return VideoShape(**{each.name: config[each.name] for each in fields(VideoShape) if each.name in config})


def video_stream(name: str) -> VideoStream:
    with torch.device("meta"):
        stream = VideoStream(video_shape(name))
    with _part(name, "transformer") as folder:
        tensors = {key: each.float() for path in folder.glob("*.safetensors") for key, each in load_file(path).items()}
        wanted = {key: each.shape for key, each in stream.state_dict().items()}
        if odd := wanted.items() ^ {key: each.shape for key, each in tensors.items()}.items():
            raise ValueError(f"its weights are not those of Wan's text-to-video model, such as {min(odd)[0]}")
    stream.load_state_dict(tensors, assign=True)
    return stream


class WanEncoders:
    """Each is loaded on first use."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.device, self.dtype = name, device, torch.bfloat16 if device.type == "cuda" else torch.float32

    @cached_property
    def vae(self) -> Any:
        from diffusers import AutoencoderKLWan

        with _part(self.name, "vae") as folder:
            vae = AutoencoderKLWan.from_pretrained(folder, torch_dtype=self.dtype, local_files_only=True)
            if (vae.config.scale_factor_spatial, vae.config.patch_size) != (16, 2):
                raise ValueError("it is not Wan2.2-TI2V's, which shrinks each side 16 times")
        return vae.to(self.device).eval()

    @cached_property
    def _reader(self) -> tuple[Any, Any]:
        from transformers import AutoTokenizer, UMT5EncoderModel

        with _part(self.name, "tokenizer") as words, _part(self.name, "text_encoder") as folder:
            encoder = UMT5EncoderModel.from_pretrained(folder, dtype=self.dtype, local_files_only=True)
            return AutoTokenizer.from_pretrained(words, local_files_only=True), encoder.to(self.device).eval()

    @cached_property
    def _moments(self) -> Tensor:
        return torch.tensor([self.vae.config.latents_mean, self.vae.config.latents_std], device=self.device)[
            ..., None, None
        ]

    @torch.no_grad()
    def encode(self, video: Tensor, carried: list[Any]) -> Tensor:
        """`carried` is empty at a video's start. It keeps the causal layers' state, so no frame is encoded twice."""
        from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d, patchify

        vae, first = self.vae, int(not carried)
        carried += [None for each in vae.encoder.modules() if first and isinstance(each, WanCausalConv3d)]
        patches = patchify((video.transpose(1, 2) / 127.5 - 1).to(self.dtype), 2)
        pieces = patches.split([1] * first + [4] * (patches.shape[2] // 4), 2)
        moments = vae.quant_conv(torch.cat([vae.encoder(each, feat_cache=carried, feat_idx=[0]) for each in pieces], 2))
        return (moments.chunk(2, 1)[0].transpose(1, 2) - self._moments[0]) / self._moments[1]

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        own = (latents * self._moments[1] + self._moments[0]).transpose(1, 2).to(self.dtype)
        return self.vae.decode(own).sample.transpose(1, 2).float()

    @torch.no_grad()
    def read(self, prompts: list[str]) -> list[Tensor]:
        (tokenizer, encoder), texts = self._reader, [" ".join(prompt.split()) for prompt in prompts]
        options = {"padding": True, "truncation": True, "max_length": MAX_TOKENS, "split_special_tokens": True}
        tokens = tokenizer(texts, return_tensors="pt", **options).to(self.device)
        states = encoder(tokens.input_ids, tokens.attention_mask).last_hidden_state
        return [own[:length] for own, length in zip(states, tokens.attention_mask.sum(1).tolist(), strict=True)]
