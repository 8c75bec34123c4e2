"""The action stream. It reads the video stream's keys and values, and never the text."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from handloom.models.wam import layers
from handloom.models.wam.layers import Block, Conditions, Group, TwoLayers, attend, gated
from handloom.models.wam.settings import VALUES, WamSettings
from handloom.models.wam.video import VideoShape


class ActionBlock(Block):
    def forward(
        self, tokens: Tensor, levels: Tensor, turn: Tensor, groups: Sequence[Group], keys: Tensor, values: Tensor
    ) -> Tensor:
        """A chunk's first token is its state, which sees only itself. The others see what the chunk's video does."""
        shift, scale, gate, *feeding = self.modulation(levels)
        query, own_keys, own_values = self.heads(tokens, shift, scale, turn)
        read = [
            attend(query[:, n, 1:], [*group.seen(keys), own_keys[:, n]], [*group.seen(values), own_values[:, n]])
            for n, group in enumerate(groups)
        ]
        change = self.attn1.to_out(torch.cat([own_values[:, :, :1].flatten(3), torch.stack(read, 1)], 2))
        return self.fed(gated(tokens, change, gate), *feeding)


class ActionStream(nn.Module):
    def __init__(self, settings: WamSettings, video: VideoShape) -> None:
        super().__init__()
        self.video, width = video, settings.action_width
        self.state_in, self.action_in = TwoLayers(2 * VALUES, width, nn.SiLU()), nn.Linear(2 * VALUES, width)
        self.conditions = Conditions(width, video.freq_dim)
        self.blocks = nn.ModuleList(
            ActionBlock(width, settings.action_ffn, video.num_attention_heads, video.attention_head_dim)
            for _ in range(video.num_layers)
        )
        self.out, self.scale_shift_table = nn.Linear(width, VALUES), layers.table(2, width)
        if video.places:
            self.places = nn.Parameter(torch.zeros(settings.chunk, width))

    def forward(
        self,
        actions: Tensor,
        states: Tensor,
        levels: Tensor,
        first_chunk: int,
        groups: Sequence[Group],
        video: Sequence[tuple[Tensor, Tensor]],
    ) -> Tensor:
        """`actions` are (batch, chunk, step, value) and `states` (batch, chunk, value), each followed by its mask."""
        chunks, steps = actions.shape[1:3]
        tokens = self.action_in(actions.type_as(self.action_in.weight))
        tokens = tokens + self.places.type_as(tokens) if self.video.places else tokens
        tokens = torch.cat([self.state_in(states)[:, :, None], tokens], 2)
        starts = steps * torch.arange(first_chunk, first_chunk + chunks, device=tokens.device)
        positions = starts[:, None] + torch.arange(steps + 1, device=tokens.device)
        turn = layers.turn_of(layers.angles(positions, self.video.attention_head_dim))
        embedded, by_block = self.conditions(levels)
        for block, (keys, values) in zip(self.blocks, video, strict=True):
            tokens = block(tokens, by_block, turn, groups, keys, values)
        return self.out(
            layers.modulated(tokens[:, :, 1:], *(self.scale_shift_table.float() + embedded).split(1, 2))
        ).float()
