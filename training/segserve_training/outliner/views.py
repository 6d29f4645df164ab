"""Crops that are stretched and slanted until an outline fills their middle, however thin it is in the photo."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

SIDE = 128  # pixels of a crop
CELLS = 32  # of a mask, along that side
CONTEXT = 2  # a crop's side, over that of a parallelogram
MIN_SPREAD = 1 / 160  # of the photo's longer side; a speck is not magnified without limit
ROUNDING = 0.03  # of an outline's variance is added across it, so that a thin one's neighbours show
SUBPIXEL_BITS = 4

Rings = Sequence[np.ndarray]  # each (N, 2) float32, in COCO's coordinates


def spread(rings: Rings) -> tuple[np.ndarray, np.ndarray]:
    """The centroid (2,) and covariance (2, 2) of what the rings enclose."""
    moments = [cv2.moments(ring) for ring in rings]
    area, x, y, xx, xy, yy = (sum(m[key] for m in moments) for key in ("m00", "m10", "m01", "m20", "m11", "m02"))
    if area < 1:
        return np.concatenate(rings).mean(0), np.eye(2)
    centre = np.array([x, y]) / area
    return centre, np.array([[xx, xy], [xy, yy]]) / area - np.outer(centre, centre)


def convex_hull(rings: Rings) -> np.ndarray:
    """(N, 2) around all the rings."""
    return cv2.convexHull(np.concatenate(rings))[:, 0]


def half_sides(covariance: np.ndarray) -> np.ndarray:
    """(2, 2) the least rotated map from the square within ±1 to a parallelogram with this covariance."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(3 * values.clip(0.1)) @ vectors.T)


@dataclass(frozen=True)
class View:
    """The part of a photo at `centre + axes @ u`, for u within ±1."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def around(cls, rings: Rings, size_wh: tuple[int, int]) -> "View":
        centre, covariance = spread(rings)
        least = (MIN_SPREAD * max(size_wh)) ** 2 + ROUNDING * covariance.trace()
        return cls(centre, CONTEXT * half_sides(covariance + least * np.eye(2)))

    @property
    def cell_area(self) -> float:
        """In the photo's pixels."""
        return abs(float(np.linalg.det(self.axes))) * (2 / CELLS) ** 2

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        """(N, 2) indices into the crop -> COCO's coordinates."""
        return np.asarray(((points + 0.5) * 2 / SIDE - 1) @ self.axes.T + self.centre, np.float32)

    def crop(self, pyramid: Sequence[np.ndarray]) -> np.ndarray:
        """(SIDE, SIDE, 3) from `halvings` of the photo. Black is beyond it."""
        step = self.axes * 2 / SIDE
        level = int(np.clip(np.log2(np.linalg.norm(step, axis=0).max()), 0, len(pyramid) - 1))
        start = self.to_photo(np.zeros((1, 2)))[0] - 0.5
        matrix = np.column_stack([step, start]) / 2**level
        return cv2.warpAffine(pyramid[level], matrix, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    def paint(self, outlines: Sequence[Rings]) -> np.ndarray:
        """(SIDE, SIDE) uint8: which of up to 255 outlines each pixel is in, from 1."""
        canvas, inverse = np.zeros((SIDE, SIDE), np.uint8), np.linalg.inv(self.axes).T * SIDE / 2
        for number, rings in enumerate(outlines, 1):
            points = (((ring - self.centre) @ inverse + (SIDE - 1) / 2) * 2**SUBPIXEL_BITS for ring in rings)
            cv2.fillPoly(canvas, [ring.round().astype(np.int32) for ring in points], number, shift=SUBPIXEL_BITS)
        return canvas


def coverage(mask: np.ndarray) -> np.ndarray:
    """(SIDE, SIDE) bool -> (CELLS, CELLS) uint8"""
    return cv2.resize(mask.view(np.uint8) * np.uint8(255), (CELLS, CELLS), interpolation=cv2.INTER_AREA)


def halvings(pixels: np.ndarray) -> list[np.ndarray]:
    pyramid = [pixels]
    while max(pyramid[-1].shape) > 2 * SIDE:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    return pyramid
