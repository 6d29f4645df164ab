"""Where the centres of known objects lie on average, whatever the photo shows."""

import asyncio

import numpy as np

from segserve.priors.base import Guess, Prior, Scene


class DistPrior(Prior):
    floor = 0.4
    prune_radius = 0

    async def look(self, scene: Scene, samples: int) -> Guess:
        return Guess(scene.to_map(await asyncio.to_thread(np.load, scene.settings.dist_map)))
