"""The default: the OWIS network's objects, and points that stand out for whatever it has missed."""

import cv2
import numpy as np

from segserve.priors.base import Guess, Prior, Scene
from segserve.priors.proposals import propose

HEAT_SIDE = 160
SPOT_SIGMAS = (1, 5)  # of a spot and of its surroundings


class AutoPrior(Prior):
    samples = 16

    async def look(self, scene: Scene, samples: int) -> Guess:
        """Without SAM's masks nothing counts as covered yet, so the points are the best boxes' centres."""
        proposals = await propose(scene)
        heat = np.zeros((HEAT_SIDE, HEAT_SIDE), np.float32)
        for (x0, y0, x1, y1), score in zip(
            (proposals.boxes_xyxy * HEAT_SIDE).round().astype(int), proposals.scores, strict=True
        ):
            heat[y0:y1, x0:x1] = np.maximum(heat[y0:y1, x0:x1], score)
        return Guess(scene.to_map(heat), proposals.boxes_xyxy[:samples].reshape(-1, 2, 2).mean(1))


def spots(pixels: np.ndarray, side: int = 128, window: int = 7) -> np.ndarray:
    """(N, 2) fractions of the photo where its colour differs most from the surroundings, the strongest first."""
    small = cv2.resize(cv2.resize(pixels, (2 * side, 2 * side)), (side, side), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small, cv2.COLOR_RGB2Lab).astype(np.float32)
    difference = cv2.subtract(*(cv2.GaussianBlur(lab, (4 * sigma + 1,) * 2, sigma) for sigma in SPOT_SIGMAS))
    contrast = np.square(difference) @ np.ones(3, np.float32)
    y, x = np.nonzero((contrast == cv2.dilate(contrast, np.ones((window, window), np.uint8))) & (contrast > 1))
    return (np.stack([x, y], 1)[np.argsort(-contrast[y, x], kind="stable")] + 0.5) / side
