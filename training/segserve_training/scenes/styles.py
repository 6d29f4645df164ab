"""A style is what the fronts of one piece of furniture share. Some designs are kept out of training."""

from collections.abc import Mapping
from dataclasses import dataclass

from segserve_training.scenes.bodies import Paint
from segserve_training.scenes.palette import Palette
from segserve_training.scenes.textures import ornament

STYLES = ("train", "unseen")
UNSEEN_PANELS = {"beadboard", "banded", "crossed"}
UNSEEN_HANDLES = {"bridge", "wedge", "tee", "hole"}

Odds = Mapping[str, float]
PANELS: Odds = {"slab": 10, "shaker": 5, "raised": 5, "moulded": 2, "louvred": 0.7, "patterned": 0.8} | {
    "beadboard": 2.5,
    "banded": 2.5,
    "crossed": 1,
}
HANDLES: Odds = {"bar": 6, "dee": 4, "bow": 3.5, "knob": 7, "cup": 1.2, "recessed": 1.5, "edge": 1.2, "drop": 0.8} | {
    "none": 1,
    "bridge": 4,
    "wedge": 3,
    "tee": 3,
    "hole": 1,
}


@dataclass(frozen=True)
class Style:
    """Lengths are in metres.

    Attributes:
        border: the width of a panel's stiles and rails.
        gap: the width of the dark line around a front, and `shadow` its paint.
        rail: the thickness of the carcass between two fronts.
        reveal: how much of the carcass an overlay front leaves bare on each side.
        length, radius, reach: of a handle; `margin` is its distance from the panel's edge.
        door_handles: upright near a corner, upright in the middle of the free edge, or lying along a rail.
        high_pulls: whether a drawer's handle is near its top rather than in its middle.
    """

    panel: str
    handle: str
    front: Paint
    field: Paint
    carcass: Paint
    metal: Paint
    shadow: Paint
    thickness: float
    border: float
    groove: float
    gap: float
    inset: bool
    rail: float
    reveal: float
    length: float
    radius: float
    reach: float
    margin: float
    door_handles: str
    high_pulls: bool
    hinges: bool


def is_unseen(panel: str, handle: str) -> bool:
    return panel in UNSEEN_PANELS or handle in UNSEEN_HANDLES


def choose_style(
    palette: Palette, styles: str, panels: Odds = PANELS, handles: Odds = HANDLES, front: Paint | None = None
) -> Style:
    dice = palette.dice
    odds = {(p, h): panels[p] * handles[h] for p in panels for h in handles if is_unseen(p, h) == (styles == "unseen")}
    panel, handle = dice.weighted(odds)
    front = front or palette.finish()
    chunky = dice.uniform(1.3, 2.2) if dice.chance(0.5 if palette.toy else 0.06) else 1.0
    field = palette.finish() if dice.chance(0.08) else front.shaded(dice.uniform(0.88, 1.02))
    return Style(
        panel=panel,
        handle=handle,
        front=front,
        field=palette.patterned(ornament, "white", "cream", "grey", "pale wood") if panel == "patterned" else field,
        carcass=palette.finish() if dice.chance(0.45 if palette.toy else 0.2) else front.shaded(dice.uniform(0.85, 1)),
        metal=front.shaded(dice.uniform(0.65, 0.95)) if dice.chance(0.1) else palette.metal(),
        shadow=front.shaded(dice.uniform(0.5, 0.9) if palette.toy and dice.chance(0.4) else dice.uniform(0.05, 0.5)),
        thickness=dice.uniform(0.016, 0.024) * chunky**0.7,
        border=dice.uniform(0.04, 0.08),
        groove=dice.uniform(0.5, 0.9),
        gap=dice.scale(0.002, 0.007),
        inset=dice.chance(0.35),
        rail=dice.scale(0.016, 0.05),
        reveal=dice.uniform(0.008, 0.025) if dice.chance(0.3) else 0.0,
        length=dice.scale(0.09, 0.2) * chunky**0.5 if dice.chance(0.8) else dice.uniform(0.2, 0.6),
        radius=dice.uniform(0.004, 0.008) * chunky,
        reach=dice.uniform(0.025, 0.04) * chunky,
        margin=dice.uniform(0.025, 0.055) * chunky**0.7,
        door_handles=dice.weighted({"corner": 3 if palette.toy else 6, "middle": 3, "lying": 1.5}),
        high_pulls=dice.chance(0.3),
        hinges=dice.chance(0.7 if handle == "none" else 0.15),
    )
