"""Where edges are dense: an edge map, strongly blurred."""

import asyncio
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from segserve.errors import ModelError
from segserve.priors.base import Guess, Prior, Scene

SIGMA = 20


class ContourPrior(Prior):
    floor = 0.7

    async def look(self, scene: Scene, samples: int) -> Guess:
        density = await asyncio.to_thread(lambda: edge_density(scene.small, scene.settings.contour_model))
        return Guess(scene.to_map(density))


def edge_density(rgb: np.ndarray, forest_path: Path | None) -> np.ndarray:
    """Edges come from OpenCV's structured forest if there is a model file, and from colour gradients if not."""
    colours = rgb.astype(np.float32) / 255
    if forest_path:
        edges = _forest(forest_path).detectEdges(colours)
    else:
        lab = cv2.GaussianBlur(cv2.cvtColor(colours, cv2.COLOR_RGB2Lab), (0, 0), 1.5)
        squares = cv2.Sobel(lab, -1, 1, 0) ** 2 + cv2.Sobel(lab, -1, 0, 1) ** 2
        edges = cv2.transform(squares, np.ones((1, 3))) ** 0.25  # compressed, or one strong edge outweighs all others
    return cv2.GaussianBlur(edges, (0, 0), SIGMA)


@cache
def _forest(path: Path) -> Any:
    try:
        return cv2.ximgproc.createStructuredEdgeDetection(str(path))
    except (cv2.error, SystemError):
        raise ModelError("SEGSERVE_CONTOUR_MODEL is not a model file of OpenCV's structured edge detector") from None
