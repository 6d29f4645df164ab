"""Run-length codes straight from low-resolution logits, without ever making the full-size bitmap."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from segserve.masks.crops import MaskCrop, expand


@dataclass(frozen=True)
class Runs:
    """A mask's vertical runs of pixels, left to right and top to bottom; `bottoms` are exclusive."""

    columns: np.ndarray
    tops: np.ndarray
    bottoms: np.ndarray
    size_wh: tuple[int, int]

    @property
    def area(self) -> int:
        return int((self.bottoms - self.tops).sum())

    @property
    def bbox_xywh(self) -> tuple[int, int, int, int]:
        if not self.columns.size:
            return 0, 0, 0, 0
        x, y = int(self.columns[0]), int(self.tops.min())
        return x, y, int(self.columns[-1]) + 1 - x, int(self.bottoms.max()) - y

    def to_array(self) -> np.ndarray:
        """(height, width) bool, in row order. Only the box is written, so the rest takes no memory."""
        x, y, width, height = self.bbox_xywh
        pixels = np.zeros(self.size_wh[::-1], bool)
        if width:
            boxed = Runs(self.columns - x, self.tops - y, self.bottoms - y, (width, height))
            pixels[y : y + height, x : x + width] = cv2.transpose(decode_rle(boxed.to_coco()).T.view(np.uint8))
        return pixels

    def to_coco(self) -> dict[str, Any]:
        """Compressed COCO RLE."""
        width, height = self.size_wh
        edges, starts = np.empty(2 * len(self.columns) + 2, np.int64), self.columns * height
        edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, starts + self.tops, starts + self.bottoms, width * height
        if (joined := np.flatnonzero(edges[2:-2] == edges[3:-1])).size:  # one run ends where the next starts
            edges = np.delete(edges, np.concatenate([joined + 2, joined + 3]))
        counts = edges[1:] - edges[:-1]
        counts = counts if counts[-1] else counts[:-1]
        code = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
        return {"size": [height, width], "counts": code["counts"].decode()}


def to_runs(mask: MaskCrop, size_wh: tuple[int, int]) -> Runs:
    """The pixels whose bilinearly enlarged logit is positive.

    Between two rows of cells the logit is linear along a column of pixels, so each run ends at a zero that we can
    solve for. The cost grows with the length of the mask's outline, not with its area.
    """
    width, height = size_wh
    left, _, right, _ = mask.window_xyxy
    cell_w, cell_h = width / mask.extent_wh[0], height / mask.extent_wh[1]
    columns = np.arange(min(math.floor(left * cell_w), width), min(math.ceil(right * cell_w), width))
    if not columns.size:
        return Runs(columns, columns, columns, size_wh)
    at = np.clip((columns + 0.5) / cell_w - 0.5 - left, 0, right - left - 1).astype(np.float32)
    before, rows = at.astype(np.intp), len(mask.logits)
    # By columns, with the last one twice, and a cell of outside above and below.
    padded = np.full((right - left + 1, stride := rows + 2), -128, np.int8)
    padded[:-1, 1:-1], padded[-1, 1:-1] = cv2.transpose(mask.logits), mask.logits[:, -1]
    cells = padded.ravel()

    across, down = cells[:-stride] ^ cells[stride:], cells[:-1] ^ cells[1:]  # negative where the sign changes
    squares = np.flatnonzero((across[:-1] | down[:-stride] | down[stride:]) < 0)  # of four cells, on the outline
    starts = squares.searchsorted(np.arange(right - left + 1) * stride)
    counts = starts[before + 1] - starts[before]
    column = np.arange(len(columns)).repeat(counts)
    square = squares[np.arange(len(column)) + (starts[before + 1] - counts.cumsum())[column]]
    near, far = expand(cells[square + np.array([0, 1, stride, stride + 1]).reshape(2, 2, 1)])
    above, below = (far - near) * (at - before).astype(np.float32)[column] + near
    crossed = np.flatnonzero((above > 0) != (below > 0))
    column, row, above, below = column[crossed], square[crossed] % stride, above[crossed], below[crossed]
    fraction = above / (above - below)
    ends = np.ceil((mask.origin_xy[1] + row - 0.5 + fraction) * cell_h - 0.5).clip(0, height).astype(np.int64)
    ends[row == 0], ends[row == rows] = 0, height  # a crop is only positive at its edge where the grid ends
    tops, bottoms = ends[::2], ends[1::2]
    real = bottoms > tops
    return Runs(columns[column[::2][real]], tops[real], bottoms[real], size_wh)


def to_rle(segmentation: Any, size_wh: tuple[int, int]) -> dict[str, Any]:
    """Any COCO segmentation (polygons, plain or compressed RLE) as compressed RLE with text counts."""
    width, height = size_wh
    if isinstance(segmentation, list):
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        if not polygons:
            return to_rle({"size": [height, width], "counts": [width * height]}, size_wh)
        segmentation = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
    elif isinstance(segmentation["counts"], list):
        segmentation = coco_mask.frPyObjects(segmentation, height, width)
    counts = segmentation["counts"]
    return {"size": list(segmentation["size"]), "counts": counts if isinstance(counts, str) else counts.decode()}


def decode_rle(rle: dict[str, Any]) -> np.ndarray:
    """(height, width) bool, in column order."""
    return coco_mask.decode(rle).view(bool)
