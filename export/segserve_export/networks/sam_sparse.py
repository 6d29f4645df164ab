"""SAM's decoder in two pieces that work on chosen cells of the embedding. `segserve.runtime.sparse` chooses them.

Cells meet only through the prompt's tokens. So the reader can work out the tokens from a weighted sample of the cells,
and the painter can then give any cell its logits on its own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segserve.runtime.sparse.tracing import BATCH, MIDDLE
from segserve_export.networks.layers import linear
from segserve_export.networks.sam_decoder import Message, SamDecoder, as_bytes, by_role
from segserve_export.units import GraphSource, torch_graph

CHILD, GRANDCHILD = divmod(MIDDLE, 4)


class Reader(nn.Module):
    def __init__(self, decoder: SamDecoder) -> None:
        super().__init__()
        self.decoder = decoder
        layers = zip(list[Any](decoder.up), (CHILD, GRANDCHILD), strict=True)
        self.up = nn.ModuleList(linear(up.weight.chunk(4)[n], up.bias.chunk(4)[n]) for up, n in layers)

    def forward(
        self,
        points: Tensor,
        labels: Tensor,
        cells: Tensor,
        log_areas: Tensor,
        pixels: Tensor,
        projections: Tensor,
        medium: Tensor | None = None,
        fine: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """`cells` are (P, S) indices, and `log_areas` how many each stands for. The rest is as for `SamDecoder`.

        Returns (P, 4) predicted IoUs, a sketch of (P, 4, S) uint8 logits, and each prompt's inputs to the painter.
        """
        decoder, log_areas = self.decoder, log_areas[:, None]
        prompt, (first, second) = decoder.prompt_tokens(points, labels), list[Any](decoder.layers)
        pixels, position = _rows(pixels, 256, cells), _rows(decoder.position, 256, cells)
        tokens = first.first_tokens(prompt, *by_role(projections)[:2])
        pixels = first.updated(pixels + position, pixels, early := first.writer.message(tokens + prompt, tokens))
        positioned = pixels + position
        tokens = second.later_tokens(prompt, tokens, positioned, pixels, log_areas)
        pixels = second.updated(positioned, pixels, late := second.writer.message(tokens + prompt, tokens))
        filters, confidence = decoder.answers(prompt, tokens, pixels + position, pixels, log_areas)
        if medium is not None and fine is not None:
            medium, fine = _rows(medium, 64, 4 * cells + CHILD), _rows(fine, 32, 16 * cells + MIDDLE)
        sketch = filters @ decoder.upscale(pixels, medium, fine, self.up).mT
        return confidence, as_bytes(sketch), filters, *(torch.cat(pair, 1) for pair in zip(early, late, strict=True))


class Painter(nn.Module):
    def __init__(self, decoder: SamDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(
        self,
        cells: Tensor,
        filters: Tensor,
        probes: Tensor,
        offsets: Tensor,
        values: Tensor,
        pixels: Tensor,
        medium: Tensor | None = None,
        fine: Tensor | None = None,
    ) -> Tensor:
        """One prompt's (1, K) cells -> (1, 4, 16K) uint8 logits, in Z-order below each cell."""
        messages = map(Message, *(tensor.chunk(2, 1) for tensor in (probes, offsets, values)))
        pixels, position = _rows(pixels, 256, cells), _rows(self.decoder.position, 256, cells)
        for layer, message in zip(list[Any](self.decoder.layers), messages, strict=True):
            pixels = layer.updated(pixels + position, pixels, message)
        if medium is not None and fine is not None:
            medium, fine = _rows(medium, 256, cells), _rows(fine, 512, cells)
        return as_bytes(filters @ self.decoder.upscale(pixels, medium, fine).mT)


def _rows(table: Tensor, width: int, indices: Tensor) -> Tensor:
    return F.embedding(indices, table.reshape(-1, width))


@torch.no_grad()
def sparse_pieces(
    decoder: SamDecoder, prompts: dict[str, Tensor], embedding: dict[str, Tensor]
) -> dict[str, GraphSource]:
    """`prompts` and `embedding` are examples of the whole decoder's inputs."""
    reader, count = Reader(decoder), len(prompts["labels"])
    sample = {"cells": torch.zeros(count, 5, dtype=torch.int32), "log_areas": torch.zeros(count, 5)}
    axes = {name: {0: "prompts", 1: "cells" if name in sample else "tokens"} for name in prompts | sample}
    inputs, handed = prompts | sample | embedding, ["filters", *Message._fields]
    example = {name: tensor[:1] for name, tensor in zip(handed, reader(**inputs)[2:], strict=True)}
    maps = {name: tensor for name, tensor in embedding.items() if name != "projections"}
    example = {"cells": torch.zeros(1, BATCH, dtype=torch.int32)} | example | maps
    return {
        "reader": torch_graph(reader, inputs, ["confidence", "sketch", *handed], axes, list(embedding)),
        "painter": torch_graph(
            Painter(decoder), example, ["logits"], {name: {2: "tokens"} for name in Message._fields}, list(maps)
        ),
    }
