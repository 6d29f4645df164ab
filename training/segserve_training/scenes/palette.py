"""The colours and textures of one scene.

Every model declares the same materials, so one GL context renders them all and only the textures' pixels change.
"""

import colorsys
from collections.abc import Sequence

import numpy as np

from segserve_training.scenes import textures
from segserve_training.scenes.bodies import Colour, Paint
from segserve_training.scenes.dice import Dice

TILED = tuple(f"tiled{n}" for n in range(12))  # repeat every metre
FITTED = tuple(f"fitted{n}" for n in range(6))  # are stretched over a shape
BACKDROP = "backdrop"
WHITE = (1.0, 1.0, 1.0)


def assets_mjcf(side: int) -> str:
    shine = dict.fromkeys(TILED, 'texuniform="true" texrepeat="2 2" specular="0.12"')
    shine |= dict.fromkeys(FITTED, 'specular="0.25"') | {BACKDROP: 'emission="1" specular="0"'}
    textured = "".join(
        f'<texture name="{name}" type="2d" builtin="flat" width="{side}" height="{side}"/>'
        f'<material name="{name}" texture="{name}" {attributes}/>'
        for name, attributes in shine.items()
    )
    return f"""<asset>{textured}<material name="matte" specular="0.05"/><material name="glow" emission="0.8"/>
        <material name="gloss" specular="0.35" shininess="0.4"/><material name="metal" specular="1" shininess="0.2"/>
        </asset>"""


class Palette:
    """A `toy` palette has the flat, odd colours of simulators. `pixels` collects the textures by material."""

    def __init__(self, dice: Dice, photos: Sequence[str], toy: bool) -> None:
        self.dice, self.photos, self.toy = dice, photos, toy
        self.pixels: dict[str, np.ndarray] = {}

    def colour(self, kind: str) -> Colour:
        between = self.dice.uniform
        hue, saturation, value = {
            "white": ((0.05, 0.17), (0, 0.1), (0.78, 0.94)),
            "cream": ((0.07, 0.15), (0.1, 0.3), (0.7, 0.95)),
            "grey": ((0, 1), (0, 0.07), (0.3, 0.8)),
            "black": ((0, 1), (0, 0.2), (0.08, 0.25)),
            "muted": ((0, 1), (0.1, 0.45), (0.25, 0.85)),
            "vivid": ((0, 1), (0.5, 1), (0.4, 0.95)),
            "pale wood": ((0.07, 0.11), (0.25, 0.6), (0.65, 0.92)),
            "dark wood": ((0.02, 0.09), (0.45, 0.85), (0.22, 0.7)),
            "brass": ((0.08, 0.13), (0.4, 0.7), (0.4, 0.85)),
            "steel": ((0.5, 0.7), (0, 0.05), (0.55, 0.88)),
        }[kind]
        return colorsys.hsv_to_rgb(between(*hue), between(*saturation), between(*value))

    def plain(self, *kinds: str, material: str = "matte") -> Paint:
        return Paint(self.colour(self.dice.choice(kinds or ("white", "grey", "black", "muted", "vivid"))), material)

    def patterned(self, pattern: textures.Pattern, *kinds: str, depth: float = 0.5, fitted: bool = False) -> Paint:
        """`depth` is how much darker the pattern may get. Once the textures run out, the paint is plain."""
        paint = self.plain(*kinds)
        if (slot := self._free(FITTED if fitted else TILED)) is None:
            return paint
        low = paint.shaded(1 - depth * self.dice.uniform(0.4, 1)).colour
        self.pixels[slot] = textures.coloured(pattern(self.dice), low, paint.shaded(1.1).colour)
        return Paint(WHITE, slot)

    def picture(self) -> Paint:
        if (slot := self._free(FITTED)) is None:
            return self.plain()
        self.pixels[slot] = textures.picture(self.dice, self.photos)
        return Paint(WHITE, slot)

    def wood(self) -> Paint:
        return self.patterned(textures.wood, *["pale wood", "dark wood"] * 4, "grey", depth=0.65)

    def finish(self) -> Paint:
        """Of furniture."""
        if self.dice.chance(0.25 if self.toy else 0.42):
            return self.wood()
        if self.dice.chance(0.1):
            return self.patterned(self.dice.choice((textures.stone, textures.plaster, textures.brushed)))
        kinds = ("vivid", "vivid", "pale wood", "dark wood") if self.toy else ("white", "white", "cream", "cream")
        material = self.dice.choice(("matte", "gloss"))
        return self.plain(*kinds, "white", "grey", "grey", "muted", "black", "vivid", material=material)

    def enamel(self) -> Paint:
        """Of appliances."""
        if self.toy and self.dice.chance(0.6):
            return self.plain()
        if self.dice.chance(0.45):
            return self.patterned(textures.brushed, "steel", depth=0.75, fitted=True)
        return self.plain(*["white"] * 5, "cream", "black", "black", "grey", "vivid", material="gloss")

    def metal(self) -> Paint:
        """Of handles."""
        if self.toy and self.dice.chance(0.4):
            return self.plain()
        return self.plain("steel", "steel", "steel", "grey", "black", "black", "brass", "white", material="metal")

    def glass(self) -> Paint:
        return Paint(self.colour(self.dice.choice(("steel", "black", "white"))), "metal", self.dice.uniform(0.2, 0.9))

    def counter(self) -> Paint:
        return (
            self.wood() if self.dice.chance(0.25) else self.patterned(textures.stone, "white", "cream", "grey", "black")
        )

    def wall(self) -> Paint:
        odds = {textures.plaster: 12, textures.tiles: 2, textures.planks: 1, textures.ornament: 1, textures.stripes: 1}
        pattern = self.dice.weighted(odds)
        depth = 0.12 if pattern is textures.plaster else 0.5
        return self.patterned(pattern, "white", "white", "cream", "cream", "grey", "muted", depth=depth)

    def floor(self) -> Paint:
        if self.dice.chance(0.45 if self.toy else 0.05):
            return self.patterned(textures.checks, "grey", "muted", "white", depth=0.8)
        if self.dice.chance(0.4):
            return self.patterned(textures.planks, "pale wood", "dark wood", depth=0.8)
        pattern = self.dice.choice((textures.tiles, textures.tiles, textures.stone, textures.plaster, textures.stripes))
        return self.patterned(pattern, "white", "cream", "grey", "muted")

    def backdrop(self, indoors: bool) -> np.ndarray:
        """What is seen where there is nothing."""
        kind = self.dice.weighted({"picture": 0 if indoors else 4 if self.photos else 1, "sky": 3, "plain": 4})
        if kind == "picture":
            return textures.picture(self.dice, self.photos)
        if kind == "sky" and not indoors:
            return textures.coloured(textures.sky(self.dice), self.plain().colour, self.plain().colour)
        colour = self.colour("white") if indoors else self.dice.choice((WHITE, WHITE, (0, 0, 0), self.plain().colour))
        return np.tile(np.multiply(colour, 255).astype(np.uint8), (textures.SIDE, textures.SIDE, 1))

    def _free(self, slots: Sequence[str]) -> str | None:
        return next((slot for slot in slots if slot not in self.pixels), None)
