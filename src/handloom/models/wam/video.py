"""The video stream: Wan's transformer, with attention by groups of frames and a memory of earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from handloom.models.wam import layers
from handloom.models.wam.layers import Attention, Block, Conditions, Group, attend, gated

TEXT_BUCKET = 16  # a compiled graph holds for one length


@dataclass(frozen=True, kw_only=True)
class VideoShape:
    """Under the names of `diffusers`' config. The defaults are Wan2.2-TI2V-5B's."""

    num_layers: int = 30
    num_attention_heads: int = 24
    attention_head_dim: int = 128
    ffn_dim: int = 14336
    in_channels: int = 48
    text_dim: int = 4096
    freq_dim: int = 256
    padded_text: int | None = 512  # the length to which prompts were padded in pretraining
    places: int = 0  # tokens in a frame that each learn a vector. Wan has only RoPE
    gist: bool = False  # the prompt also modulates each block. From scratch, attention alone learns to ignore it

    @property
    def width(self) -> int:
        return self.num_attention_heads * self.attention_head_dim


class Seen(NamedTuple):
    """One layer's keys and values."""

    keys: Tensor
    values: Tensor
    text_keys: Tensor
    text_values: Tensor


class VideoBlock(Block):
    def __init__(self, shape: VideoShape) -> None:
        heads = shape.num_attention_heads, shape.attention_head_dim
        super().__init__(shape.width, shape.ffn_dim, *heads)
        self.attn2, self.norm2 = Attention(shape.width, *heads), nn.LayerNorm(shape.width, layers.EPS)

    def forward(
        self, tokens: Tensor, levels: Tensor, turn: Tensor, groups: Sequence[Group], text: Tensor | Seen, bias: Tensor
    ) -> tuple[Tensor, Seen]:
        """For `text`, a memory may stand: it holds the text's keys, and those of the frames before these."""
        shift, scale, gate, *feeding = self.modulation(levels)
        query, keys, values = self.heads(tokens, shift, scale, turn)
        if isinstance(text, Seen):
            seen = text._replace(keys=torch.cat([text.keys, keys], 1), values=torch.cat([text.values, values], 1))
        else:
            seen = Seen(keys, values, *self.attn2.key_value(text))
        queries = query.split([group.stop - group.start for group in groups], 1)
        read = [
            attend(q.flatten(1, 2), g.seen(seen.keys), g.seen(seen.values))
            for q, g in zip(queries, groups, strict=True)
        ]
        tokens = gated(tokens, self.attn1.to_out(torch.cat(read, 1)).view_as(tokens), gate)
        query = self.attn2.query(self.norm2(tokens).flatten(1, 2))
        tokens = tokens + self.attn2.to_out(attend(query, [seen.text_keys], [seen.text_values], bias)).view_as(tokens)
        return self.fed(tokens, *feeding), seen


class VideoStream(nn.Module):
    def __init__(self, shape: VideoShape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.patch_embedding = nn.Conv3d(shape.in_channels, width, (1, 2, 2), (1, 2, 2))
        self.condition_embedder = Conditions(width, shape.freq_dim, shape.text_dim)
        self.blocks = nn.ModuleList(VideoBlock(shape) for _ in range(shape.num_layers))
        self.proj_out, self.scale_shift_table = nn.Linear(width, 4 * shape.in_channels), layers.table(2, width)
        if shape.places:
            self.places = nn.Parameter(torch.zeros(shape.places, width))
        if shape.gist:
            self.gist = nn.Linear(shape.text_dim, 6 * width)

    def text_bias(self, lengths: Tensor, count: int) -> Tensor:
        """Wan attends to hundreds of padding tokens. They are all alike, so a few can stand for them exactly."""
        padding = (self.shape.padded_text - lengths) if self.shape.padded_text else torch.ones_like(lengths)
        is_padding = torch.arange(count, device=lengths.device) >= lengths[:, None]
        return torch.where(is_padding, (padding / (count - lengths)).log()[:, None], 0)[:, None, None]

    def _turn(self, times: Tensor, rows: int, columns: int) -> Tensor:
        in_space = 2 * (self.shape.attention_head_dim // 6)
        grid = torch.meshgrid(times, *(torch.arange(n, device=times.device) for n in (rows, columns)), indexing="ij")
        widths = self.shape.attention_head_dim - 2 * in_space, in_space, in_space
        return layers.turn_of(torch.cat(list(map(layers.angles, grid, widths)), -1).flatten(1, 2))

    def forward(
        self,
        latents: Tensor,
        levels: Tensor,
        times: Tensor,
        groups: Sequence[Group],
        text: Tensor,
        lengths: Tensor,
        memory: Sequence[Seen] = (),
    ) -> tuple[Tensor, list[Seen]]:
        """`latents` are (batch, frame, channel, y, x). `times` place the frames, and `text` is padded with zeros."""
        rows, columns = (side // 2 for side in latents.shape[3:])
        weight = self.patch_embedding.weight
        patches = functional.pixel_unshuffle(latents.type_as(weight), 2).flatten(3).transpose(2, 3)
        tokens = functional.linear(patches, weight.flatten(1), self.patch_embedding.bias)
        tokens = tokens + self.places.type_as(tokens) if self.shape.places else tokens
        (embedded, by_block), turn = self.condition_embedder(levels), self._turn(times, rows, columns)
        if self.shape.gist:
            gist = self.gist((text.sum(1) / lengths[:, None].sqrt()).type_as(weight))
            by_block = by_block + gist.view(len(text), 1, 6, -1)
        text = functional.pad(text, (0, 0, 0, TEXT_BUCKET - text.shape[1] % TEXT_BUCKET))
        given = memory or [self.condition_embedder.text_embedder(text)] * len(self.blocks)
        bias, seen = self.text_bias(lengths, text.shape[1]), []
        for block, own in zip(self.blocks, given, strict=True):
            tokens, layer = block(tokens, by_block, turn, groups, own, bias)
            seen.append(layer)
        out = self.proj_out(layers.modulated(tokens, *(self.scale_shift_table.float() + embedded).split(1, 2)))
        out = out.unflatten(3, (4, -1)).permute(0, 1, 4, 3, 2).flatten(2, 3).unflatten(3, (rows, columns))
        return functional.pixel_shuffle(out, 2).float(), seen
