"""Where the furniture stands: a kitchen, a room, or alone as in a catalogue or a simulator."""

import math
from collections.abc import Callable

from segserve_training.scenes import appliances, textures
from segserve_training.scenes.bodies import Body, Paint, Span, around
from segserve_training.scenes.doorways import WALL, doorway
from segserve_training.scenes.kit import Kit, Piece
from segserve_training.scenes.kitchens import DEPTH, Fitting, add_counter, add_run, against_wall
from segserve_training.scenes.props import add_clutter, add_hanging, add_occluder, add_table
from segserve_training.scenes.storage import storage

Builder = Callable[[Kit, Body], Piece]
APPLIANCES: dict[Builder, float] = {
    appliances.fridge: 1.3,
    appliances.oven: 0.7,
    appliances.dishwasher: 0.7,
    appliances.microwave: 1.1,
    appliances.washer: 0.8,
}
WALL_HEIGHT, FAR = 3.4, 6.0


def kitchen(kit: Kit) -> None:
    dice, palette, root = kit.dice, kit.palette, kit.root
    paint, style, low = _floor_and_paint(kit), kit.style(), dice.uniform(1.38, 1.52)
    splashback = palette.patterned(textures.tiles, "white", "cream", "grey", "muted") if dice.chance(0.6) else paint
    upper_style, upper = kit.style() if dice.chance(0.12) else style, (low, low + dice.uniform(0.55, 0.95))
    fitting = Fitting(style, upper_style, palette.counter(), splashback, dice.uniform(0.82, 0.89), upper)
    corner = DEPTH + 0.06 if dice.chance(0.6) else 0
    end = add_run(kit, root, fitting, corner, dice.uniform(2, 3.6))
    if corner:  # the second run of an L, which ends at the corner
        at_left = dice.chance(0.5)
        side = root.child(yaw=math.pi / 2 if at_left else -math.pi / 2)
        length = add_run(kit, side, fitting, 0, dice.uniform(1, 2))
        side.position = (0, -length - corner, 0) if at_left else (end + corner, -corner, 0)
        side.box((-FAR, FAR), (0, WALL), (0, WALL_HEIGHT), paint)
        blind = (0, corner) if at_left else (end, end + corner)
        root.box(blind, (-corner, 0), (0, fitting.height), style.carcass)
        root.box(blind, (-corner, -DEPTH), (fitting.height + 0.002, fitting.height + 0.0365), fitting.counter)
        add_counter(kit, root, fitting, blind)
    holes = [_set_in_wall(doorway(kit, root), end + dice.uniform(0.1, 0.5))] if not corner and dice.chance(0.4) else []
    _wall(kit, paint, holes)
    _occluders(kit, (corner + 0.6, end), 0.5)


def room(kit: Kit, doors: float = 1.5) -> None:
    """`doors` are the odds of a doorway, against 6 for storage furniture."""
    dice, root, paint, at, holes = kit.dice, kit.root, _floor_and_paint(kit), 0.0, []
    builders = {storage: 6, doorway: doors} | {builder: odds / 4 for builder, odds in APPLIANCES.items()}
    for _ in range(dice.randint(1, 4)):
        piece, left = dice.weighted(builders)(kit, root), at
        if piece.category == "doorway":
            holes.append(_set_in_wall(piece, left))
        else:
            lift = dice.uniform(0.6, 1.3) if piece.height < 0.45 and piece.direction == "-y" else 0
            against_wall(piece, left, lift)
            x, top = (left, left + piece.width), lift + piece.height
            if lift:
                root.box(x, (-piece.depth, 0), (lift - 0.03, lift), kit.palette.plain())
            if piece.direction == "-y" and dice.chance(0.7):
                add_clutter(kit, root, x, (-piece.depth, 0), top)
            if top < 1.4 and dice.chance(0.6):
                add_hanging(kit, root, around(sum(x) / 2, max(piece.width, 0.6)), (top + 0.3, top + 1.3))
        space = dice.choice((0.08, dice.uniform(0.1, 0.6), dice.uniform(0.7, 1.4)))
        at = left + piece.width + space
        if space > 0.7:
            add_hanging(kit, root, (at - space, at), (dice.uniform(0.1, 1.2), 2.1))
    add_hanging(kit, root, (-1.4, -0.1), (dice.uniform(0.1, 1.2), 2.1))
    for side in (-dice.scale(0.2, 2.5), at + dice.scale(0.2, 2.5)):
        if dice.chance(0.45):
            root.box(around(side, WALL), (-FAR, 0), (0, WALL_HEIGHT), paint)
    _wall(kit, paint, holes)
    _occluders(kit, (0, at), 0.4)


def hall(kit: Kit) -> None:
    room(kit, doors=25)


def studio(kit: Kit) -> None:
    dice, root = kit.dice, kit.root
    ground = dice.weighted({"none": 3, "plain": 2, "floor": 5})
    if ground != "none":
        size = dice.choice((2.5, 5, 12))
        paint = kit.palette.floor() if ground == "floor" else kit.palette.plain("white", "grey", "muted")
        root.box((-size, size), (-size, size), (-0.05, 0), paint)
    builder = dice.weighted({storage: 9, doorway: 1.3, _small_doorway: 0.6} | APPLIANCES)
    piece = builder(kit, root)
    if piece.height < 1 and dice.chance(0.5 if piece.height < 0.6 or builder is _small_doorway else 0.1):
        height, stand = dice.uniform(0.4, 1), root.child((0, piece.depth / 2 - 0.15, 0))
        piece.body.position = (0, 0, height)
        if dice.chance(0.7):
            add_table(kit, stand, piece.width + dice.uniform(0.2, 1), piece.depth + dice.uniform(0.35, 0.7), height)
    if ground != "none" and dice.chance(0.25):
        root.box((-FAR, FAR), around(piece.depth + dice.uniform(0.1, 1.5), 0.1), (0, WALL_HEIGHT), kit.palette.wall())
    if dice.chance(0.2):
        other = dice.weighted({storage: 6} | APPLIANCES)(kit, root)
        other.body.position = (dice.sign() * ((piece.width + other.width) / 2 + dice.uniform(0.1, 0.6)), 0, 0)
    _occluders(kit, (-1.2, 1.2), 0.15)


def _small_doorway(kit: Kit, parent: Body) -> Piece:
    return doorway(kit, parent, small=True)


def _floor_and_paint(kit: Kit) -> Paint:
    kit.root.box((-FAR, 2 * FAR), (-1.5 * FAR, 3), (-0.05, 0), kit.palette.floor())
    return kit.palette.wall()


def _set_in_wall(piece: Piece, left: float) -> tuple[Span, float]:
    """Returns the hole that it needs, as its span and its height."""
    piece.body.position = (left + piece.width / 2, 0, 0)
    return (left + 0.01, left + piece.width - 0.01), piece.height - 0.01


def _wall(kit: Kit, paint: Paint, holes: list[tuple[Span, float]]) -> None:
    edges = [-FAR, *(edge for span, _ in holes for edge in span), 2 * FAR]
    skirting, height = kit.palette.plain("white", "white", "dark wood", "grey"), kit.dice.uniform(0.04, 0.15)
    for x in zip(edges[::2], edges[1::2], strict=True):
        kit.root.box(x, (0, WALL), (0, WALL_HEIGHT), paint)
        kit.root.box(x, (-0.004, 0), (0, height), skirting)
    for x, top in holes:
        kit.root.box(x, (0, WALL), (top, WALL_HEIGHT), paint)
        add_hanging(kit, kit.root.child((0, 2.5, 0)), around(sum(x) / 2, 1.5), (0.6, 2))
    if holes:
        kit.root.box(
            (-FAR, 2 * FAR), (2.5, 2.6), (0, WALL_HEIGHT), kit.palette.plain("white", "cream", "grey", "black")
        )


def _occluders(kit: Kit, x: Span, chance: float) -> None:
    dice = kit.dice
    for _ in range(2):
        if dice.chance(chance):
            add_occluder(kit, kit.root.child((dice.uniform(*x), -dice.uniform(1.3, 2.2), 0), dice.uniform(0, math.tau)))
