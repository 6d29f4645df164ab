"""VOCUS2 saliency (Frintrop, Werner and García, 2015): centre-surround contrast of opponent colours."""

import asyncio

import cv2
import numpy as np

from segserve.priors.base import Guess, Prior, Scene

# Intensity, red against green, blue against yellow.
OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [-0.5, -0.5, 1]]) / 255
# A narrow surround and fine octaves favour small objects.
CENTRE_SIGMA, SURROUND_SIGMA, OCTAVES = 2, 6, 4


class Vocus2Prior(Prior):
    async def look(self, scene: Scene, samples: int) -> Guess:
        return Guess(scene.to_map(await asyncio.to_thread(lambda: saliency(scene.small))))


def saliency(rgb: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 -> (H, W) mean contrast. VOCUS2 fuses by arithmetic means, so on + off is the absolute value."""
    channels = cv2.transform(rgb.astype(np.float32), OPPONENTS)
    total = np.zeros(rgb.shape[:2], np.float32)
    for _ in range(OCTAVES):
        centre = cv2.GaussianBlur(channels, (0, 0), CENTRE_SIGMA)
        surround = cv2.GaussianBlur(centre, (0, 0), (SURROUND_SIGMA**2 - CENTRE_SIGMA**2) ** 0.5)
        contrast = cv2.transform(cv2.absdiff(centre, surround), np.full((1, 3), 1 / 3))
        total += cv2.resize(contrast, total.shape[::-1])
        channels = cv2.pyrDown(channels)
    return total / OCTAVES
