"""Room doors in their frames."""

import math
from dataclasses import replace

from segserve_training.scenes.bodies import Body, around, divided, shrunk
from segserve_training.scenes.fronts import UPRIGHT, add_knuckles
from segserve_training.scenes.kit import Kit, Part, Piece
from segserve_training.scenes.panels import add_panel
from segserve_training.scenes.styles import PANELS, Style

GRIPS = {"lever": 10, "ball": 5, "bar": 1.5, "dee": 1.5, "bow": 0.5, "bridge": 1.5, "wedge": 1}
WALL = 0.12
LEAF = 0.04


def doorway(kit: Kit, parent: Body, small: bool = False) -> Piece:
    """A pulled door is flush with its frame and shows its hinges; a pushed one stands back, behind its stop."""
    dice = kit.dice
    style = kit.style(panels=PANELS, handles=GRIPS)
    double, push, casing = not small and dice.chance(0.2), dice.chance(0.4), dice.uniform(0.04, 0.11)
    width = dice.uniform(0.35, 0.7) if small else dice.uniform(1.2, 1.8) if double else dice.uniform(0.68, 1)
    height = width * dice.uniform(1.1, 2) if small else dice.uniform(1.95, 2.2)
    piece = kit.piece("doorway", parent, width + 2 * casing, WALL, height + casing)
    trim = kit.palette.plain("white") if dice.chance(0.35) else style.carcass
    outline = around(0, piece.width)
    if small and dice.chance(0.5):  # two posts
        for post in shrunk(outline, casing / 2):
            piece.body.rod((post, WALL / 2, 0), (post, WALL / 2, piece.height), casing / 2, trim)
    else:
        piece.body.frame(outline, (-0.015, WALL + 0.015), (0, piece.height), casing, trim, sill=False)
    y = WALL - LEAF if push else -0.008
    piece.body.frame(around(0, width), (y + 0.003, y + LEAF), (0, height), style.gap, style.shadow, sill=False)
    if push:
        piece.body.frame(around(0, width), (y - 0.03, y - 0.001), (0, height), 0.012, trim.shaded(0.85), sill=False)
    style = replace(style, thickness=LEAF, border=dice.uniform(0.05, 0.11), reach=dice.uniform(0.045, 0.065))
    style = replace(style, radius=max(style.radius, dice.uniform(0.008, 0.011)))
    rows = dice.choice(([1], [1, 1.5], [1, 1.5], [1, 1.3, 0.45], [1, 1, 1], [1] * 5))
    columns, glass = dice.choice((1, 1, 2)), kit.palette.glass() if dice.chance(0.22) else None
    hinges = ("left", "right") if double else (dice.choice(("left", "right")),)
    hand = height * dice.uniform(0.45, 0.6) if small else dice.uniform(0.9, 1.1)
    kick_plate = dice.chance(0.1)
    for x, hinge in zip(divided(around(0, width), [1] * len(hinges)), hinges, strict=True):
        z = (0.01, height - style.gap)
        leaf = piece.add_part(shrunk(x, style.gap), z, hinge, 1.66, y, LEAF if push else 0)
        leaf.body.frame(leaf.spans[0], (0, LEAF), leaf.spans[1], 0.04, style.front)
        inner_x, inner_z = (shrunk(span, 0.04) for span in leaf.spans)
        plain = style.panel == "slab" and not glass
        for n, row in enumerate(divided(inner_z, [1] if plain else rows)):
            for across in divided(inner_x, [1] * (1 if plain else columns)):
                add_panel(leaf.body, across, row, style, glass if n or len(rows) == 1 else None)
        if kick_plate:
            leaf.body.box(inner_x, (-0.004, 0), (inner_z[0], inner_z[0] + height / 10), style.metal)
        if not push:
            add_knuckles(leaf, style.metal, 0.008, 0.1)
        _add_grips(leaf, style, hand - sum(z) / 2)
    return piece


def _add_grips(leaf: Part, style: Style, z: float) -> None:
    """One on each face, the front's first."""
    side, is_lever = leaf.free_side, style.handle == "lever"
    x = side * (leaf.width / 2 - 0.03 - style.margin)
    length = min(0.07 + style.length / 3, 0.15) if is_lever else min(style.length * 1.6, leaf.height * 0.4)
    leaf.add_handle(style, (x, 0, z), length, math.pi * (side > 0) if is_lever else UPRIGHT)
    leaf.add_handle(style, (x, LEAF, z), length, math.pi * (side < 0) if is_lever else UPRIGHT, math.pi)
    if style.high_pulls and style.handle in ("lever", "ball"):  # a lock
        leaf.body.rod((x, 0, z + 0.15), (x, -0.01, z + 0.15), 0.022, style.metal)
