"""A U-Net trained on the union of the known objects' masks."""

from segserve.priors.base import Guess, Prior, Scene


class UnetPrior(Prior):
    async def look(self, scene: Scene, samples: int) -> Guess:
        (heat,) = await scene.infer("unet", "heat")
        return Guess(scene.to_map(heat))
