"""SAM 2's image encoder, on the weights of `transformers.Sam2Model`, with fewer layout copies."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segserve_export.networks.layers import Normalise, linear, z_order

FIRST_WINDOW_LEVELS = 3  # the first stage attends in windows of 2**3 pixels a side


class HieraBlock(nn.Module):
    """One Hiera block on (B, N, C) tokens.

    Args:
        block: a `Sam2MultiScaleBlock`.
        side: the token grid's side. Only used when `in_z_order` is false, and tokens are then in row order.
    """

    gather: Tensor | None
    scatter: Tensor | None
    quads: Tensor | None

    def __init__(self, block: Any, side: int, in_z_order: bool) -> None:
        super().__init__()
        self.block = block
        self.pools = block.query_stride is not None
        self.window = block.window_size or side
        scales = ((block.dim_out // block.attn.num_attention_heads) ** -0.5, 1, 1)
        parts = zip(block.attn.qkv.weight.chunk(3), block.attn.qkv.bias.chunk(3), scales, strict=True)
        self.qkv = nn.ModuleList(linear(weight * scale, bias * scale) for weight, bias, scale in parts)
        gather = scatter = None
        if block.window_size and not in_z_order:
            gather, scatter = _window_indices(side, self.window, self.pools)
        self.register_buffer("gather", gather, persistent=False)
        self.register_buffer("scatter", scatter, persistent=False)
        self.register_buffer("quads", z_order(side, 1) if self.pools and not in_z_order else None, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        normed = block.layer_norm1(tokens)
        if self.pools:
            tokens = _pool(block.proj(normed if self.quads is None else normed.index_select(1, self.quads)))
        if self.gather is not None:
            normed = F.pad(normed, (0, 0, 0, 1)).index_select(1, self.gather)
        query, key, value = (projection(normed) for projection in self.qkv)
        size = self.window**2
        query = self._heads(_pool(query), size // 4) if self.pools else self._heads(query, size)
        mixed = F.scaled_dot_product_attention(query, self._heads(key, size), self._heads(value, size), scale=1.0)
        mixed = mixed.transpose(1, 2).reshape(tokens.shape[0], -1, block.dim_out)
        if self.scatter is not None:
            mixed = mixed.index_select(1, self.scatter)
        tokens = tokens + attention.proj(mixed)
        return tokens + block.mlp(block.layer_norm2(tokens))

    def _heads(self, tokens: Tensor, window_size: int) -> Tensor:
        heads = self.block.attn.num_attention_heads
        return tokens.reshape(-1, window_size, heads, self.block.dim_out // heads).transpose(1, 2)


def _pool(tokens: Tensor) -> Tensor:
    """2x2 max pooling of Z-ordered tokens. Engines run this form several times faster than a reduction."""
    halves = tokens.reshape(tokens.shape[0], -1, 4 * tokens.shape[2]).chunk(2, -1)
    return torch.maximum(*torch.maximum(*halves).chunk(2, -1))


def _window_indices(side: int, window: int, pools: bool) -> tuple[Tensor, Tensor]:
    """Indices that cut row-ordered tokens into zero-padded windows, and that put the outputs back.

    Padding points at index side**2. When the block pools, each window is in Z-order.
    """
    count = -(-side // window)
    padding = count * window - side
    index = F.pad(torch.arange(side * side).reshape(side, side), (0, padding, 0, padding), value=side * side)
    windows = index.reshape(count, window, count, window).transpose(1, 2).reshape(count * count, -1)
    if pools:
        windows = windows[:, z_order(window, 1)]
        side, window = side // 2, window // 2
    places = torch.arange((count * window) ** 2).reshape(count, count, window, window).transpose(1, 2)
    return windows.flatten(), places.reshape(count * window, -1)[:side, :side].flatten()


class HieraEncoder(nn.Module):
    """(B, S, S, 3) uint8 -> the embedding (B, N, 256), N = (S/16)**2, and two finer maps.

    The finer maps, (B, 4N, 64) and (B, 16N, 32), are in Z-order below each embedding pixel.
    """

    position: Tensor
    to_windows: Tensor
    to_rows: Tensor
    upsample: Tensor

    def __init__(self, sam: Any, size: int) -> None:
        super().__init__()
        trunk, neck, decoder = sam.vision_encoder.backbone, sam.vision_encoder.neck, sam.mask_decoder
        self.normalise = Normalise()
        self.patches = trunk.patch_embed.projection
        self.stage_ends = trunk.stage_ends
        self.last_in_z_order = trunk.stage_ends[1] + 1
        side = size // 4
        self.register_buffer("to_windows", z_order(side, FIRST_WINDOW_LEVELS), persistent=False)
        position = trunk._get_pos_embed((side, side)).detach().flatten(1, 2)[:, self.to_windows]
        self.register_buffer("position", position, persistent=False)
        self.register_buffer("to_rows", z_order(size // 16, 1).argsort(), persistent=False)
        self.register_buffer("upsample", self.to_rows // 4, persistent=False)
        self.blocks = nn.ModuleList()
        for number, block in enumerate(trunk.blocks):
            self.blocks.append(HieraBlock(block, side, number <= self.last_in_z_order))
            side //= 2 if block.query_stride else 1
        self.top, self.lateral = _chained(neck.convs[0]), _chained(neck.convs[1])
        self.medium = _chained(neck.convs[2], decoder.conv_s1)
        self.fine = _chained(neck.convs[3], decoder.conv_s0)
        self.no_memory = sam.no_memory_embedding

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid = self.patches(self.normalise(image)).permute(0, 2, 3, 1)
        tokens = grid.flatten(1, 2).index_select(1, self.to_windows) + self.position
        stages = []
        for number, block in enumerate(self.blocks):
            tokens = block(tokens)
            if number == self.last_in_z_order:
                tokens = tokens.index_select(1, self.to_rows)
            if number in self.stage_ends:
                stages.append(tokens)
        embedding = self.lateral(stages[2]) + self.top(stages[3])[:, self.upsample] + self.no_memory
        return embedding, self._below_rows(self.medium(stages[1])), self._below_rows(self.fine(stages[0]))

    def _below_rows(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(1, (len(self.to_rows), -1)).index_select(1, self.to_rows).flatten(1, 2)


def int8_layers(sam: Any) -> str:
    """A pattern for the layers that bear 8 bits. Rounding costs most in the first stage and right after a pooling."""
    first_end, second_end, _, last = sam.vision_encoder.backbone.stage_ends
    blocks = [*range(first_end + 2, second_end + 1), *range(second_end + 3, last + 1)]
    return rf"qkv|blocks\.({'|'.join(map(str, blocks))})\."


@torch.no_grad()
def _chained(*convolutions: Any) -> nn.Linear:
    """One linear layer that equals a chain of 1x1 convolutions."""
    weight, bias = convolutions[0].weight.flatten(1), convolutions[0].bias
    for layer in convolutions[1:]:
        weight, bias = layer.weight.flatten(1) @ weight, layer.weight.flatten(1) @ bias + layer.bias
    return linear(weight, bias)
