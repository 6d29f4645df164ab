"""A centred square grid of points, as in SAM's automatic mode."""

import math

import numpy as np

from segserve.priors.base import Guess, Prior, Scene


class GridPrior(Prior):
    samples = 32 * 32

    async def look(self, scene: Scene, samples: int) -> Guess:
        side = math.isqrt(samples)
        centres = (np.arange(side) + 0.5) / side
        return Guess(scene.to_map(np.ones((1, 1))), np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2))
