"""The default: the OWIS network's objects, and superpixel points for whatever it has missed."""

import numpy as np

from segserve.priors.base import Guess, Prior, Scene
from segserve.priors.proposals import propose

HEAT_SIDE = 160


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
