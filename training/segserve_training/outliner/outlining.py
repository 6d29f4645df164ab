"""Runs the outliner on a photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import torch

from segserve_training.loop import DEVICE
from segserve_training.outliner.network import load_outliner
from segserve_training.outliner.views import SIDE, Rings, View, coverage

BATCH = 16
TOLERANCE = 0.8  # pixels of a crop, by which an outline may move to spare corners
SPECK = 0.05  # of the largest piece


@dataclass(frozen=True)
class Guess:
    """`iou` is what the network expects with a true part, and `classes` (2,) the chances of `PARTS`."""

    rings: Rings
    iou: float
    classes: np.ndarray


class Outliner:
    def __init__(self, checkpoint: Path) -> None:
        self._network = load_outliner(checkpoint)
        self._network.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def __call__(self, pyramid: Sequence[np.ndarray], rough: Sequence[Rings]) -> list[list[Guess]]:
        """For each rough outline in a photo's `halvings`, the guesses that are not empty, with the likeliest first."""
        size_wh, guesses = (pyramid[0].shape[1], pyramid[0].shape[0]), []
        for outlines in batched(rough, BATCH, strict=False):
            views = [View.around(rings, size_wh) for rings in outlines]
            crops = np.stack([view.crop(pyramid) for view in views])
            hints = np.stack([coverage(view.paint([rings]) > 0) for view, rings in zip(views, outlines, strict=True)])
            masks, ious, classes = self._network(*(torch.from_numpy(array).to(DEVICE) for array in (crops, hints)))
            rows = (tensor.cpu().numpy() for tensor in (masks.contiguous(), ious.sigmoid(), classes.softmax(-1)))
            for view, *row in zip(views, *rows, strict=True):
                traced = (Guess(_traced(m, view, size_wh), float(i), c) for m, i, c in zip(*row, strict=True))
                guesses.append([guess for guess in traced if guess.rings])
        return guesses


def _traced(logits: np.ndarray, view: View, size_wh: tuple[int, int]) -> Rings:
    inside = (cv2.resize(logits, (SIDE, SIDE)) > 0).view(np.uint8)
    contours = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    rings = [view.to_photo(cv2.approxPolyDP(contour, TOLERANCE, True)[:, 0]) for contour in contours]
    rings = [np.minimum(ring.clip(0), size_wh, dtype=np.float32) for ring in rings if len(ring) >= 3]
    areas = [cv2.contourArea(ring) for ring in rings]
    return [ring for ring, area in zip(rings, areas, strict=True) if area > max(1, SPECK * max(areas))]
