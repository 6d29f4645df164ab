"""What the parts network finds in a photo, before any depth is used. Boxes are fractions of the photo."""

from dataclasses import dataclass

import numpy as np

from segserve.masks.crops import MaskCrop

OBJECTS = ("storage", "dishwasher", "fridge", "oven", "microwave", "washer", "doorway")
PARTS = ("door", "drawer")
HINGES = ("left", "right", "top", "bottom")  # as seen facing the part
DIRECTIONS = ("+x", "-x", "+y", "-y", "+z", "-z")


@dataclass(frozen=True)
class Handle:
    box_xyxy: np.ndarray
    score: float
    mask: MaskCrop | None


@dataclass(frozen=True)
class FoundObject:
    """`rotation` is (3, 3), from the object's frame to the camera's; `direction` is the face of it that opens."""

    category: str
    score: float
    box_xyxy: np.ndarray
    mask: MaskCrop
    rotation: np.ndarray
    direction: str


@dataclass(frozen=True)
class FoundPart:
    """A door or a drawer.

    Attributes:
        mask: includes the handles.
        object: an index into `Detections.objects`.
        hinge_scores: (4,) probabilities of `HINGES`; they mean nothing for a drawer.
        handles: best first.
    """

    category: str
    score: float
    box_xyxy: np.ndarray
    mask: MaskCrop
    object: int
    hinge_scores: np.ndarray
    handles: list[Handle]


@dataclass(frozen=True)
class Detections:
    """`parts` are best first."""

    objects: list[FoundObject]
    parts: list[FoundPart]
