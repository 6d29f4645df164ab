"""The U-Net behind the `unet` prior."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segserve_export.checkpoints import source_name, weights_hash
from segserve_export.heads import load_head
from segserve_export.networks.layers import Normalise, conv_block
from segserve_export.units import Unit, image_cases, image_graph


class Unet(nn.Module):
    """(B, S, S, 3) uint8 -> (B, S, S) logits that a pixel belongs to an object."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.down = nn.ModuleList(_stage(inputs, outputs) for inputs, outputs in pairwise([3, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(deep, wide, 2, 2) for deep, wide in pairwise(widths[::-1]))
        self.up = nn.ModuleList(_stage(2 * width, width) for width in widths[-2::-1])
        self.out = nn.Conv2d(widths[0], 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        features, skips = self.normalise(image), list[Tensor]()
        for stage in self.down:
            features = stage(F.max_pool2d(features, 2) if skips else features)
            skips.append(features)
        for enlarge, stage, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            features = stage(torch.cat([enlarge(features), skip], 1))
        return self.out(features)[:, 0]


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_block(inputs, outputs), conv_block(outputs, outputs))


def unet_units(source: str) -> Iterator[Unit]:
    weights, details = load_head(Path(source), "unet")
    unet, size_wh = Unet(details["widths"]), (details["side"], details["side"])
    unet.load_state_dict(weights)
    model = nn.Sequential(unet, nn.Sigmoid()).eval()
    cases = image_cases(lambda image: {"heat": model(image)}, size_wh)
    yield Unit({"unet": image_graph(model, size_wh, ["heat"])}, source_name(source), weights_hash(unet), "unet", cases)
