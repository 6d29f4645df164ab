"""A classifier's activation map for its top class."""

from segserve.priors.base import Guess, Prior, Scene

MIN_PROBABILITY = 0.2


class CamPrior(Prior):
    floor = 0.7
    prune_radius = 4

    async def look(self, scene: Scene, samples: int) -> Guess:
        heat, probability = await scene.infer("cam", "heat", "probability")
        return Guess(scene.to_map(heat * (probability > MIN_PROBABILITY)))
