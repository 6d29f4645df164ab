"""One point in each Felzenszwalb segment, so that busy parts of the photo get more points than plain ones."""

import asyncio

import cv2
import numpy as np
from skimage.segmentation import felzenszwalb

from segserve.images import fit
from segserve.priors.base import Guess, Prior, Scene

SIDE = 320
SCALE_TIMES_SAMPLES = 38_400  # Felzenszwalb's k falls as more points are wanted


class SuperpixelPrior(Prior):
    async def look(self, scene: Scene, samples: int) -> Guess:
        depth, points_xy = await asyncio.to_thread(innermost_points, scene.photo.pixels, scene.photo.size_wh, samples)
        return Guess(scene.to_map(np.sqrt(depth)), points_xy)


def innermost_points(pixels: np.ndarray, size_wh: tuple[int, int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance from its segment's border, and the deepest pixel of the `count` deepest segments.

    The paper takes centroids, which miss any segment that is not convex.
    """
    small = cv2.resize(pixels, fit(size_wh, SIDE), interpolation=cv2.INTER_AREA)
    labels = felzenszwalb(small, scale=SCALE_TIMES_SAMPLES / count, sigma=0.6, min_size=16)
    inner = np.zeros(labels.shape, np.uint8)
    inner[1:-1, 1:-1] = (labels[1:-1, 1:-1] == labels[:-2, 1:-1]) & (labels[1:-1, 1:-1] == labels[1:-1, :-2])
    depth = cv2.distanceTransform(inner, cv2.DIST_L2, 3)
    deepest_first = np.argsort(-depth, axis=None, kind="stable")
    _, firsts = np.unique(labels.ravel()[deepest_first], return_index=True)
    y, x = np.divmod(deepest_first[np.sort(firsts)[:count]], labels.shape[1])
    return depth, (np.stack([x, y], 1) + 0.5) / labels.shape[::-1]
