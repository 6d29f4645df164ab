"""Things that do not open: clutter, fittings, and flat rectangles that could be taken for doors."""

from segserve_training.scenes.bodies import Body, Paint, Span, around, divided, shrunk
from segserve_training.scenes.kit import Kit


def add_clutter(kit: Kit, body: Body, x: Span, y: Span, z: float, tallest: float = 0.35) -> None:
    """Things that stand on the surface at height `z`."""
    dice = kit.dice
    for _ in range(dice.randint(1, 2 + int((x[1] - x[0]) * 3))):
        height, paint = tallest * dice.uniform(0.3, 1), kit.palette.plain(material=dice.choice(("matte", "gloss")))
        radius = min(dice.uniform(0.08, 0.35) * tallest, (x[1] - x[0]) / 3, (y[1] - y[0]) / 3)
        u, v = dice.uniform(*shrunk(x, radius)), dice.uniform(*shrunk(y, radius))
        match dice.choice(("box", "jar", "bottle", "bowl", "books", "plant")):
            case "box":
                paint = kit.palette.picture() if dice.chance(0.15) else paint
                body.box(around(u, 2 * radius), around(v, radius), (z, z + height), paint)
            case "jar":
                body.rod((u, v, z), (u, v, z + height * 0.6), radius * 0.8, paint)
            case "bottle":
                body.rod((u, v, z), (u, v, z + height * 0.7), radius * 0.45, paint)
                body.rod((u, v, z), (u, v, z + height), radius * 0.18, paint)
            case "bowl":
                body.blob((u, v, z + height / 4), (radius, radius, height / 4), paint)
            case "books":
                for book in divided(around(u, 2 * radius), [1] * 4):
                    body.box(book, around(v, 2 * radius), (z, z + height * dice.uniform(0.7, 1)), kit.palette.plain())
            case "plant":
                body.rod((u, v, z), (u, v, z + height * 0.4), radius * 0.5, paint)
                for _ in range(4):
                    tip = (u + dice.uniform(-radius, radius), v + dice.uniform(-radius, radius), z + height * 0.9)
                    body.rod((u, v, z), tip, radius * 0.14, Paint((0.15, dice.uniform(0.3, 0.55), 0.12)), "capsule")


def add_legs(kit: Kit, body: Body, x: Span, y: Span, height: float, paint: Paint) -> None:
    radius, shape = kit.dice.uniform(0.012, 0.028), kit.dice.choice(("box", "cylinder"))
    for u in shrunk(x, radius):
        for v in shrunk(y, radius):
            body.rod((u, v, 0), (u, v, height), radius, paint, shape)


def add_table(kit: Kit, body: Body, width: float, depth: float, height: float) -> None:
    paint, x, y = kit.palette.finish(), around(0, width), around(0, depth)
    body.box(x, y, (height - 0.035, height), paint)
    add_legs(kit, body, shrunk(x, 0.03), shrunk(y, 0.03), height - 0.03, paint)


def add_occluder(kit: Kit, body: Body) -> None:
    """Something that stands on the floor in front of the furniture."""
    dice, paint = kit.dice, kit.palette.plain()
    match dice.weighted({"table": 3, "chair": 4, "things": 3, "figure": 0.7, "arm": 0.7}):
        case "table":
            width, depth, height = dice.uniform(0.6, 1.3), dice.uniform(0.5, 0.8), dice.uniform(0.45, 0.78)
            add_table(kit, body, width, depth, height)
            add_clutter(kit, body, around(0, width), around(0, depth), height, 0.25)
        case "chair":
            paint = kit.palette.plain("dark wood", "pale wood", "black", "white")
            add_legs(kit, body, around(0, 0.42), around(0, 0.42), 0.44, paint)
            body.box(around(0, 0.43), around(0, 0.43), (0.43, 0.47), paint)
            body.frame(around(0, 0.42), (0.18, 0.21), (0.47, 0.92), 0.04, paint)
            for z in (0.62, 0.76):
                body.box(around(0, 0.36), (0.185, 0.205), around(z, dice.uniform(0.03, 0.13)), paint)
        case "things":
            add_clutter(kit, body, around(0, 0.8), around(0, 0.7), 0, 0.7)
        case "figure":
            for side in (-1, 1):
                body.rod((side * 0.11, 0, 0.06), (side * 0.08, 0, 0.9), 0.075, paint.shaded(0.4), "capsule")
                body.rod((side * 0.2, 0, 1.4), (side * 0.28, dice.uniform(-0.3, 0.3), 0.95), 0.045, paint, "capsule")
            body.blob((0, 0, 1.18), (0.2, 0.13, 0.36), paint)
            body.blob((0, 0, 1.63), (0.08, 0.1, 0.12), kit.palette.plain("pale wood", "dark wood"))
        case "arm":
            joint = (0.0, 0.0, 0.0)
            for z in (0.6, 0.95, 1.2, 1.05):
                end = (joint[0] + dice.uniform(-0.2, 0.2), joint[1] + dice.uniform(-0.2, 0.2), z)
                body.rod(joint, end, 0.05, paint, "capsule")
                body.blob(end, (0.065,) * 3, paint.shaded(0.4))
                joint = end


def add_hanging(kit: Kit, wall: Body, x: Span, z: Span) -> None:
    """Something on the wall y = 0, within this rectangle."""
    dice, palette = kit.dice, kit.palette
    x, z = (shrunk(span, (span[1] - span[0]) * dice.uniform(0.03, 0.25)) for span in (x, z))
    match dice.choice(("picture", "picture", "window", "screen", "shelves", "panelling", "radiator", "switch")):
        case "picture":
            wall.frame(x, (-0.025, 0), z, dice.uniform(0.01, 0.06), palette.plain("black", "white", "dark wood"))
            wall.box(shrunk(x, 0.005), (-0.012, 0), shrunk(z, 0.005), palette.picture())
        case "window":
            paint = palette.plain("white", "white", "dark wood")
            wall.box(
                x, (-0.005, 0), z, dice.choice((palette.plain("white", "steel", material="glow"), palette.picture()))
            )
            for across in divided(x, [1] * dice.randint(1, 3)):
                for up in divided(z, [1] * dice.randint(1, 2)):
                    wall.frame(across, (-0.03, 0), up, 0.03, paint)
            wall.box(shrunk(x, -0.04), (-0.08, 0), (z[0] - 0.03, z[0]), paint)
        case "screen":
            wall.box(
                x, (-0.05, 0), (z[0], min(z[1], z[0] + (x[1] - x[0]) * 0.58)), palette.plain("black", material="gloss")
            )
        case "shelves":
            paint = palette.plain("white", "pale wood", "dark wood")
            for row in divided(z, [1] * max(1, int((z[1] - z[0]) / 0.3))):
                wall.box(x, (-0.24, 0), around(row[0], 0.025), paint)
                add_clutter(kit, wall, x, (-0.24, 0), row[0] + 0.012, 0.24)
        case "panelling":
            paint = palette.plain("white", "cream", "dark wood")
            for across in divided(x, [1] * max(1, int((x[1] - x[0]) / 0.4))):
                wall.frame(shrunk(across, 0.04), (-0.012, 0), z, 0.02, paint)
        case "radiator":
            paint = palette.plain("white")
            for fin in divided(x, [1] * 12):
                wall.box(shrunk(fin, (fin[1] - fin[0]) * 0.15), (-0.09, -0.02), (z[0], min(z[1], z[0] + 0.6)), paint)
        case "switch":
            wall.box(around(x[0], 0.08), (-0.01, 0), around(z[0], 0.1), palette.plain("white", "steel"))


def add_controls(kit: Kit, body: Body, x: Span, z: Span, paint: Paint) -> None:
    """An appliance's panel of dials and keys, none of which is a handle."""
    dice, palette = kit.dice, kit.palette
    body.box(x, (-0.001, 0.03), z, paint if dice.chance(0.6) else palette.plain("black", material="gloss"))
    keys, upright = palette.metal(), z[1] - z[0] > x[1] - x[0]
    count, dials = dice.randint(3, 7), dice.chance(0.6)
    slots = divided(shrunk(z if upright else x, 0.025), [1] * count)
    for n, slot in enumerate(slots):
        across, up = (shrunk(x, 0.018), slot) if upright else (slot, around(sum(z) / 2, 0.035))
        if n == (count - 1 if upright else count // 2):
            body.box(across, (-0.003, 0), shrunk(up, 0.004), palette.plain("black", "black", "muted"))
        elif dials:
            u, v = sum(across) / 2, sum(up) / 2
            body.rod((u, 0, v), (u, -0.02, v), min(0.02, (slot[1] - slot[0]) * 0.4), keys)
        else:
            for key in divided(across, [1] * 3):
                body.box(around(sum(key) / 2, 0.013), (-0.003, 0), around(sum(up) / 2, 0.011), keys)


def add_hob(kit: Kit, body: Body, x: Span, y: Span, z: float) -> None:
    body.box(x, y, (z, z + 0.008), kit.palette.plain("black", "black", "steel", "white", material="gloss"))
    paint, height = kit.palette.plain("black", "grey"), kit.dice.choice((0.01, 0.03))
    for across in divided(x, [1, 1]):
        for back in divided(y, [1, 1]):
            u, v = sum(across) / 2, sum(back) / 2
            body.rod((u, v, z), (u, v, z + height), kit.dice.uniform(0.06, 0.1), paint)


def add_sink(kit: Kit, body: Body, x: float, z: float) -> None:
    steel = kit.palette.plain("steel", material="metal")
    body.box(around(x, 0.56), (-0.52, -0.1), (z, z + 0.004), steel)
    body.box(around(x, 0.48), (-0.48, -0.16), (z, z + 0.005), steel.shaded(0.5))
    body.rod((x, -0.1, z), (x, -0.1, z + 0.26), 0.012, steel, "capsule")
    body.rod((x, -0.1, z + 0.26), (x, -0.28, z + 0.22), 0.011, steel, "capsule")
