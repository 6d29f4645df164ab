"""COCO polygons that keep holes and separate pieces."""

from itertools import pairwise

import contourpy
import cv2
import numpy as np

from segserve.masks.crops import MaskCrop, expand

TOLERANCE_CELLS = 0.02


def to_polygons(mask: MaskCrop, size_wh: tuple[int, int]) -> list[list[float]]:
    """One flat [x, y, x, y, ...] ring for each piece, in COCO's coordinates (a pixel spans x to x + 1).

    COCO has no way to mark a ring as a hole, so each hole is joined to its piece's outline by a slit of no width.
    """
    if not mask.cells:
        return []
    cell_wh = np.divide(size_wh, mask.extent_wh)
    left, top, right, bottom = mask.window_xyxy
    x = (np.arange(left - 1, right + 1) + 0.5) * cell_wh[0]
    y = (np.arange(top - 1, bottom + 1) + 0.5) * cell_wh[1]
    logits = np.pad(expand(mask.logits), 1, mode="edge")
    tracer = contourpy.contour_generator(x, y, logits, fill_type="OuterOffset", quad_as_tri=True)
    polygons = []
    for points, offsets in zip(*tracer.filled(0, np.inf), strict=True):
        points = np.clip(points, 0, size_wh).astype(np.float32)
        outline, *holes = (
            cv2.approxPolyDP(points[start : end - 1], TOLERANCE_CELLS * cell_wh.min(), True)[:, 0]
            for start, end in pairwise(offsets)
        )
        if len(outline) >= 3:
            ring = _with_holes(outline, [hole for hole in holes if len(hole) >= 3])
            polygons.append(ring.astype(float).round(2).ravel().tolist())
    return polygons


def _with_holes(outline: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    anchors = [int(np.square(outline - hole[0]).sum(1).argmin()) for hole in holes]
    parts, done = [], 0
    for anchor, hole in sorted(zip(anchors, holes, strict=True), key=lambda pair: pair[0]):
        parts += [outline[done : anchor + 1], hole, hole[:1]]
        done = anchor
    return np.concatenate([*parts, outline[done:]])
