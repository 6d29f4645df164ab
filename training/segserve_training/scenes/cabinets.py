"""A carcass of cells, each closed by fronts or left open."""

from collections.abc import Sequence
from dataclasses import dataclass

from segserve_training.scenes.bodies import Span, around, divided, shrunk
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.fronts import add_front
from segserve_training.scenes.kit import Kit, Piece
from segserve_training.scenes.props import add_clutter
from segserve_training.scenes.styles import Style


@dataclass(frozen=True)
class Cell:
    """`kind` is drawer, door, pair, top or bottom (flaps), or open."""

    x: Span
    z: Span
    kind: str


def doors(dice: Dice, x: Span, z: Span) -> list[Cell]:
    return [Cell(x, z, "pair" if x[1] - x[0] > dice.uniform(0.55, 0.68) else "door")]


def drawers(dice: Dice, x: Span, z: Span, usual: float = 0) -> list[Cell]:
    count = max(1, round((z[1] - z[0]) / (usual or dice.uniform(0.14, 0.34))))
    shares = dice.choice(([1.0] * count, [1 - 0.45 * n / count for n in range(count)], [1.0] * (count - 1) + [0.6]))
    return [Cell(x, row, "drawer") for row in divided(z, shares)]


def column(dice: Dice, x: Span, z: Span, kind: str, top: float = 0.16) -> list[Cell]:
    """`top` is the height of a drawer or niche above a door."""
    split = z[1] - min(top, (z[1] - z[0]) * 0.4)
    match kind:
        case "doors":
            return doors(dice, x, z)
        case "drawers":
            return drawers(dice, x, z)
        case "drawer over doors":
            return [*doors(dice, x, (z[0], split)), Cell(x, (split, z[1]), "drawer")]
        case "niche over drawers":
            return [*drawers(dice, x, (z[0], split)), Cell(x, (split, z[1]), "open")]
        case "drawer over niche":
            return [Cell(x, (z[0], split), "open"), Cell(x, (split, z[1]), "drawer")]
        case "stacked doors":
            return [cell for row in divided(z, [1, dice.choice((1, 0.4, 1.6))]) for cell in doors(dice, x, row)]
        case "doors over drawers":
            low, high = divided(z, [1, dice.uniform(1.3, 4)])
            return [*drawers(dice, x, low), *doors(dice, x, high)]
        case _:
            return [Cell(x, row, kind) for row in divided(z, [1] * max(1, round((z[1] - z[0]) / 0.4)))]


def add_cells(kit: Kit, piece: Piece, cells: Sequence[Cell], style: Style, floor: float = 0, glazed: float = 0) -> None:
    """`glazed` is the chance that the doors above waist height are of glass."""
    dice, body, paint = kit.dice, piece.body, style.carcass
    glass = kit.palette.glass() if dice.chance(glazed) else None
    rail = style.rail if style.inset else max(0.018, 2 * style.reveal + 0.01)
    face, back = 0.004 if style.inset else style.thickness + 0.001, piece.depth
    margin = rail / 2 + style.gap if style.inset else style.reveal + style.gap / 2
    uprights = {(round(x, 4), cell.z) for cell in cells for x in cell.x}
    shelves = {(cell.x, round(z, 4)) for cell in cells for z in cell.z}
    for at, span in sorted(uprights):
        body.box(around(at, rail), (face, back), shrunk(span, 0.001 - rail / 2), paint)
    for span, at in sorted(shelves):
        body.box(span, (face + 0.0005, back - 0.001), around(at, rail), paint)
    for cell in cells:
        body.box(cell.x, (back - 0.012, back - 0.002), cell.z, paint.shaded(0.65))
        x, z = shrunk(cell.x, margin), shrunk(cell.z, margin)
        pane = glass if floor + z[0] > 0.6 or (piece.height < 1.2 and not floor) else None
        if cell.kind != "drawer":
            for row in divided(cell.z, [1] * max(1, int((z[1] - z[0]) / 0.3))):
                body.box(cell.x, (0.05, back - 0.012), around(row[0], 0.016), paint.shaded(0.8))
                if dice.chance(0.7 if cell.kind == "open" or pane else 0.25):
                    add_clutter(kit, body, shrunk(x, 0.03), (0.08, back), row[0] + 0.008, (row[1] - row[0]) * 0.75)
        if cell.kind == "pair":
            for leaf, hinge in zip(divided(x, [1, 1]), ("left", "right"), strict=True):
                leaf = (leaf[0], leaf[1] - style.gap / 2) if hinge == "left" else (leaf[0] + style.gap / 2, leaf[1])
                add_front(piece, leaf, z, hinge, style, floor, pane)
        elif cell.kind == "door":
            outwards = sum(x) / piece.width + dice.uniform(-0.7, 0.7)
            add_front(piece, x, z, "right" if outwards > 0 else "left", style, floor, pane)
        elif cell.kind == "drawer":
            add_front(piece, x, z, None, style, floor)
        elif cell.kind != "open":
            add_front(piece, x, z, cell.kind, style, floor, pane)
