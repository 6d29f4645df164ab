"""SAM's outline for clicks or a box, and four corners for any outline."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from segserve.options import Prompt
from segserve.runtime.manifest import Quality
from segserve.segmenter import Segmenter
from segserve_training.outliner.views import convex_hull
from segserve_training.review.things import Thing, traced

CACHE_MB = 768  # of embeddings, so that a photo's further tries need no encoder


class Sam:
    """Loaded when it is first asked."""

    def __init__(self, models: Path) -> None:
        self._models, self._loading = models, threading.Lock()
        self._segmenter: Segmenter | None = None

    def outlines(
        self, photo: Path, prompts: Sequence[Prompt], quality: Quality = "best", each: int = 1
    ) -> list[list[Any]]:
        """The rings of `each` masks for every prompt, without specks."""
        with self._loading:
            self._segmenter = self._segmenter or Segmenter(models=self._models, cache_mb=CACHE_MB)
        reply = self._segmenter.prompt(photo, prompts, quality=quality, masks_per_prompt=each)
        return [traced(without_specks(mask.to_array())) for mask in reply.masks]

    def close(self) -> None:
        if self._segmenter:
            self._segmenter.close()


def without_specks(mask: np.ndarray) -> np.ndarray:
    """An (H, W) bool mask without its specks and pinholes. Each pinhole would cut a slit into the outline."""
    pixels = np.array(mask, np.uint8, order="C")
    contours = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = list(map(cv2.contourArea, contours))
    least = max(areas, default=0) / 20
    large = [contour for contour, area in zip(contours, areas, strict=True) if area > least]
    return cv2.fillPoly(np.zeros_like(pixels), large, 1).view(bool)


def four_corners(thing: Thing) -> list[list[float]]:
    """The quadrilateral that fits most tightly around it, as a flat panel does in perspective."""
    hull = convex_hull(thing.contours)
    corners = cv2.approxPolyN(hull, 4) if len(hull) >= 4 else cv2.boxPoints(cv2.minAreaRect(hull))
    return corners.reshape(-1, 2).astype(float).round(1).tolist()
