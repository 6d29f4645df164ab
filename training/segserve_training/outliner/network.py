"""A U-Net from a crop and a rough mask to better masks."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segserve.parts.detections import PARTS
from segserve_export.heads import load_head
from segserve_export.networks.layers import conv_block
from segserve_export.networks.pyramid import Residual, double
from segserve_training.outliner.views import SIDE

WIDTHS = (32, 64, 96, 128)
DEPTHS = (1, 3, 2)  # residual blocks after each step down
MASKS = 4  # the likeliest, then three that share out the other readings, such as a frame and the panel in it
JUDGE_WIDTH = 128
MIN_CONTRAST = 6  # grey levels


class OutlineNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.hint = nn.Conv2d(3, WIDTHS[0], 6, 4, 1), nn.Conv2d(1, WIDTHS[0], 3, 1, 1)
        self.first = nn.Sequential(nn.BatchNorm2d(WIDTHS[0]), nn.ReLU(inplace=True), Residual(WIDTHS[0]))
        self.down = nn.ModuleList(
            nn.Sequential(conv_block(fine, coarse, stride=2), *(Residual(coarse) for _ in range(depth)))
            for (fine, coarse), depth in zip(pairwise(WIDTHS), DEPTHS, strict=True)
        )
        self.narrow = nn.ModuleList(conv_block(coarse, fine, 1) for fine, coarse in pairwise(WIDTHS))
        self.up = nn.ModuleList(Residual(width) for width in WIDTHS[:-1])
        self.masks = nn.Conv2d(WIDTHS[0], MASKS, 1)
        self.summary, self.doubts = nn.Linear(WIDTHS[-1], JUDGE_WIDTH), nn.Linear(2 * WIDTHS[0] + 3, JUDGE_WIDTH)
        self.judge = nn.Sequential(nn.GELU(), nn.Linear(JUDGE_WIDTH, JUDGE_WIDTH), nn.GELU())
        self.verdict = nn.Linear(JUDGE_WIDTH, 1 + len(PARTS))

    def forward(self, crops: Tensor, rough: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 crops (B, SIDE, SIDE, 3) and coverage (B, CELLS, CELLS) -> logits of masks (B, MASKS, CELLS, CELLS),
        of each one's IoU with a true part (B, MASKS), and of its class (B, MASKS, 2)."""
        pixels = crops.float()
        middle = pixels[:, SIDE // 4 : -SIDE // 4 : 3, SIDE // 4 : -SIDE // 4 : 3]
        variance, mean = torch.var_mean(middle, (1, 2), keepdim=True)
        pixels = pixels.sub_(mean).div_(variance.mean(3, keepdim=True).sqrt() + MIN_CONTRAST).clamp_(-4, 4)
        levels = [self.first(self.stem(pixels.permute(0, 3, 1, 2)) + self.hint(rough[:, None] / 255))]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        features = levels[-1]
        for level, narrow, up in reversed(list(zip(levels[:-1], self.narrow, self.up, strict=True))):
            features = up(level + double(narrow(features)))
        masks = self.masks(features)
        summary = self.summary(levels[-1].mean((2, 3)))[:, None] + self.doubts(_doubts(masks.detach(), features))
        verdicts = self.verdict(self.judge(summary))
        return masks, verdicts[..., 0], verdicts[..., 1:]


def load_outliner(checkpoint: Path) -> OutlineNetwork:
    network = OutlineNetwork().eval()
    network.load_state_dict(load_head(checkpoint, "outliner")[0])
    return network


def _doubts(masks: Tensor, features: Tensor) -> Tensor:
    """(B, MASKS, 2C + 3) mean features in each mask and on its edge; its blur, size and likeness to the first."""
    inside = masks.sigmoid().flatten(2)
    edge = inside * (1 - inside)
    area, blur = inside.sum(2, keepdim=True) + 1, edge.sum(2, keepdim=True) + 1
    means = F.normalize(torch.cat([inside, edge], 1), 1, 2) @ features.flatten(2).mT
    likeness = inside.minimum(inside[:, :1]).sum(2, keepdim=True) / area.maximum(area[:, :1])
    return torch.cat([*means.chunk(2, 1), (blur / area).log() + 2, area.log() - 5, 4 * likeness - 3], 2)
