"""What is drawn on a photo, by the network or by a person. Coordinates are pixels of the workspace's copy of it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pycocotools import mask as coco_mask
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from scipy.spatial.transform import Rotation

from segserve.geometry.measure import measure
from segserve.masks.crops import MaskCrop
from segserve.masks.polygons import to_polygons
from segserve.masks.rle import to_rle
from segserve.parts.detections import Detections
from segserve_training.parts.sources import IGNORE, OBJECT, PART, VOCABULARY

LABELS = (*VOCABULARY, IGNORE)
TOLERANCE = 0.0012  # of the photo's longer side, by which an outline may move to spare corners
MAX_COORDINATE = 10_000
NEAR = 0.3  # of a find inside a marked place, or of the place inside the find

Size = tuple[int, int]
Direction = Literal["+x", "-x", "+y", "-y", "+z", "-z"]
Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Ring = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=3, max_length=20_000)]


def _known(label: str) -> str:
    if label not in LABELS:
        raise ValueError(f'"{label}" is not one of {", ".join(LABELS)}')
    return label


class Thing(BaseModel):
    """An object, a part, a handle or a region to ignore.

    Attributes:
        rings: the outline of each piece.
        box_only: only the box around the rings is known.
        score: the network's; None for what a person drew.
        category: of the object that a part belongs to.
        rotation: an object's, from its frame to the camera's, as a quaternion. `direction` is in that frame.
        kept: a reviewer passed it in an earlier iteration.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    label: Annotated[str, AfterValidator(_known)]
    rings: Annotated[list[Ring], Field(min_length=1, max_length=1000)]
    box_only: bool = False
    score: float | None = None
    category: str | None = None
    hinge: Literal["left", "right", "top", "bottom"] | None = None
    rotation: tuple[float, float, float, float] | None = None
    direction: Direction | None = None
    kept: bool = False

    @property
    def is_part(self) -> bool:
        return self.label != IGNORE and VOCABULARY[self.label][0] == PART

    @property
    def is_object(self) -> bool:
        return self.label != IGNORE and VOCABULARY[self.label][0] == OBJECT

    @property
    def bbox_xywh(self) -> tuple[float, float, float, float]:
        points = np.concatenate(self.rings)
        return (*points.min(0).tolist(), *np.ptp(points, axis=0).tolist())

    @property
    def contours(self) -> list[np.ndarray]:
        """The rings as OpenCV takes them."""
        return [np.array(ring, np.float32) for ring in self.rings]

    @property
    def area(self) -> float:
        return sum(map(cv2.contourArea, self.contours))

    @property
    def faces(self) -> np.ndarray:
        """(6, 3) an object's `DIRECTIONS` in the camera's frame."""
        return Rotation.from_quat(self.rotation).apply(np.kron(np.eye(3), [[1], [-1]]))

    @property
    def polygons(self) -> list[list[float]]:
        """As COCO has them."""
        return [np.ravel(ring).tolist() for ring in self.rings]

    def outlined(self, rings: Sequence[Any]) -> "Thing":
        return Thing(**dict(self) | {"rings": [np.round(np.array(ring, float), 1).tolist() for ring in rings]})

    def scaled(self, from_wh: tuple[int, int], to_wh: tuple[int, int]) -> "Thing":
        rings = [(np.multiply(ring, to_wh) / from_wh).round(2).tolist() for ring in self.rings]
        return Thing(**dict(self) | {"rings": rings})


def box_ring(bbox_xywh: Sequence[float]) -> list[tuple[float, float]]:
    x, y, width, height = bbox_xywh
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def simplified(polygons: Sequence[Sequence[float]], size_wh: tuple[int, int]) -> list[Any]:
    """COCO polygons as rings with few enough corners to edit."""
    outlines = (np.array(polygon, np.float32).reshape(-1, 1, 2) for polygon in polygons)
    rings = (cv2.approxPolyDP(outline, TOLERANCE * max(size_wh), True)[:, 0] for outline in outlines)
    return [ring.astype(float).round(1).tolist() for ring in rings if len(ring) >= 3]


def traced(mask: np.ndarray) -> list[Any]:
    """The rings of an (H, W) bool mask."""
    size_wh = mask.shape[1], mask.shape[0]
    logits = np.where(mask, np.int8(8), np.int8(-9))
    return simplified(to_polygons(MaskCrop.from_grid(logits, size_wh), size_wh), size_wh)


def found_things(found: Detections, size_wh: tuple[int, int]) -> list[Thing]:
    """Objects, then parts with the best first, then handles."""
    fields: list[dict[str, Any]] = [
        {"label": thing.category, "score": thing.score, "direction": thing.direction}
        | {"rotation": Rotation.from_matrix(thing.rotation).as_quat().round(4).tolist()}
        for thing in found.objects
    ]
    parts = measure(found, None, size_wh)[1]
    fields += [
        {"label": part["category"], "score": part["score"], "hinge": part["motion"]["hinge"]}
        | {"category": found.objects[part["object"]].category}
        for part in parts
    ]
    masks = [thing.mask for things in (found.objects, found.parts) for thing in things]
    outlines = [simplified(to_polygons(mask, size_wh), size_wh) for mask in masks]
    things = [Thing(rings=rings, **own) for own, rings in zip(fields, outlines, strict=True) if rings]
    return things + [
        Thing(label="handle", rings=[box_ring(handle["bbox"])], box_only=True, score=handle["score"])
        for part in parts
        for handle in part["handles"]
    ]


def overlaps(a: Sequence[Thing], b: Sequence[Thing], size_wh: tuple[int, int], of_a: bool = False) -> np.ndarray:
    """(A, B) the masks' IoU or, with `of_a`, the share of each of `a` that lies in each of `b`."""
    if not a or not b:
        return np.zeros((len(a), len(b)))
    masks = ([_rle(tuple(map(tuple, thing.rings)), size_wh) for thing in things] for things in (a, b))
    return coco_mask.iou(*masks, [of_a] * len(b))


@lru_cache(4096)
def _rle(rings: tuple[Any, ...], size_wh: Size) -> Any:
    """A photo's candidates are compared again and again."""
    return to_rle([np.ravel(ring).tolist() for ring in rings], size_wh)


def is_near(things: Sequence[Thing], places: Sequence[Thing], size_wh: Size) -> np.ndarray:
    """(things, places)"""
    return np.maximum(overlaps(things, places, size_wh, True), overlaps(places, things, size_wh, True).T) > NEAR
