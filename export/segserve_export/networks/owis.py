"""Our open-world instance segmenter: a small dense head on frozen DINOv2. `segserve.priors.owis` reads its outputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segserve.errors import ModelError
from segserve.priors.owis import CELLS, LEVEL_SIDES
from segserve_export.checkpoints import source_name, weights_hash
from segserve_export.heads import load_head
from segserve_export.networks.dino import DinoTrunk, load_dino
from segserve_export.networks.layers import conv_block
from segserve_export.units import Unit, image_cases, image_graph

OUTPUTS = ["logits", "distances", "coefficients", "prototypes"]
PROTOTYPES = 24
BRANCHES = 2
DETAIL_SIDE = 8 * CELLS


class OwisBackbone(nn.Module):
    """(B, S, S, 3) uint8 -> DINO's patch tokens from three depths (B, 3C, 36, 36), and pixels (B, 3, 288, 288)."""

    def __init__(self, dino: Any) -> None:
        super().__init__()
        self.side, self.channels = CELLS * dino.config.patch_size, 3 * dino.config.hidden_size
        self.trunk = DinoTrunk(dino, self.side)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        states = self.trunk(image)
        depth = len(states)
        chosen = [states[depth // 2], states[depth * 3 // 4], self.trunk.layers[-1](states[-1])]
        tokens = torch.cat([F.layer_norm(state[:, 1:], state.shape[-1:]) for state in chosen], -1)
        pixels = F.interpolate(self.trunk.normalise(image), size=DETAIL_SIDE, mode="bilinear")
        return tokens.unflatten(1, (CELLS, CELLS)).permute(0, 3, 1, 2), pixels


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = conv_block(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.block(features)


class GlobalContext(nn.Module):
    """One attention layer, so that each place can find the far ends of its own object."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.position = nn.Parameter(torch.randn(side * side, width) * 0.1)
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.norm(features.flatten(2).mT + self.position)
        query, key, value = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in self.qkv(tokens).chunk(3, -1))
        mixed = ((query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value).transpose(1, 2).flatten(2)
        return features + self.out(mixed).unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)


class OwisHead(nn.Module):
    """Predicts at L places on three levels, for each of two branches.

    Returns objectness logits (B, 2, L), distances to the box's left, top, right and bottom as fractions of the
    photo (B, 2, L, 4), mask coefficients (B, 2, L, K) and prototypes (B, 144, 144, K).
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        fine, medium, coarse = 48, 128, 192
        self.project = nn.Sequential(conv_block(channels, 256, 1), nn.Dropout2d(0.05))
        self.stem, self.stem_down = conv_block(3, 16, stride=2), conv_block(16, fine, stride=2)
        self.medium = nn.Sequential(conv_block(256, medium, 1), Residual(medium))
        self.coarse = nn.Sequential(
            conv_block(256, coarse, stride=2),
            Residual(coarse),
            GlobalContext(coarse, LEVEL_SIDES[2]),
            Residual(coarse),
            Residual(coarse),
        )
        self.down_to_medium = conv_block(coarse, medium, 1)
        self.medium_out = nn.Sequential(Residual(medium), Residual(medium))
        self.down_to_fine = nn.Sequential(
            nn.ConvTranspose2d(256 + medium, fine, 2, 2, bias=False), nn.BatchNorm2d(fine)
        )
        self.fine_out = nn.Sequential(Residual(fine), Residual(fine))
        self.wide_prototypes = nn.Conv2d(medium, PROTOTYPES, 1)
        self.fine_prototypes = nn.Conv2d(fine, PROTOTYPES, 1)
        self.sharpen = nn.Sequential(conv_block(16 + PROTOTYPES, 16), nn.Conv2d(16, PROTOTYPES, 1))
        self.boxes = nn.ModuleList(nn.Conv2d(width, BRANCHES * 5, 1) for width in (fine, medium, coarse))
        self.mixes = nn.ModuleList(nn.Conv2d(width, BRANCHES * PROTOTYPES, 1) for width in (fine, medium, coarse))
        for layer in self.boxes:
            start = {"weight": layer.weight * 0.1, "bias": torch.tensor([-6.0, 0, 0, 0, 0] * BRANCHES)}  # type: ignore[operator]
            layer.load_state_dict(start)
        for layer in self.mixes:
            layer.load_state_dict({name: value * 0.05 for name, value in layer.state_dict().items()})

    def forward(self, tokens: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        projected, detail = self.project(tokens), self.stem(pixels)
        coarse = self.coarse(projected)
        medium = self.medium_out(self.medium(projected) + _double(self.down_to_medium(coarse)))
        fine = self.fine_out(self.down_to_fine(torch.cat([projected, medium], 1)) + self.stem_down(detail))
        prototypes = _double(self.fine_prototypes(fine) + _double(self.wide_prototypes(medium)))
        prototypes = prototypes + self.sharpen(torch.cat([detail, prototypes], 1))
        levels = (fine, medium, coarse)
        boxes = [_by_branch(layer(level)).float() for layer, level in zip(self.boxes, levels, strict=True)]
        distances = [box[..., 1:].clamp(max=4).exp() * (3 / side) for box, side in zip(boxes, LEVEL_SIDES, strict=True)]
        mixes = [_by_branch(layer(level)) for layer, level in zip(self.mixes, levels, strict=True)]
        logits = torch.cat([box[..., 0] for box in boxes], 2)
        return logits, torch.cat(distances, 2), torch.cat(mixes, 2), prototypes.permute(0, 2, 3, 1)


def _double(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2, mode="bilinear")


def _by_branch(outputs: Tensor) -> Tensor:
    """(B, 2C, H, W) -> (B, 2, H*W, C)"""
    return outputs.permute(0, 2, 3, 1).flatten(1, 2).unflatten(2, (BRANCHES, -1)).transpose(1, 2)


class Owis(nn.Module):
    def __init__(self, backbone: OwisBackbone, head: OwisHead) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.head(*self.backbone(image))


def owis_units(source: str) -> Iterator[Unit]:
    """The graph carries its own copy of the DINO that the head was trained on."""
    weights, details = load_head(Path(source), "owis")
    dino = load_dino(details["dino"])
    if weights_hash(dino) != details["dino_checkpoint"]:
        raise ModelError(f"{details['dino']} is no longer the checkpoint that {source} was trained on")
    backbone = OwisBackbone(dino)
    model = Owis(backbone, OwisHead(backbone.channels)).eval()
    model.head.load_state_dict(weights)
    size_wh = (backbone.side, backbone.side)
    cases = image_cases(lambda image: dict(zip(OUTPUTS, model(image), strict=True)), size_wh)
    graphs = {"owis": image_graph(model, size_wh, OUTPUTS)}
    yield Unit(graphs, source_name(source), weights_hash(model.head), "owis", cases)
