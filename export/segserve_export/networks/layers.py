"""Small pieces that several networks share."""

import torch
from torch import Tensor, nn

from segserve.images import IMAGENET_MEAN, IMAGENET_STD


class Normalise(nn.Module):
    """(B, H, W, 3) uint8 RGB -> (B, 3, H, W) float with ImageNet statistics."""

    mean: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None], persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(IMAGENET_STD)[:, None, None], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return (image.to(self.mean.dtype).permute(0, 3, 1, 2) - self.mean) * self.scale  # TensorRT can only cast uint8


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """A linear layer with copies of these (out, in) weights."""
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def z_order(side: int, levels: int) -> Tensor:
    """Row-major pixel indices, (side**2,), of square cells of side 2**levels in row order, Z-order inside each.

    In this order the four children of a coarser pixel are neighbours, so 2x2 pooling, 2x2 transposed
    convolutions and aligned windows are all reshapes.
    """
    cells = side >> levels
    index = torch.arange(side * side).reshape(cells, *[2] * levels, cells, *[2] * levels)
    interleaved = [axis for level in range(levels + 1) for axis in (level, level + levels + 1)]
    return index.permute(interleaved).flatten()


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
