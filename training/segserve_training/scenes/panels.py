"""Panel designs. A panel's front is the plane y = 0."""

import math

from segserve_training.scenes.bodies import Body, Paint, Span, around, divided, shrunk
from segserve_training.scenes.styles import Style

RECESS = 0.007


def add_panel(body: Body, x: Span, z: Span, style: Style, glass: Paint | None = None) -> None:
    width, height, through = x[1] - x[0], z[1] - z[0], (0, style.thickness)
    border = min(style.border, 0.24 * min(width, height))
    inner_x, inner_z, line = shrunk(x, border), shrunk(z, border), style.front.shaded(style.groove)
    design = "glazed" if glass else "slab" if min(width, height) < 0.1 else style.panel
    if design in ("slab", "moulded", "banded"):
        body.box(x, through, z, style.front)
    else:
        body.frame(x, through, z, border, style.front)
        body.box(inner_x, (RECESS, style.thickness - 0.002), inner_z, glass or style.field)
        body.frame(inner_x, (RECESS - 0.002, RECESS), inner_z, 0.005, line)  # stands for the shade in the corner
    match design:
        case "raised":
            margin = min(0.025, border / 2)
            body.box(shrunk(inner_x, margin - 0.004), (0.004, RECESS), shrunk(inner_z, margin - 0.004), line)
            body.box(shrunk(inner_x, margin), (0.001, RECESS), shrunk(inner_z, margin), style.front)
        case "moulded":
            body.frame(inner_x, (-0.003, 0), inner_z, 0.01, line)
        case "banded":
            body.frame(x, (-0.001, 0), z, border * 0.4, line)
        case "louvred":
            for slat in divided(inner_z, [1] * min(24, max(2, int(height / 0.04)))):
                body.box(inner_x, (0.004, RECESS), (slat[0], slat[0] + 0.3 * (slat[1] - slat[0])), style.shadow)
        case "beadboard":
            for board in divided(inner_x, [1] * min(14, max(2, int(width / 0.06))))[1:]:
                body.box(around(board[0], 0.004), (RECESS - 0.001, RECESS), inner_z, line)
        case "crossed" if height > 0.25:
            across, up = width - 2 * border, height - 2 * border
            for side in (-1, 1):
                brace = body.child((sum(x) / 2, 0, sum(z) / 2), roll=side * math.atan2(up, across))
                depth = (0.002 + side * 0.0005, RECESS)
                brace.box(around(0, math.hypot(across, up)), depth, around(0, border * 0.6), line)
        case "glazed" if style.groove > 0.72:
            body.box(around(sum(x) / 2, 0.014), (0.002, RECESS), inner_z, style.front)
            for pane in divided(inner_z, [1] * max(2, round(height / 0.28)))[1:]:
                body.box(inner_x, (0.001, RECESS), around(pane[0], 0.014), style.front)
