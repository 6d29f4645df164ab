"""The centroids of given annotations: an upper bound for any prior, and so only for offline jobs."""

from dataclasses import dataclass

import numpy as np

from segserve.priors.base import Guess, Prior, Scene


@dataclass
class GroundTruthPrior(Prior):
    centroids_xy: np.ndarray  # (N, 2) fractions of the photo

    async def look(self, scene: Scene, samples: int) -> Guess:
        return Guess(scene.to_map(np.zeros((1, 1))), self.centroids_xy)
