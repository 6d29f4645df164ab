"""What `parts` returns. Metres and radians, in the camera's optical frame: x right, y down, z forward."""

from typing import Any, Literal

from PIL import Image
from pydantic import Field

from segserve import drawing, opd, urdf
from segserve.images import ImageSource
from segserve.options import Intrinsics, Stamp
from segserve.results import ImageInfo, Region, Result

Vector = tuple[float, float, float]
Pose = tuple[float, float, float, float, float, float, float]


class Measured(Region):
    unknown: dict[str, str] = Field(default_factory=dict)
    """Why each field that is null could not be measured, by its path, such as `motion.origin`."""
    assumed: dict[str, str] = Field(default_factory=dict)
    """The fields whose values rest on a rule rather than a measurement, each with its rule."""


class ArticulatedObject(Measured):
    category: Literal["storage", "dishwasher", "fridge", "oven", "microwave", "washer", "doorway"]
    direction: Literal["+x", "-x", "+y", "-y", "+z", "-z"]
    """The face of the object's own frame that opens."""
    pose: Pose | None = None
    """[x, y, z, qx, qy, qz, qw] of its box's centre, with +z up and x and y along its sides."""
    size: Vector | None = None
    """Of that box, along the object's own axes. It holds what is in view."""


class Handle(Result):
    bbox: tuple[float, float, float, float]
    """[x, y, width, height]"""
    score: float
    """0 for a handle that was found in the depth alone."""
    point: Vector | None = None
    """Where to grasp it."""
    axis: Vector | None = None
    """Its long direction."""


class Motion(Result):
    type: Literal["rotation", "translation"]
    hinge: Literal["left", "right", "top", "bottom"] | None = None
    """As seen facing the part. A drawer has none."""
    swing: Literal["pull", "push"] | None = None
    """Whether the part opens towards the side that `normal` points to, or away from it."""
    axis: Vector | None = None
    """Positive motion along or about it (right-hand rule) opens the part."""
    origin: Vector | None = None
    """A point on the hinge line; for a drawer, the middle of its front."""
    opening: float | None = None
    """Radians or metres from closed."""
    range: tuple[float, float] | None = None
    """Closed and open."""


class Part(Measured):
    category: Literal["door", "drawer"]
    object: int
    """An index into `objects`."""
    handles: list[Handle]
    """Best first."""
    normal: Vector | None = None
    """Out of the panel's front."""
    corners: list[Vector] | None = None
    """The visible panel's rectangle: top left, top right, bottom right and bottom left, as seen facing it."""
    motion: Motion
    path: list[Pose] | None = Field(None, repr=False)
    """Gripper poses at the first handle, from now to open. +z points into the panel and +x along the handle."""


class Parts(Result):
    image: ImageInfo
    frame_id: str | None = None
    stamp: Stamp | None = None
    intrinsics: Intrinsics | None = None
    """These three are the request's."""
    objects: list[ArticulatedObject]
    parts: list[Part]
    """Best first."""
    models: dict[str, str]

    def model_post_init(self, _: Any) -> None:
        for region in (*self.objects, *self.parts):
            region._size_wh = (self.image.width, self.image.height)

    def draw(self, image: ImageSource, max_side: int | None = None) -> Image.Image:
        """The photo with each part's mask, handles (yellow), hinge (red) and path (green)."""
        return drawing.parts_overlay(image, self, max_side)

    def to_opd(self, image_id: int = 1) -> list[dict[str, Any]]:
        """One OPD prediction for each part. `maxis` and `morigin` are None where they are unknown."""
        return opd.predictions(self, image_id)

    def to_urdf(self, name: str = "parts") -> str:
        """A URDF in the camera's frame. `parts[N]` is the link `part_N`, unless its joint is unknown."""
        return urdf.document(self, name)
