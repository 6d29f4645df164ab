"""SAM's prompt encoder and mask decoder (v1 and 2), rearranged for many prompts on one image.

The arithmetic is SAM's own, in another order:

- The first layer's image projections do not depend on the prompt, so the encoder graph makes them once.
- In the other cross-attentions the projection weights multiply the few tokens, not the many pixels.
- Transposed convolutions are matrix products on Z-ordered pixels; only the final logits are reordered.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segserve.masks.crops import to_steps
from segserve.runtime.choice import SAM2_MARGIN
from segserve_export.networks.layers import linear

HEADS = 8


class Message(NamedTuple):
    """What one layer's tokens tell the pixels: (P, HEADS, T, 256), (P, HEADS, T, 1) and (P, HEADS, T, 256)."""

    probes: Tensor
    offsets: Tensor
    values: Tensor


class Attention(nn.Module):
    """The weights of one of SAM's attention layers, and the ways in which we apply them."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.q, self.k, self.v = layer.q_proj, layer.k_proj, layer.v_proj
        self.out = layer.o_proj if hasattr(layer, "o_proj") else layer.out_proj
        self.scale = (self.q.out_features // HEADS) ** -0.5

    def among_tokens(self, positioned: Tensor, tokens: Tensor) -> Tensor:
        logits = _heads(self.q(positioned) * self.scale) @ _heads(self.k(positioned)).mT
        return self.out(_merge(logits.softmax(-1) @ _heads(self.v(tokens))))

    def read_shared(self, tokens: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Tokens (P, T, 256) attend to projected pixels that all prompts share, (1, HEADS, 16, N)."""
        query = (self.q(tokens) * self.scale).reshape(1, -1, HEADS, keys.shape[2]).transpose(1, 2)
        mixed = (query @ keys).softmax(-1) @ values.mT
        return self.out(mixed.transpose(1, 2).reshape(tokens.shape[0], tokens.shape[1], -1))

    def read(self, tokens: Tensor, positioned: Tensor, pixels: Tensor, log_areas: Tensor | None = None) -> Tensor:
        """Tokens attend to each prompt's own pixels, (P, N, 256), each of which may stand for an area, (P, 1, N).

        The key bias cancels in the softmax.
        """
        query = _heads(self.q(tokens) * self.scale) @ self.k.weight.unflatten(0, (HEADS, -1))
        logits = query.flatten(1, 2) @ positioned.mT
        mixed = (logits if log_areas is None else logits + log_areas).softmax(-1) @ pixels
        values = mixed.unflatten(1, (HEADS, -1)) @ self.v.weight.unflatten(0, (HEADS, -1)).mT
        return self.out(_merge(values) + self.v.bias)

    def write_shared(self, queries: Tensor, positioned: Tensor, tokens: Tensor) -> Tensor:
        """Projected pixels that all prompts share, (1, HEADS, 16, N), attend to tokens: (P, N, 256)."""
        return _spread(_heads(self.k(positioned) * self.scale) @ queries, self._values(tokens))

    def message(self, positioned: Tensor, tokens: Tensor) -> Message:
        """All that pixels need in order to attend to these tokens."""
        keys = _heads(self.k(positioned) * self.scale)
        probes = keys @ self.q.weight.unflatten(0, (HEADS, -1))
        return Message(probes, keys @ self.q.bias.reshape(HEADS, -1, 1), self._values(tokens))

    def _values(self, tokens: Tensor) -> Tensor:
        # Each head's weights sum to one, so the heads can carry the output bias between them.
        return _heads(self.v(tokens)) @ self.out.weight.T.unflatten(0, (HEADS, -1)) + self.out.bias / HEADS


def _spread(logits: Tensor, values: Tensor) -> Tensor:
    return logits.softmax(2).flatten(1, 2).mT @ values.flatten(1, 2)


def _heads(tokens: Tensor) -> Tensor:
    return tokens.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def _merge(tokens: Tensor) -> Tensor:
    return tokens.transpose(1, 2).flatten(2)


def fourier(xy: Tensor, frequencies: Tensor) -> Tensor:
    """SAM's position code of (..., 2) points in [0, 1]."""
    # Written without a matrix product, which engines would run in 16 bits: too few for a coordinate.
    rates = frequencies.repeat(1, 2) * 2 * math.pi
    phase = torch.cat([torch.zeros_like(frequencies[0]), torch.full_like(frequencies[0], math.pi / 2)])
    return (xy[..., :1] * (2 * rates[0]) + (xy[..., 1:] * (2 * rates[1]) + (phase - rates.sum(0)))).sin()


@torch.no_grad()
def pixel_positions(sam: Any, side: int) -> Tensor:
    """(side**2, 256) position codes of the embedding's pixels."""
    centres = (torch.arange(side) + 0.5) / side
    xy = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1).flatten(0, 1)
    return fourier(xy, sam.shared_image_embedding.positional_embedding)


class SharedProjections(nn.Module):
    """The decoder's prompt-free start: embedding (B, N, 256) -> pixels (B, N, 256), projections (B, 384, N)."""

    position: Tensor

    def __init__(self, sam: Any, side: int) -> None:
        super().__init__()
        first = sam.mask_decoder.transformer.layers[0]
        self.read, self.write = first.cross_attn_token_to_image, first.cross_attn_image_to_token
        self.no_mask = sam.prompt_encoder.no_mask_embed
        self.register_buffer("position", pixel_positions(sam, side), persistent=False)

    def forward(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        pixels = embedding + self.no_mask.weight
        positioned = pixels + self.position
        projections = [self.read.k_proj(positioned), self.read.v_proj(pixels), self.write.q_proj(positioned)]
        return pixels, torch.cat(projections, -1).mT


class TwoWayLayer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.own = Attention(layer.self_attn)
        self.reader = Attention(layer.cross_attn_token_to_image)
        self.writer = Attention(layer.cross_attn_image_to_token)
        self.mlp = layer.mlp
        self.norms = nn.ModuleList([layer.layer_norm1, layer.layer_norm2, layer.layer_norm3, layer.layer_norm4])

    def first_tokens(self, prompt: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        tokens = self.norms[0](self.own.among_tokens(prompt, prompt))
        return self._think(tokens + self.reader.read_shared(tokens + prompt, keys, values))

    def later_tokens(
        self, prompt: Tensor, tokens: Tensor, positioned: Tensor, pixels: Tensor, log_areas: Tensor | None = None
    ) -> Tensor:
        tokens = self.norms[0](tokens + self.own.among_tokens(tokens + prompt, tokens))
        return self._think(tokens + self.reader.read(tokens + prompt, positioned, pixels, log_areas))

    def updated(self, positioned: Tensor, pixels: Tensor, message: Message) -> Tensor:
        """Each prompt's own pixels, (P, N, 256), once they have attended to its tokens."""
        logits = message.probes.flatten(1, 2) @ positioned.mT + message.offsets.flatten(1, 2)
        return self.norms[3](_spread(logits.unflatten(1, (HEADS, -1)), message.values) + pixels)

    def _think(self, tokens: Tensor) -> Tensor:
        tokens = self.norms[1](tokens)
        return self.norms[2](tokens + self.mlp(tokens))


class SamDecoder(nn.Module):
    """Prompts -> four mask logits and four predicted IoUs each; the first is SAM's single-mask answer."""

    position: Tensor
    label_codes: Tensor
    output_tokens: Tensor

    def __init__(self, sam: Any, side: int) -> None:
        super().__init__()
        prompts, decoder = sam.prompt_encoder, sam.mask_decoder
        self.side = side
        self.frequencies = nn.Parameter(prompts.shared_embedding.positional_embedding.detach().clone())
        self.layers = nn.ModuleList(TwoWayLayer(layer) for layer in decoder.transformer.layers)
        self.last_reader = Attention(decoder.transformer.final_attn_token_to_image)
        self.last_norm = decoder.transformer.layer_norm_final_attn
        self.up = nn.ModuleList([_as_linear(decoder.upscale_conv1), _as_linear(decoder.upscale_conv2)])
        self.up_norm = decoder.upscale_layer_norm
        self.hypernetworks, self.iou_head = decoder.output_hypernetworks_mlps, decoder.iou_prediction_head
        outputs = [getattr(decoder, name, None) for name in ("obj_score_token", "iou_token", "mask_tokens")]
        buffers = {
            "position": pixel_positions(sam, side),
            "label_codes": torch.cat([prompts.not_a_point_embed.weight, *prompts.point_embed.parameters()]),
            "output_tokens": torch.cat([token.weight for token in outputs if token is not None]),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value.detach(), persistent=False)

    def forward(
        self,
        points: Tensor,
        labels: Tensor,
        pixels: Tensor,
        projections: Tensor,
        medium: Tensor | None = None,
        fine: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Decode P prompts of T points each.

        Args:
            points: (P, T, 2) x and y as fractions of the network's input.
            labels: (P, T) int32; 1 positive, 0 negative, 2 and 3 box corners, -1 padding.
            pixels, projections, medium, fine: the encoder's outputs for one image. SAM v1 has no finer maps.
        Returns:
            (P, 4, S/4, S/4) uint8 logits (see `signed_logits`); (P, 4) predicted IoUs; and (P,) the share of the
            first mask that is too close to call, by which SAM 2 decides whether to use that mask.
        """
        prompt, (first, second) = self.prompt_tokens(points, labels), list[Any](self.layers)
        keys, values, queries = by_role(projections)
        tokens = first.first_tokens(prompt, keys, values)
        pixels = first.norms[3](first.writer.write_shared(queries, tokens + prompt, tokens) + pixels)
        positioned = pixels + self.position
        tokens = second.later_tokens(prompt, tokens, positioned, pixels)
        pixels = second.updated(positioned, pixels, second.writer.message(tokens + prompt, tokens))
        filters, confidence = self.answers(prompt, tokens, pixels + self.position, pixels)
        logits = filters @ self.upscale(pixels, medium, fine).mT
        cells = logits.reshape(-1, self.side, self.side, 2, 2, 2, 2)
        rows = cells.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, 4, 4 * self.side, 4 * self.side)
        single, margin = logits[:, 0], SAM2_MARGIN
        unsure, loose = ((test.to(single.dtype)).mean(-1) for test in (single.abs() <= margin, single > -margin))
        return as_bytes(rows), confidence, unsure / loose.clamp(min=1e-6)

    def prompt_tokens(self, points: Tensor, labels: Tensor) -> Tensor:
        codes = fourier(points, self.frequencies) * (labels >= 0)[..., None] + F.embedding(labels + 1, self.label_codes)
        return torch.cat([self.output_tokens.expand(codes.shape[0], -1, -1), codes.to(self.output_tokens.dtype)], 1)

    def answers(
        self, prompt: Tensor, tokens: Tensor, positioned: Tensor, pixels: Tensor, log_areas: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The four masks' (P, 4, 32) filters on the upscaled pixels, and their (P, 4) predicted IoUs."""
        outputs = slice(len(self.output_tokens) - 5, len(self.output_tokens))
        tokens, prompt = tokens[:, outputs], prompt[:, outputs]
        tokens = self.last_norm(tokens + self.last_reader.read(tokens + prompt, positioned, pixels, log_areas))
        filters = torch.stack([net(tokens[:, 1 + k]) for k, net in enumerate(self.hypernetworks)], 1)
        return filters, self.iou_head(tokens[:, 0])

    def upscale(
        self, pixels: Tensor, medium: Tensor | None, fine: Tensor | None, up: Iterable[nn.Module] | None = None
    ) -> Tensor:
        """(P, N, 256) -> (P, 16N, 32), in Z-order below each pixel. Narrower `up` layers make fewer children."""
        count, norm, (first, second) = pixels.shape[0], self.up_norm, up or self.up
        pixels = first(pixels)
        if medium is not None:
            pixels = pixels + medium.reshape(medium.shape[0], -1, pixels.shape[2])
        pixels = F.gelu(F.layer_norm(pixels.reshape(count, -1, 64), (64,), norm.weight, norm.bias, norm.eps))
        pixels = second(pixels)
        if fine is not None:
            pixels = pixels + fine.reshape(fine.shape[0], -1, pixels.shape[2])
        return F.gelu(pixels).reshape(count, -1, 32)


def by_role(projections: Tensor) -> tuple[Tensor, ...]:
    """The first layer's keys, values and queries, each (1, HEADS, 16, N)."""
    return projections.unflatten(1, (3 * HEADS, -1)).chunk(3, 1)


def as_bytes(logits: Tensor) -> Tensor:
    return (to_steps(logits) + 128).to(torch.uint8)  # TensorRT cannot cast to int8


@torch.no_grad()
def _as_linear(convolution: Any) -> nn.Linear:
    """A 2x2, stride-2 transposed convolution as a linear layer with the four children side by side."""
    return linear(convolution.weight.permute(2, 3, 1, 0).flatten(0, 2), convolution.bias.repeat(4))
