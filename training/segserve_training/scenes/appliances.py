"""Fridges, ovens, dishwashers, microwaves and washers."""

import math
from dataclasses import replace
from itertools import pairwise

from segserve_training.scenes.bodies import Body, Paint, Span, around, divided, shrunk
from segserve_training.scenes.fronts import UPRIGHT, add_gap, add_tray
from segserve_training.scenes.kit import Kit, Part, Piece
from segserve_training.scenes.props import add_clutter, add_controls, add_hob
from segserve_training.scenes.styles import Style

GRIPS = {"bar": 5, "dee": 4, "bow": 3, "recessed": 1.3, "edge": 0.8, "none": 0.4, "bridge": 1, "wedge": 1}


def fridge(kit: Kit, parent: Body) -> Piece:
    dice = kit.dice
    layout = dice.weighted({"top": 3, "bottom": 3, "side by side": 2, "french": 2.5, "single": 1.5, "small": 1})
    width = dice.uniform(0.8, 0.95) if layout in ("side by side", "french") else dice.uniform(0.52, 0.78)
    height = dice.uniform(0.55, 0.9) if layout == "small" else dice.uniform(1.45, 2)
    piece, style = _shell(kit, parent, "fridge", (width, dice.uniform(0.6, 0.75), height), dice.uniform(0.04, 0.07))
    style = replace(style, gap=dice.uniform(0.005, 0.012))
    x, z, side = around(0, width - 0.01), (0.06, height - 0.008), dice.choice(("left", "right"))
    low, high = divided(z, [dice.uniform(1.8, 2.6) if layout == "top" else dice.uniform(0.4, 0.7), 1])
    left, right = divided(x, [dice.uniform(0.7, 1) if layout == "side by side" else 1, 1])
    layouts: dict[str, list[tuple[Span, Span, str | None]]] = {
        "top": [(x, low, side), (x, high, side)],
        "bottom": [(x, low, side if dice.chance(0.75) else None), (x, high, side)],
        "side by side": [(left, z, "left"), (right, z, "right")],
        "french": [(left, high, "left"), (right, high, "right")],
    }
    layouts["french"] += [(x, row, None) for row in divided(low, [1] * dice.choice((1, 1, 2)))]
    length, inside = dice.uniform(0.2, 0.9), kit.palette.plain("white")
    for across, up, hinge in layouts.get(layout, [(x, z, side)]):
        part = _door(piece, shrunk(across, style.gap / 2), shrunk(up, style.gap / 2), hinge, style)
        if not hinge:
            _grip_along_top(part, style)
            continue
        if style.handle != "none":
            size = min(length, part.height * 0.7)
            limit = part.height / 2 - size / 2 - 0.04
            at = min(max(1.15 - sum(up) / 2, -limit), limit)
            part.add_handle(style, (part.free_side * (part.width / 2 - style.margin), 0, at), size, UPRIGHT)
        for row in divided(part.spans[1], [1] * max(1, int(part.height / 0.3))):
            bin_z, bin_y = (row[0] + 0.04, row[0] + 0.12), (style.thickness, style.thickness + 0.08)
            part.body.box(shrunk(part.spans[0], 0.05), bin_y, bin_z, inside)
        if hinge == "left" and width > 0.8 and dice.chance(0.6):  # a water dispenser
            at = 1.2 - sum(up) / 2
            part.body.box(around(-0.02, 0.18), (-0.003, 0), around(at, 0.32), kit.palette.plain("black", "grey"))
            part.body.box(around(-0.02, 0.15), (-0.004, 0), around(at - 0.04, 0.2), kit.palette.plain("black"))
        elif dice.chance(0.25):  # notes and magnets
            for _ in range(dice.randint(1, 7)):
                note = [
                    around(dice.uniform(-0.25, 0.25) * n, dice.uniform(0.03, 0.13)) for n in (part.width, part.height)
                ]
                part.body.box(note[0], (-dice.uniform(0.001, 0.003), 0), note[1], kit.palette.plain())
    for row in divided(z, [1] * int(height / 0.27)):
        piece.body.box(shrunk(x, 0.03), (0.17, piece.depth - 0.03), around(row[0], 0.012), inside)
        add_clutter(kit, piece.body, shrunk(x, 0.06), (0.18, piece.depth - 0.1), row[0], 0.22)
    return piece


def oven(kit: Kit, parent: Body, height: float = 0.9, built_in: bool = False) -> Piece:
    dice = kit.dice
    width = 0.6 if built_in else dice.choice((0.5, 0.6, 0.6, 0.76, 0.9))
    piece, style = _shell(kit, parent, "oven", (width, 0.6, height), 0.035, "black")
    x, top = around(0, width - 0.015), height - dice.uniform(0.09, 0.15)
    bottom = 0.015 if built_in else dice.uniform(0.08, 0.27)
    add_controls(kit, piece.body, x, (top + 0.006, height), style.front)
    door = _door(piece, x, (bottom, top), "bottom", style)
    _window(kit, door, dice.uniform(0.01, 0.13), dice.uniform(0.02, 0.13))
    _grip_along_top(door, style)
    if bottom > 0.17:
        _grip_along_top(_door(piece, x, (0.05, bottom - 0.008), None, style), style)
    else:
        piece.body.box(x, (0.01, 0.04), (0, bottom - 0.005), style.front)
    _racks(kit, piece, (bottom, top))
    if not built_in:
        add_hob(kit, piece.body, x, (0.03, 0.56), height)
        if dice.chance(0.5):
            add_controls(kit, piece.body.child((0, 0.54, 0)), x, (height, height + 0.18), style.front)
    return piece


def dishwasher(kit: Kit, parent: Body, height: float = 0.85) -> Piece:
    dice = kit.dice
    piece, style = _shell(kit, parent, "dishwasher", (dice.choice((0.6, 0.6, 0.6, 0.45)), 0.58, height), 0.04, "steel")
    x, strip = around(0, piece.width - 0.012), dice.uniform(0.05, 0.12)
    on_door = dice.chance(0.7)
    door = _door(piece, x, (0.1, height - 0.008 - (0 if on_door else strip)), "bottom", style)
    if not on_door:
        add_controls(kit, piece.body, x, (height - strip, height), style.front)
    elif shown := dice.chance(0.7):
        add_controls(kit, door.body, door.spans[0], (door.height / 2 - strip, door.height / 2), style.front)
    _grip_along_top(door, style, strip if on_door and shown else 0)
    piece.body.box(x, (0.035, 0.06), (0, 0.1), dice.choice((style.front, style.shadow)))
    _racks(kit, piece, (0.1, height))
    return piece


def microwave(kit: Kit, parent: Body, width: float = 0) -> Piece:
    dice = kit.dice
    width = width or dice.uniform(0.44, 0.7)
    height = min(width * dice.uniform(0.52, 0.65), 0.42)
    piece, style = _shell(kit, parent, "microwave", (width, dice.uniform(0.33, 0.42), height), 0.025, "grey")
    hinge = "left" if dice.chance(0.88) else "right"
    spans = divided(around(0, width - 0.006), [dice.uniform(2.6, 4.5), 1][:: 1 if hinge == "left" else -1])
    x, keys = spans if hinge == "left" else spans[::-1]
    door = _door(piece, shrunk(x, 0.002), (0.012, height - 0.006), hinge, style)
    _window(kit, door, dice.uniform(0.04, 0.07), dice.uniform(0.015, 0.06))
    add_controls(kit, piece.body, keys, (0.005, height), style.front)
    piece.body.box(shrunk(keys, 0.004), (0.03, piece.depth - 0.01), (0.01, height - 0.01), style.carcass)
    if style.handle != "none":
        at = (door.free_side * (door.width / 2 - 0.025), -0.002, 0)
        door.add_handle(style, at, door.height * dice.uniform(0.5, 0.85), UPRIGHT)
    return piece


def washer(kit: Kit, parent: Body, height: float = 0.85) -> Piece:
    dice, palette = kit.dice, kit.palette
    piece, style = _shell(kit, parent, "washer", (dice.uniform(0.58, 0.68), 0.58, height), 0.005, "grey")
    x, radius, middle = around(0, piece.width), dice.uniform(0.19, 0.25), height * dice.uniform(0.48, 0.53)
    piece.body.box(x, (0, 0.02), (0.015, height - 0.135), style.front)
    add_controls(kit, piece.body, x, (height - 0.13, height), style.front)
    piece.body.rod((0, -0.001, middle), (0, 0.01, middle), radius * 0.78, palette.plain("black"))
    hinge = "left" if dice.chance(0.75) else "right"
    door = piece.add_part(around(0, 2 * radius), around(middle, 2 * radius), hinge, y=-0.04)
    rim = dice.choice((style.front.shaded(0.9), palette.metal(), palette.plain("black", material="gloss")))
    door.body.rod((0, 0, 0), (0, 0.036, 0), radius, rim)
    pane = radius * dice.uniform(0.6, 0.78)
    door.body.blob((0, 0.018, 0), (pane * 1.2, 0.033, pane * 1.2), palette.plain("black", material="metal"))
    ring = [(pane * math.cos(n * math.pi / 8), 0, pane * math.sin(n * math.pi / 8)) for n in range(17)]
    for start, end in pairwise(ring):
        door.body.rod(start, end, 0.007, style.metal, "capsule")
    if style.handle != "none":
        grip = replace(style, reach=0.028)
        door.add_handle(grip, (door.free_side * (radius + pane) / 2, 0, 0), dice.uniform(0.09, 0.14), UPRIGHT)
    return piece


def _shell(
    kit: Kit, parent: Body, category: str, size: tuple[float, float, float], thickness: float, lining: str = "white"
) -> tuple[Piece, Style]:
    piece, dice = kit.piece(category, parent, *size), kit.dice
    style = kit.style(panels={"slab": 1}, handles=GRIPS, front=kit.palette.enamel())
    style = replace(
        style,
        thickness=thickness,
        carcass=style.front.shaded(0.92) if dice.chance(0.7) else kit.palette.plain("black", "grey", "white"),
        radius=min(style.radius * 1.6, 0.018),
        reach=min(style.reach * 1.35, 0.07),
    )
    x, y, z = around(0, piece.width), (thickness + 0.002, piece.depth), (0, piece.height)
    piece.body.frame(x, y, z, 0.02, style.carcass)
    piece.body.box(shrunk(x, 0.01), (y[1] - 0.02, y[1] - 0.001), shrunk(z, 0.01), style.carcass)
    inside = kit.palette.plain(lining)
    piece.body.frame(shrunk(x, 0.02), shrunk(y, 0.002), shrunk(z, 0.02), 0.01, inside)
    piece.body.box(shrunk(x, 0.02), (y[1] - 0.03, y[1] - 0.02), shrunk(z, 0.02), inside)
    return piece, style


def _door(piece: Piece, x: Span, z: Span, hinge: str | None, style: Style) -> Part:
    add_gap(piece.body, x, z, style)
    part = piece.add_part(x, z, hinge, 1.92 if hinge else piece.depth * 0.65)
    part.body.box(part.spans[0], (0, style.thickness), part.spans[1], style.front)
    if not hinge:
        add_tray(part, piece.depth - 0.08, style.thickness, style.carcass)
    return part


def _window(kit: Kit, door: Part, side: float, top: float) -> None:
    x, z = shrunk(door.spans[0], side), shrunk(door.spans[1], min(top, door.height * 0.3))
    glass = kit.palette.plain("black", "black", "black", "grey", material="gloss")
    door.body.box(x, (-0.001, 0), z, glass)
    if kit.dice.chance(0.5):
        door.body.box(shrunk(x, door.width * 0.1), (-0.002, 0), shrunk(z, door.height * 0.13), glass.shaded(1.8))


def _grip_along_top(part: Part, style: Style, below: float = 0) -> None:
    if style.handle != "none":
        share = 0.3 if style.handle == "recessed" else min(0.9, 0.45 + 2 * style.length)
        part.add_handle(style, (0, -0.002, part.height / 2 - below - min(style.margin, 0.05)), part.width * share)


def _racks(kit: Kit, piece: Piece, z: Span) -> None:
    wire: Paint = kit.palette.plain("steel", material="metal")
    for row in divided(z, [1, 1, 1])[1:]:
        for bar in divided(around(0, piece.width - 0.06), [1] * 6):
            piece.body.box(around(sum(bar) / 2, 0.006), (0.07, piece.depth - 0.04), around(row[0], 0.006), wire)
        piece.body.box(around(0, piece.width - 0.06), around(0.07, 0.008), around(row[0], 0.008), wire)
