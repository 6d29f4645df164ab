"""Free-standing furniture."""

import math
from dataclasses import replace

from segserve_training.scenes.bodies import Body, around, divided, shrunk
from segserve_training.scenes.cabinets import Cell, add_cells, column, doors, drawers
from segserve_training.scenes.fronts import add_knuckles
from segserve_training.scenes.kit import Kit, Piece
from segserve_training.scenes.panels import add_panel
from segserve_training.scenes.props import add_legs
from segserve_training.scenes.styles import Style

MIXED = {"doors": 4, "drawers": 3, "drawer over doors": 3, "niche over drawers": 0.6, "open": 0.7, "bottom": 0.15}
SMALL = {"drawers": 4, "drawer over doors": 2, "doors": 2, "drawer over niche": 1.5, "niche over drawers": 1}
TALL = {"doors": 4, "doors over drawers": 3, "stacked doors": 2, "open": 0.6}
# Each kind's odds; its ranges of width, depth and height; that of a column's width; and what a column holds.
KINDS: dict[str, tuple[float, tuple[tuple[float, float], ...], dict[str, float]]] = {
    "dresser": (3, ((0.5, 1.6), (0.38, 0.55), (0.65, 1.35), (0.45, 1.1)), {"drawers": 1}),
    "night stand": (2.5, ((0.33, 0.6), (0.3, 0.45), (0.4, 0.75), (1, 1)), SMALL),
    "sideboard": (4, ((0.7, 2), (0.35, 0.55), (0.55, 1.1), (0.35, 0.8)), MIXED),
    "cupboard": (3, ((0.35, 1.1), (0.3, 0.6), (0.4, 1.3), (0.6, 1.2)), {"doors": 5, "stacked doors": 1, "top": 0.5}),
    "wardrobe": (2.5, ((0.5, 2.2), (0.4, 0.62), (1.5, 2.3), (0.45, 1.1)), TALL),
    "filing cabinet": (1, ((0.38, 0.9), (0.45, 0.65), (0.6, 1.4), (1, 1)), {"drawer": 1}),
    "lockers": (0.8, ((0.6, 1.6), (0.35, 0.5), (1, 1.9), (0.3, 0.45)), {"door": 1}),
    "shelves": (1, ((0.7, 1.6), (0.3, 0.42), (0.75, 1.6), (0.35, 0.45)), {"open": 1}),
    "box": (1, ((0.25, 0.55), (0.25, 0.45), (0.2, 0.5), (1, 1)), {"drawers": 2, "doors": 2}),
    "desk": (1.3, ((1, 1.7), (0.5, 0.7), (0.72, 0.78), (1, 1)), {"drawers": 3, "drawer over doors": 1, "doors": 1}),
    "chest": (0.7, ((0.45, 1.1), (0.35, 0.6), (0.3, 0.6), (1, 1)), {}),
}


def storage(kit: Kit, parent: Body) -> Piece:
    dice, style = kit.dice, kit.style()
    kind = dice.weighted({name: entry[0] for name, entry in KINDS.items()})
    _, ranges, contents = KINDS[kind]
    width, depth, height, usual = (dice.uniform(*span) for span in ranges)
    piece = kit.piece("storage", parent, width, depth, height)
    if kind == "chest":
        return _chest(piece, style)
    foot = dice.choice((0.02, dice.uniform(0.04, 0.1), dice.uniform(0.08, 0.25))) * min(1, height / 0.8)
    x, z = around(0, width - 0.04), (foot + 0.01, height - 0.03)
    if kind == "desk":
        cells = _desk(kit, piece, style, contents)
    else:
        cells = _cells(kit, kind, divided(x, [1] * max(1, round(width / usual))), z, contents)
        if foot > 0.07 and dice.chance(0.8):
            add_legs(kit, piece.body, x, (0.02, depth), foot, dice.choice((style.carcass, style.metal)))
        else:
            piece.body.box(x, (dice.uniform(0.005, 0.06), depth), (0, foot), style.carcass.shaded(dice.uniform(0.5, 1)))
    add_cells(kit, piece, cells, style, glazed=0.12)
    lip = dice.choice((0, dice.uniform(0.005, 0.03)))
    top = kit.palette.counter() if dice.chance(0.15) else style.carcass
    piece.body.box(around(0, width + 2 * lip), (-lip, depth), (height - 0.022, height + 0.001), top)
    return piece


def _cells(
    kit: Kit, kind: str, spans: list[tuple[float, float]], z: tuple[float, float], contents: dict[str, float]
) -> list[Cell]:
    dice = kit.dice
    if kind == "dresser":
        cells = [Cell(x, row.z, "drawer") for row in drawers(dice, spans[0], z) for x in spans]
        if len(spans) == 1 and dice.chance(0.4):
            cells[-1:] = [Cell(x, cells[-1].z, "drawer") for x in divided(spans[0], [1, 1])]
        return cells
    if kind == "lockers":
        rows = divided(z, [1] * dice.randint(1, 4))
        return [cell for x in spans for row in rows for cell in doors(dice, x, row)]
    kinds, top = [dice.weighted(contents) for _ in spans], dice.uniform(0.13, 0.22)
    if dice.chance(0.7):
        kinds = [kinds[min(n, len(kinds) - 1 - n)] for n in range(len(kinds))]
    cells = [cell for x, name in zip(spans, kinds, strict=True) for cell in column(dice, x, z, name, top)]
    if kind == "shelves":
        closed = dice.choice(("door", "drawer"))
        return [replace(cell, kind=closed) if not n or dice.chance(0.45) else cell for n, cell in enumerate(cells)]
    return cells


def _desk(kit: Kit, piece: Piece, style: Style, contents: dict[str, float]) -> list[Cell]:
    dice, x, top = kit.dice, around(0, piece.width - 0.04), piece.height - 0.03
    pedestals = dice.choice(((), (0,), (2,), (0, 2)))
    spans = divided(x, [1, dice.uniform(1, 1.7), 1])
    cells = [cell for n in pedestals for cell in column(dice, spans[n], (0.04, top), dice.weighted(contents))]
    if not pedestals or dice.chance(0.6):
        cells += [Cell(span, (top - 0.14, top), "drawer") for n, span in enumerate(spans) if n not in pedestals]
    add_legs(kit, piece.body, shrunk(x, -0.015), (0.03, piece.depth), top - 0.13, style.carcass)
    for side in x:
        piece.body.box(around(side, 0.017), (0.03, piece.depth), (top - 0.14, piece.height - 0.01), style.carcass)
    return cells


def _chest(piece: Piece, style: Style) -> Piece:
    x, y, z = around(0, piece.width), (0, piece.depth), (0, piece.height - style.thickness - style.gap)
    add_panel(piece.body, x, z, style)
    piece.body.box(x, (y[1] - 0.02, y[1]), z, style.carcass)
    piece.body.box(shrunk(x, 0.01), shrunk(y, 0.01), (0, 0.03), style.carcass.shaded(0.6))
    for side in shrunk(x, 0.0095):
        piece.body.box(around(side, 0.02), shrunk(y, 0.015), z, style.carcass)
    piece.body.box(x, (0.002, 0.02), (z[1], z[1] + style.gap), style.shadow)
    lid = piece.add_part(x, y, "top")
    lid.body.position, lid.body.euler = (0, piece.depth / 2, piece.height), (0, -math.pi / 2, 0)
    add_panel(lid.body, *lid.spans, style)
    add_knuckles(lid, style.metal, 0.007, 0.06)
    if style.handle != "none":
        lid.add_handle(style, (0, 0, style.margin - piece.depth / 2), min(style.length, piece.width / 2))
    piece.direction = "+z"
    return piece
