"""Outlines that differ from a guess in the ways that the networks are often wrong."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from segserve_training.outliner.views import Rings, convex_hull, half_sides, spread

# Of an outline's length and its width. The usual mistake in a new style is to take the panel without its frame.
WIDENINGS = ((1.1, 1.2), (1.25, 1.3), (1.1, 1.55))
STRETCHES = (0.75, 1.3, 1.7)
REACHES = (1.6, 2.6)
COLOUR_RANGE = 2.5  # times the part's median distance from its own colour
LEAST_RANGE = 8  # grey levels


def widened(rings: Rings) -> Iterator[Rings]:
    centre, covariance = spread(rings)
    axes, corners = np.linalg.eigh(covariance)[1][:, ::-1], convex_hull(rings) - centre
    for by in WIDENINGS:
        yield [corners @ (axes * by) @ axes.T + centre]


def stretched(rings: Rings, factors: tuple[float, ...] = STRETCHES) -> Iterator[Rings]:
    """With one side moved, as where a seam or a drawer's flank is hard to see."""
    centre, covariance = spread(rings)
    sides = half_sides(covariance)
    for (side, across), sign, factor in product(zip(sides.T, np.linalg.inv(sides), strict=True), (-1, 1), factors):
        yield [ring + (factor - 1) * np.outer((ring - centre) @ across + sign, side) for ring in rings]


def continued(rings: Rings, pixels: np.ndarray) -> Iterator[Rings]:
    """With the patches of its own colour beside it, as where it shows between the bars of a chair."""

    def painted(outline: Rings) -> np.ndarray:
        return cv2.fillPoly(np.zeros(pixels.shape[:2], np.uint8), [r.round().astype(np.int32) for r in outline], 1)

    own = pixels[painted(rings) > 0]
    if not len(own):
        return
    colour = np.median(own, 0)
    limit = max(LEAST_RANGE, COLOUR_RANGE * np.median(np.abs(own - colour).max(1)))
    alike = cv2.inRange(pixels, colour - limit, colour + limit)
    alike = cv2.morphologyEx(alike, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    for region in stretched([convex_hull(rings)], REACHES):
        contours = cv2.findContours(alike & painted(region), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        pieces = [cv2.approxPolyDP(contour, 1, True)[:, 0].astype(np.float32) + 0.5 for contour in contours]
        if pieces := [piece for piece in pieces if cv2.contourArea(piece) > 0.03 * len(own)]:
            yield pieces
