"""Handle designs. Each is built along x on the plane y = 0, and stands out towards -y."""

import math
from dataclasses import dataclass
from itertools import pairwise

from segserve_training.scenes.bodies import Body, Point, around
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.styles import Style

COMPACT = {"knob", "ball", "tee", "hole", "drop", "cup"}  # whose size does not follow the style's length


@dataclass(frozen=True)
class Handle:
    """It is grasped at `point` in its body's frame, or up to `length` / 2 from there along x."""

    body: Body
    point: Point
    length: float


def add_handle(body: Body, style: Style, length: float, dice: Dice) -> Handle:
    """`dice` decides the details, so equal dice give a matching set. A lever points to +x."""
    paint, radius, out, half = style.metal, style.radius, -style.reach, length / 2
    middle = 0.0

    def posts(x: float, shape: str = "cylinder") -> None:
        for side in {-x, x}:
            body.rod((side, 0, 0), (side, out, 0), radius * 0.85, paint, shape)

    def bent(points: list[Point], shape: str) -> None:
        for start, end in pairwise(points):
            body.rod(start, end, radius, paint, shape)

    def disc(size: float, start: float, end: float) -> None:
        body.rod((0, start, 0), (0, end, 0), size, paint)

    match style.handle:
        case "bar":
            body.rod((-half, out, 0), (half, out, 0), radius, paint, dice.choice(("cylinder", "cylinder", "capsule")))
            posts(half - min(dice.uniform(0.012, 0.05), half * 0.35))
        case "dee":
            if dice.chance(0.5):
                bent([(-half, 0, 0), (-half, out, 0), (half, out, 0), (half, 0, 0)], "capsule")
            else:
                body.box((-half, half), around(out, radius * 1.6), around(0, radius * dice.uniform(1.8, 3.5)), paint)
                posts(half - radius, "box")
        case "bow":
            angles = [math.pi * n / 7 for n in range(8)]
            bent([(half * math.cos(angle), out * math.sin(angle), 0) for angle in angles], "capsule")
        case "wedge":
            bent([(-half, 0, 0), (-half - out * 0.7, out, 0), (half + out * 0.7, out, 0), (half, 0, 0)], "box")
            length *= 0.6
        case "bridge":
            body.box((-half, half), around(out, radius), around(0, radius * 3), paint)
            posts(half * 0.75)
            for side in (-1, 1):
                body.box(around(side * half * 0.75, radius * 4), (-0.003, 0), around(0, radius * 4), paint)
        case "tee":
            length = radius * 9
            body.rod((-length / 2, out, 0), (length / 2, out, 0), radius * 1.1, paint)
            posts(0)
        case "knob" | "ball":
            size, length = radius * dice.uniform(2.2, 3) + 0.002, 0
            out = out if style.handle == "ball" else out * 0.75
            posts(0)
            if style.handle == "ball" or dice.chance(0.25):
                disc(size * 1.2, 0, -0.005)
            if style.handle == "ball" or dice.chance(0.65):
                body.blob((0, out, 0), (size, size * dice.uniform(0.5, 1), size), paint)
            else:
                body.rod((0, out + 0.006, 0), (0, out - 0.006, 0), size * 0.9, paint, dice.choice(("cylinder", "box")))
        case "lever":
            posts(0)
            body.rod((-radius, out, 0), (length, out, 0), radius, paint, dice.choice(("capsule", "box", "cylinder")))
            if dice.chance(0.55):
                disc(0.027, 0, -0.008)
            else:
                body.box(around(0, 0.042), (-0.005, 0), around(0, dice.uniform(0.05, 0.24)), paint)
            middle = half
        case "cup":
            out, length = -0.018, 0.06
            body.blob((0, 0, 0), (0.046, 0.024, 0.02), paint)
            body.blob((0, -0.004, -0.009), (0.038, 0.018, 0.012), paint.shaded(0.25))
        case "drop":
            wide, out = dice.uniform(0.02, 0.045), -0.012
            body.blob((0, 0, 0.016), (wide * 1.3, 0.005, 0.014), paint)
            for start, end in pairwise(math.pi * n / 5 for n in range(6)):
                a, b = ((wide * math.cos(angle), out, 0.02 - 0.025 * math.sin(angle)) for angle in (start, end))
                body.rod(a, b, 0.0035, paint, "capsule")
            length = wide
        case "recessed":
            out, height = -0.002, dice.uniform(0.022, 0.04)
            body.box((-half, half), (-0.001, 0), around(0, height), style.front.shaded(dice.uniform(0.1, 0.5)))
            body.frame((-half, half), (-0.003, 0), around(0, height), 0.004, dice.choice((paint, style.field)))
        case "hole":
            out, length = -0.002, 0
            disc(0.02, 0, -0.0015)
            body.rod((0, 0, 0), (0, -0.002, 0), 0.016, style.front.shaded(0.15))
        case "edge":
            out = -0.018
            body.box((-half, half), (out, 0), around(0, 0.004), paint)
            body.box((-half, half), around(out, 0.003), around(0, dice.uniform(0.012, 0.022)), paint)
        case other:
            raise ValueError(f"no handle is called {other}")
    return Handle(body, (middle, out, 0), length)
