"""DINOv2 and DINO v1, with the class token's attention as an output."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Dinov2Model, ViTModel

from segserve.runtime.manifest import DINO_GRAPHS, Quality
from segserve_export.checkpoints import load_pretrained, source_name, weights_hash
from segserve_export.networks.layers import Normalise
from segserve_export.units import Unit, image_cases, image_graph

SIDES: dict[Quality, int] = {"best": 448, "fast": 224}
INT8_LAYERS = r"[qkvo]_proj|fc1"  # the input of fc2 has rare, huge values


def load_dino(source: str) -> Any:
    loaders = {"dinov2": Dinov2Model.from_pretrained, "vit": partial(ViTModel.from_pretrained, add_pooling_layer=False)}
    return load_pretrained(source, loaders)


class DinoTrunk(nn.Module):
    """(B, S, S, 3) uint8 -> the tokens that enter each layer, with the position table resized once, here."""

    start: Tensor
    position: Tensor

    def __init__(self, model: Any, side: int) -> None:
        super().__init__()
        embeddings = model.embeddings
        self.normalise, self.patches = Normalise(), embeddings.patch_embeddings.projection
        self.layers = model.encoder.layer if isinstance(model, Dinov2Model) else model.layers
        self.cells = side // model.config.patch_size
        tokens = torch.zeros(1, self.cells**2 + 1, model.config.hidden_size)
        position = embeddings.interpolate_pos_encoding(tokens, side, side).detach()
        self.register_buffer("start", embeddings.cls_token.detach() + position[:, :1], persistent=False)
        self.register_buffer("position", position[:, 1:].clone(), persistent=False)

    def forward(self, image: Tensor) -> list[Tensor]:
        patches = self.patches(self.normalise(image)).flatten(2).mT + self.position
        states = [torch.cat([self.start.expand(patches.shape[0], -1, -1), patches], 1)]
        for layer in self.layers[:-1]:
            states.append(layer(states[-1]))
        return states

    def attention(self, last_input: Tensor) -> Tensor:
        """(B, heads, cells, cells): one row of the last layer's attention, without the rest of that layer."""
        layer = self.layers[-1]
        normed = (layer.norm1 if hasattr(layer, "norm1") else layer.layernorm_before)(last_input)
        query, key = (
            projection(tokens).unflatten(-1, (layer.attention.num_attention_heads, -1)).transpose(1, 2)
            for projection, tokens in ((layer.attention.q_proj, normed[:, :1]), (layer.attention.k_proj, normed))
        )
        weights = (query * layer.attention.scaling @ key.mT).softmax(-1)
        return weights[:, :, 0, 1:].unflatten(-1, (self.cells, self.cells))


class DinoAttention(nn.Module):
    def __init__(self, model: Any, side: int) -> None:
        super().__init__()
        self.trunk = DinoTrunk(model, side)

    def forward(self, image: Tensor) -> Tensor:
        return self.trunk.attention(self.trunk(image)[-1])


def dino_units(source: str) -> Iterator[Unit]:
    model = load_dino(source)
    stock = copy.deepcopy(model)
    stock.set_attn_implementation("eager")  # the only one that returns its weights
    is_v2, checkpoint = isinstance(model, Dinov2Model), weights_hash(model)

    def original(image: Tensor) -> dict[str, Tensor]:
        options = {} if is_v2 else {"interpolate_pos_encoding": True}
        weights = stock(Normalise()(image), output_attentions=True, **options).attentions[-1]
        cells = image.shape[1] // model.config.patch_size
        return {"attention": weights[:, :, 0, 1:].unflatten(-1, (cells, cells))}

    for quality, side in SIDES.items():
        name, cases = DINO_GRAPHS[quality], image_cases(original, (side, side))
        graphs = {name: image_graph(DinoAttention(model, side), (side, side), ["attention"])}
        family, int8 = ("dinov2", INT8_LAYERS) if is_v2 else ("dino", None)
        yield Unit(graphs, source_name(source), checkpoint, family, cases, int8)
