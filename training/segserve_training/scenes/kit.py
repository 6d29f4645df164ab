"""Collects a scene as it is built: its bodies, and which of them are objects, parts and handles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from segserve_training.scenes.bodies import Body, Point, Span, numbers
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.handles import Handle, add_handle
from segserve_training.scenes.palette import Palette
from segserve_training.scenes.styles import Style, choose_style

# For each hinge: its side of the panel as (x, z), and the axis about which the free edge comes towards the viewer.
HINGE_LINES = {
    "left": ((-1, 0), (0, 0, -1)),
    "right": ((1, 0), (0, 0, 1)),
    "top": ((0, 1), (-1, 0, 0)),
    "bottom": ((0, -1), (1, 0, 0)),
}
KG_PER_M2 = 12


@dataclass(eq=False)
class Part:
    """A door, or a drawer if it has no `hinge`. Its body's origin is the middle of its front."""

    body: Body
    width: float
    height: float
    hinge: str | None
    travel: float
    handles: list[Handle] = field(default_factory=list)

    @property
    def category(self) -> str:
        return "door" if self.hinge else "drawer"

    @property
    def spans(self) -> tuple[Span, Span]:
        return (-self.width / 2, self.width / 2), (-self.height / 2, self.height / 2)

    @property
    def free_side(self) -> int:
        """Along x: +1 if the hinge is on the left, -1 if on the right, else 0."""
        return -HINGE_LINES[self.hinge][0][0] if self.hinge else 0

    def add_handle(self, style: Style, at: Point, length: float, roll: float = 0, yaw: float = 0) -> None:
        body = self.body.child(at, yaw=yaw, roll=roll)
        self.handles.append(add_handle(body, style, length, Dice(style.radius)))


@dataclass(eq=False)
class Piece:
    """An articulated object. Builders centre it on x = 0, with its front at y = 0 and its foot at z = 0."""

    category: str
    body: Body
    width: float
    depth: float
    height: float
    direction: str = "-y"
    parts: list[Part] = field(default_factory=list)

    def add_part(
        self, x: Span, z: Span, hinge: str | None, travel: float = 1.92, y: float = 0, push_depth: float = 0
    ) -> Part:
        """With `push_depth`, a door opens away from the viewer, about a line that far behind its front."""
        width, height, body = x[1] - x[0], z[1] - z[0], self.body.child((sum(x) / 2, y, sum(z) / 2))
        if hinge:
            (side_x, side_z), axis = HINGE_LINES[hinge]
            travel = min(travel, math.pi / 2) if side_z else travel
            origin = numbers((side_x * width / 2, push_depth, side_z * height / 2))
            signed = numbers([-value if push_depth else value for value in axis])
            joint = f'type="hinge" pos="{origin}" axis="{signed}" damping="0.4" frictionloss="0.3" armature="0.02"'
        else:
            joint = 'type="slide" axis="0 -1 0" damping="20" frictionloss="5"'
        mass = 0.5 + KG_PER_M2 * width * height * (1 if hinge else 3)
        inertia = numbers([mass * side**2 / 12 for side in (height + 0.02, math.hypot(width, height), width + 0.02)])
        body.elements.append(f'<joint name="{body.name}" {joint} range="0 {travel:.5f}"/>')
        body.elements.append(f'<inertial pos="0 0 0" mass="{mass:.3f}" diaginertia="{inertia}"/>')
        body.attributes = 'gravcomp="1"'  # flaps and lids have stays
        self.parts.append(Part(body, width, height, hinge, round(travel, 5)))
        return self.parts[-1]


class Kit:
    def __init__(self, dice: Dice, styles: str, photos: Sequence[str], toy: bool) -> None:
        self.dice, self.styles, self.palette = dice, styles, Palette(dice, photos, toy)
        self.root = Body("scene")
        self.pieces: list[Piece] = []

    def style(self, **limits: Any) -> Style:
        return choose_style(self.palette, self.styles, **limits)

    def piece(self, category: str, parent: Body, width: float, depth: float, height: float) -> Piece:
        self.pieces.append(Piece(category, parent.child(), width, depth, height))
        return self.pieces[-1]
