"""Completes one prompt's masks from a sketch, by painting cells until every outline runs through painted ones."""

from collections.abc import Callable

import cv2
import numpy as np

from segserve.runtime.sparse.sampling import CORNER_LABEL

BATCH = 64  # cells in a call of the painter
MARGIN = 2  # steps; a cell with a logit any nearer to zero is on an outline
SEEDED_BOX = 2 * BATCH  # cells; a box of no more is painted whole
MIDDLE = 12  # in Z-order, the logit nearest a cell's centre
ON_EDGE = 255
# For each mask and typical logit, as a byte: the mask's own bit if that is inside, and all bits on an outline.
KINDS = np.array([[ON_EDGE] + [1 << mask] * 127 + [0] * 128 for mask in range(4)], np.uint8)
NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
Z_TO_ROWS = np.arange(16).reshape(2, 2, 2, 2).transpose(0, 2, 1, 3).ravel()


class Canvas:
    """What is known of the four masks in each cell. A cell that nothing is known of is taken to be like its nearest.

    Args:
        paint: (N,) cells in whole batches -> (4, N, 16) int8 logits, in Z-order below each.
        cells, sketch: (S,) cells, and one int8 logit in each for each mask, (4, S).
        points, labels: the prompt, where a mask too small for the sketch may lie.
    """

    def __init__(
        self,
        paint: Callable[[np.ndarray], np.ndarray],
        side: int,
        cells: np.ndarray,
        sketch: np.ndarray,
        points: np.ndarray,
        labels: np.ndarray,
    ) -> None:
        self._paint, self._side, self._seeds = paint, side, _seeds(points, labels, side)
        self._known, self._painted = np.zeros((2, side * side), bool)
        self._logits = np.empty((4, side * side, 16), np.int8)
        self._typical = np.zeros((4, side * side), np.int8)  # one of a cell's logits, or zero on an outline
        self._known[cells], self._typical[:, cells] = True, sketch * (np.abs(sketch + 0.5) > MARGIN)

    def trace(self, masks: list[int], max_side: float = 1) -> dict[int, np.ndarray]:
        """Each mask's (4 * side, 4 * side) int8 logits, except those that turn out longer than `max_side`."""
        side, wanted = self._side, self._seeds.copy()
        while masks := [mask for mask in masks if max_side == 1 or self._length(mask) <= max_side * side + 1]:
            nearest = self._nearest_known()
            kinds = np.bitwise_or.reduce([KINDS[mask].take(self._typical[mask].view(np.uint8)) for mask in masks])
            kinds = kinds.take(nearest)
            wanted |= ((cv2.morphologyEx(kinds, cv2.MORPH_GRADIENT, NEIGHBOURS) > 0) | (kinds == ON_EDGE)).ravel()
            if not (cells := np.flatnonzero(wanted & ~self._painted)).size:
                return {mask: self._grid(mask, nearest) for mask in masks}
            self._add(self._rounded_up(cells))
        return {}

    def _length(self, mask: int) -> int:
        inside = (self._typical[mask] > 0).view(np.uint8).reshape(self._side, -1)
        return max(cv2.boundingRect(inside)[2:])

    def _nearest_known(self) -> np.ndarray:
        unknown = (~self._known).view(np.uint8).reshape(self._side, -1)
        _, ranks = cv2.distanceTransformWithLabels(unknown, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
        return np.flatnonzero(self._known).take(ranks - 1)

    def _rounded_up(self, cells: np.ndarray) -> np.ndarray:
        """Whole batches, filled up with the cells that are likeliest to be wanted next: the nearest."""
        others = np.ones((self._side, self._side), np.uint8)
        others.flat[cells] = 0
        distances = cv2.distanceTransform(others, cv2.DIST_L2, 3).ravel() + self._painted * np.float32(self._side**2)
        count = min(-(-len(cells) // BATCH) * BATCH, len(distances))
        return np.argpartition(distances, count - 1)[:count].astype(np.int32)

    def _add(self, cells: np.ndarray) -> None:
        logits = self._paint(cells)
        planes = np.ascontiguousarray(logits.transpose(2, 0, 1))
        self._typical[:, cells] = planes[MIDDLE] * ((planes.min(0) >= MARGIN) | (planes.max(0) < -MARGIN))
        self._logits[:, cells] = logits
        self._known[cells] = self._painted[cells] = True

    def _grid(self, mask: int, nearest: np.ndarray) -> np.ndarray:
        side, painted = self._side, np.flatnonzero(self._painted)
        quads = self._typical[mask].take(nearest).view(np.uint8) * np.uint32(0x01010101)  # four logits of a row
        rows = quads[:, None].repeat(4, 1)
        rows[painted // side, :, painted % side] = self._logits[mask, painted].take(Z_TO_ROWS, 1).view(np.uint32)
        return rows.view(np.int8).reshape(4 * side, 4 * side)


def _seeds(points: np.ndarray, labels: np.ndarray, side: int) -> np.ndarray:
    seeds, corners = np.zeros((side, side), bool), []
    for point, label in zip(points.tolist(), labels.tolist(), strict=True):  # too few for numpy to be quick
        x, y = (min(max(int(fraction * side), 0), side - 1) for fraction in point)
        if label == 1:
            seeds[y, x] = True
        elif label >= CORNER_LABEL:
            corners.append((x, y))
    if corners:
        (x0, x1), (y0, y1) = map(sorted, zip(*corners, strict=True))
        seeds[y0 : y1 + 1, x0 : x1 + 1] |= (x1 + 1 - x0) * (y1 + 1 - y0) <= SEEDED_BOX
    return seeds.ravel()
