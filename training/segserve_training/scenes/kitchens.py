"""A run of fitted units and appliances along the wall y = 0."""

from dataclasses import dataclass

from segserve_training.scenes import appliances
from segserve_training.scenes.bodies import Body, Paint, Span, around, divided
from segserve_training.scenes.cabinets import Cell, add_cells, column
from segserve_training.scenes.kit import Kit, Piece
from segserve_training.scenes.props import add_clutter, add_hanging, add_hob, add_sink
from segserve_training.scenes.styles import Style

BASE = {"doors": 3, "drawers": 3, "drawer over doors": 4, "open": 0.15}
UPPER = {"doors": 10, "top": 1, "stacked doors": 0.7, "open": 0.7}
DEPTH, PLINTH = 0.6, 0.1


@dataclass(frozen=True)
class Fitting:
    """What the runs of one kitchen share. `height` is that of the base units, and `upper` where the wall units hang."""

    style: Style
    upper_style: Style
    counter: Paint
    splashback: Paint
    height: float
    upper: Span


def against_wall(piece: Piece, left: float, z: float = 0) -> float:
    """Returns where the piece ends."""
    piece.body.position = (left + piece.width / 2, -piece.depth - 0.005, z)
    return left + piece.width


def add_run(kit: Kit, wall: Body, fitting: Fitting, start: float, length: float) -> float:
    """Returns where the run ends, which is at least `length` from its start."""
    dice, at = kit.dice, start
    others = {"oven": 3, "dishwasher": 2.5, "fridge": 3, "washer": 1, "tower": 1.5}
    kind = dice.weighted({"units": 6, "fridge": 2, "tower": 1})
    while at < start + length:
        left = at
        if kind == "units":
            at = _base_units(kit, wall, fitting, left)
        elif kind == "tower":
            at = _tower(kit, wall, fitting, left)
        elif kind == "fridge":
            at = against_wall(appliances.fridge(kit, wall), left + 0.02) + 0.02
        else:
            height = fitting.height + (0.035 if kind == "oven" else 0)
            at = against_wall(getattr(appliances, kind)(kit, wall, height), left + 0.003) + 0.003
        if kind not in ("tower", "fridge"):
            _above(kit, wall, fitting, (left, at), kind)
        others.pop(kind, None)
        kind = dice.weighted(others) if others and (kind == "units" or dice.chance(0.15)) else "units"
    return at


def add_counter(kit: Kit, wall: Body, fitting: Fitting, x: Span) -> None:
    wall.box(x, (-DEPTH - 0.03, 0), (fitting.height + 0.002, fitting.height + 0.037), fitting.counter)
    if kit.dice.chance(0.8):
        add_clutter(kit, wall, x, (-0.45, -0.02), fitting.height + 0.037)


def _units(kit: Kit, wall: Body, size: tuple[float, float, float], cells: list[Cell], style: Style, z: float) -> Piece:
    piece = kit.piece("storage", wall, *size)
    add_cells(kit, piece, cells, style, z, glazed=0.2 if z else 0)
    if not z:
        plinth = style.carcass.shaded(kit.dice.uniform(0.3, 0.9))
        piece.body.box(around(0, piece.width), (0.07, piece.depth), (0, PLINTH), plinth)
    return piece


def _base_units(kit: Kit, wall: Body, fitting: Fitting, left: float) -> float:
    dice = kit.dice
    widths = [dice.choice((0.3, 0.4, 0.45, 0.5, 0.6, 0.6, 0.8, 0.9)) for _ in range(dice.randint(1, 4))]
    z, top = (PLINTH, fitting.height - 0.015), dice.uniform(0.14, 0.2)
    spans = divided(around(0, sum(widths)), widths)
    cells = [cell for x in spans for cell in column(dice, x, z, dice.weighted(BASE), top)]
    return against_wall(_units(kit, wall, (sum(widths) + 0.03, DEPTH, fitting.height), cells, fitting.style, 0), left)


def _tower(kit: Kit, wall: Body, fitting: Fitting, left: float) -> float:
    dice, x, top = kit.dice, around(0, 0.64), fitting.upper[1]
    if dice.chance(0.5):
        cells = column(dice, x, (PLINTH, top), dice.choice(("stacked doors", "doors over drawers")))
    else:
        cells = column(dice, x, (PLINTH, 0.8), dice.choice(("drawers", "doors"))) + column(
            dice, x, (1.44, top), "doors"
        )
        against_wall(appliances.oven(kit, wall, 0.6, built_in=True), left + 0.035, 0.82)
        for side in (left + 0.018, left + 0.652):
            wall.box(around(side, 0.024), (-DEPTH + 0.02, 0), (0.8, 1.44), fitting.style.carcass)
    return against_wall(_units(kit, wall, (0.67, DEPTH, top), cells, fitting.style, 0), left)


def _above(kit: Kit, wall: Body, fitting: Fitting, x: Span, below: str) -> None:
    dice, width, surface, (low, high) = kit.dice, x[1] - x[0], fitting.height + 0.037, fitting.upper
    wall.box(x, (-0.004, 0), (surface, low), fitting.splashback)
    if below == "oven":
        if dice.chance(0.4):
            against_wall(appliances.microwave(kit, wall, width - 0.01), x[0] + 0.005, low)
        else:
            steel = kit.palette.plain("steel", "black", "white", material="gloss")
            wall.box(x, (-0.48, 0), (low + 0.15, low + 0.23), steel)
            wall.box(around(sum(x) / 2, 0.26), (-0.27, 0), (low + 0.23, high + 0.3), steel)
        return
    add_counter(kit, wall, fitting, x)
    if width > 0.75:
        match dice.choice(("sink", "sink", "hob", "microwave", "nothing")):
            case "sink":
                add_sink(kit, wall, sum(x) / 2, surface)
            case "hob":
                add_hob(kit, wall, around(sum(x) / 2, 0.58), (-0.55, -0.06), surface)
            case "microwave":
                against_wall(appliances.microwave(kit, wall), dice.uniform(x[0], x[1] - 0.7), surface)
    if dice.chance(0.2):
        add_hanging(kit, wall, x, (low - 0.2, high))
        return
    spans = divided(around(0, width - 0.03), [1] * max(1, round(width / dice.uniform(0.4, 0.9))))
    cells = [cell for span in spans for cell in column(dice, span, (0.01, high - low), dice.weighted(UPPER))]
    against_wall(_units(kit, wall, (width, 0.34, high - low), cells, fitting.upper_style, low), x[0], low)
