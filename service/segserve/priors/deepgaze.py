"""Where people look, by a saliency network that the user exports (docs/export.md has the contract)."""

from segserve.priors.base import Guess, Prior, Scene


class DeepGazePrior(Prior):
    floor = 0.1

    async def look(self, scene: Scene, samples: int) -> Guess:
        (heat,) = await scene.infer("deepgaze", "heat")
        return Guess(scene.to_map(heat))
