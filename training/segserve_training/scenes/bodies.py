"""A tree of rigid bodies made of simple shapes, and its MJCF.

Seen from the front of a body, x runs right, z up and y away from the viewer. Metres and radians.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

Span = tuple[float, float]
Point = Sequence[float]
Colour = tuple[float, float, float]

_AXES = ("1 0 0", "0 1 0", "0 0 1")
_BACKWARDS = ("-1 0 0", "0 -1 0", "0 0 -1")


def numbers(values: Sequence[float]) -> str:
    return " ".join([f"{value:.5f}" for value in values])


def around(middle: float, length: float) -> Span:
    return middle - length / 2, middle + length / 2


def shrunk(span: Span, margin: float) -> Span:
    return span[0] + margin, span[1] - margin


def divided(span: Span, shares: Sequence[float]) -> list[Span]:
    unit = (span[1] - span[0]) / sum(shares)
    return [(span[0] + unit * sum(shares[:n]), span[0] + unit * sum(shares[: n + 1])) for n in range(len(shares))]


@dataclass(frozen=True)
class Paint:
    """`colour` multiplies the material's texture."""

    colour: Colour
    material: str = "matte"
    alpha: float = 1.0

    def shaded(self, factor: float) -> "Paint":
        red, green, blue = (min(channel * factor, 1.0) for channel in self.colour)
        return Paint((red, green, blue), self.material, self.alpha)


@dataclass(eq=False)
class Body:
    name: str
    position: Point = (0, 0, 0)
    euler: Point = (0, 0, 0)
    attributes: str = ""
    elements: list[str] = field(default_factory=list)
    children: list["Body"] = field(default_factory=list)

    def child(self, position: Point = (0, 0, 0), yaw: float = 0, pitch: float = 0, roll: float = 0) -> "Body":
        """Turned by `yaw` about z, then `pitch` about its x, then `roll` about its y."""
        self.children.append(Body(f"{self.name}.{len(self.children)}", position, (yaw, pitch, roll)))
        return self.children[-1]

    def box(self, x: Span, y: Span, z: Span, paint: Paint) -> None:
        """Its texture lies on its largest face, with the grain along its longest side."""
        halves = [max(abs(high - low) / 2, 1e-4) for low, high in (x, y, z)]
        first, second, third = sorted(range(3), key=lambda axis: -halves[axis])
        turn = len(self.name) + len(self.elements) + ord(self.name[-1])  # so that neighbours' grain differs
        axes = f"{(_AXES, _BACKWARDS)[turn % 2][first]} {(_AXES, _BACKWARDS)[turn // 2 % 2][second]}"
        size, middle = (halves[first], halves[second], halves[third]), (sum(x) / 2, sum(y) / 2, sum(z) / 2)
        self._shape(f'type="box" size="{numbers(size)}" pos="{numbers(middle)}" xyaxes="{axes}"', paint)

    def frame(self, x: Span, y: Span, z: Span, width: float, paint: Paint, sill: bool = True) -> None:
        """Stiles and rails just inside a rectangle."""
        self.box((x[0], x[0] + width), y, z, paint)
        self.box((x[1] - width, x[1]), y, z, paint)
        self.box(shrunk(x, width), y, (z[1] - width, z[1]), paint)
        if sill:
            self.box(shrunk(x, width), y, (z[0], z[0] + width), paint)

    def rod(self, start: Point, end: Point, radius: float, paint: Paint, shape: str = "cylinder") -> None:
        """`shape` is cylinder, capsule or box."""
        self._shape(f'type="{shape}" size="{radius:.5f} {radius:.5f}" fromto="{numbers([*start, *end])}"', paint)

    def blob(self, middle: Point, radii: Point, paint: Paint) -> None:
        self._shape(f'type="ellipsoid" size="{numbers(radii)}" pos="{numbers(middle)}"', paint)

    def mjcf(self) -> str:
        place = f'pos="{numbers(self.position)}" euler="{numbers(self.euler)}"'
        inside = "".join([*self.elements, *(child.mjcf() for child in self.children)])
        return f'<body name="{self.name}" {place} {self.attributes}>{inside}</body>'

    def _shape(self, shape: str, paint: Paint) -> None:
        rgba = numbers((*paint.colour, paint.alpha))
        self.elements.append(f'<geom {shape} material="{paint.material}" rgba="{rgba}"/>')
