"""The doors and drawers of furniture, with their handles where makers put them."""

import math
from dataclasses import replace

from segserve_training.scenes.bodies import Body, Paint, Span, around, shrunk
from segserve_training.scenes.handles import COMPACT
from segserve_training.scenes.kit import HINGE_LINES, Part, Piece
from segserve_training.scenes.panels import add_panel
from segserve_training.scenes.styles import Style

UPRIGHT = math.pi / 2
HAND_HEIGHT = 1.05


def add_front(
    piece: Piece, x: Span, z: Span, hinge: str | None, style: Style, floor: float = 0, glass: Paint | None = None
) -> Part:
    """`floor` is how high the piece hangs."""
    add_gap(piece.body, x, z, style)
    part = piece.add_part(x, z, hinge, 1.92 if hinge else piece.depth * 0.75)
    add_panel(part.body, *part.spans, style, glass)
    if not hinge:
        add_tray(part, piece.depth - 0.04, style.thickness, style.carcass.shaded(0.9))
    elif style.hinges or hinge == "bottom":  # nothing else tells a fall flap from a drawer
        add_knuckles(part, style.metal, 0.006, 0.05)
    if style.handle != "none":
        _place_handles(part, style, HAND_HEIGHT - floor - sum(z) / 2)
    return part


def add_gap(body: Body, x: Span, z: Span, style: Style) -> None:
    """MuJoCo has no ambient occlusion, so the crack around a front is a dark strip."""
    body.frame(shrunk(x, -style.gap), (0.003, style.thickness), shrunk(z, -style.gap), style.gap, style.shadow)


def add_tray(part: Part, depth: float, thickness: float, paint: Paint) -> None:
    x, z = shrunk(part.spans[0], 0.025), (-part.height / 2 + 0.022, max(part.height * 0.3, 0.002))
    for side in (x[0], x[1]):
        part.body.box(around(side, 0.012), (thickness, depth), z, paint)
    part.body.box(x, (depth - 0.012, depth), z, paint)
    part.body.box(x, (thickness, depth), (z[0], z[0] + 0.006), paint.shaded(0.8))


def add_knuckles(part: Part, paint: Paint, radius: float, length: float) -> None:
    (side_x, side_z), _ = HINGE_LINES[str(part.hinge)]
    for share in (-0.36, 0.36):
        if side_x:
            ends = [(side_x * part.width / 2, -0.002, z) for z in around(share * part.height, length)]
        else:
            ends = [(x, -0.002, side_z * part.height / 2) for x in around(share * part.width, length)]
        part.body.rod(ends[0], ends[1], radius, paint)


def _place_handles(part: Part, style: Style, hand_z: float) -> None:
    """`hand_z` is the height of a person's hand, in the part's frame."""
    width, height = part.width, part.height
    margin = 0.006 if style.handle == "edge" else min(style.margin, 0.3 * min(width, height))
    if side := part.free_side:
        style = replace(style, handle="knob") if style.handle in ("cup", "drop") else style
        compact, towards = style.handle in COMPACT, math.copysign(1, hand_z)
        if style.door_handles == "lying" and not compact and height < 1.1:
            length = min(style.length, width * 0.55)
            part.add_handle(
                style, (side * (width / 2 - 0.035 - length / 2), 0, towards * (height / 2 - margin)), length
            )
            return
        length = min(style.length, height * 0.65)
        limit = max(height / 2 - 1.4 * margin - (0.02 if compact else length / 2), 0)
        z = 0 if style.door_handles == "middle" else min(max(hand_z, -limit), limit)
        part.add_handle(style, (side * (width / 2 - margin), 0, z), length, UPRIGHT)
        return
    at_edge = part.hinge or style.handle == "edge" or (style.high_pulls and height > 0.13)
    z = (-1 if part.hinge == "top" else 1) * (height / 2 - margin) if at_edge else 0
    twin = not part.hinge and width > 0.62 and style.length < 0.16 and style.groove > 0.66
    for x in (-0.27 * width, 0.27 * width) if twin else (0,):
        part.add_handle(style, (x, 0, z), min(style.length, width * 0.7))
