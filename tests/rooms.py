"""Furniture made of boxes, ray-cast to depth and to rough masks, with the joints that geometry should find.

The world has x out of the furniture's front, y to the right as one faces it, and z up.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from segserve.depth import open_depth
from segserve.masks.crops import MaskCrop, to_steps
from segserve.options import PartsOptions
from segserve.parts.detections import HINGES, Detections, FoundObject, FoundPart, Handle
from segserve.pipelines.parts import describe
from segserve.pipelines.replies import image_info

SIZE_WH, INTRINSICS, GRID = (320, 240), (262.0, 265.0, 161.0, 118.0), 184
ROOM, BODY, FIRST_PART = range(3)  # part n has the label FIRST_PART + 2n, and its handle the next


@dataclass
class Front:
    """A door or, without a hinge, a drawer. `rectangle` is y0, z0, y1, z1; a negative `opening` is a push."""

    rectangle: tuple[float, float, float, float]
    hinge: str | None = None
    opening: float = 0
    standoff: float = 0.035
    level: float = 0.02
    glazed: bool = False
    round: bool = False

    def __post_init__(self):
        y0, z0, y1, z1 = self.rectangle
        y, z = (y0 + y1) / 2, (z0 + z1) / 2
        axis, origin, grip, half = {
            None: ((1, 0, 0), (y, z), (y, z), (0.07, 0.007)),
            "left": ((0, 0, -1), (y0, z), (y1 - 0.06, z), (0.007, 0.07)),
            "right": ((0, 0, 1), (y1, z), (y0 + 0.06, z), (0.007, 0.07)),
            "top": ((0, -1, 0), (y, z1), (y, z0 + 0.06), (0.07, 0.007)),
            "bottom": ((0, 1, 0), (y, z0), (y, z1 - 0.06), (0.07, 0.007)),
        }[self.hinge]
        self.axis, self.origin = np.array(axis, float), np.array([self.level, *origin])
        self.grip, self.half = np.array([self.level + self.standoff, *grip]), np.array([0.007, *half])

    def move(self, points, opening):
        if self.hinge is None:
            return points + opening * self.axis
        return self.origin + Rotation.from_rotvec(opening * self.axis).apply(points - self.origin)


@dataclass
class Room:
    """`azimuth`, `elevation` and `roll` are the camera's, in degrees."""

    fronts: list[Front]
    category: str = "storage"
    azimuth: float = 20
    elevation: float = 15
    roll: float = 0
    distance: float = 1.7
    aim: tuple[float, float] = (0, 0)
    noise: float = 0.002  # metres at one metre
    seed: int = 0
    extras: list = field(default_factory=list)  # more (low, high) boxes

    def __post_init__(self):
        corners = np.array([front.rectangle for front in self.fronts])
        (y0, z0), (y1, z1) = corners[:, :2].min(0) - 0.01, corners[:, 2:].max(0) + 0.01
        self.middle = np.array([-0.25, (y0 + y1) / 2, (z0 + z1) / 2])
        turn = Rotation.from_euler("ZYX", [self.azimuth, -self.elevation, self.roll], degrees=True)
        self.eye = self.middle + np.array([0.25, *self.aim]) + turn.apply([self.distance, 0, 0])
        self.to_camera = np.array([[0, 1, 0], [0, 0, -1], [-1, 0, 0]]) @ turn.as_matrix().T
        pixels = np.indices(SIZE_WH[::-1])[::-1].reshape(2, -1).T
        self._rays = (
            np.column_stack([(pixels - INTRINSICS[2:]) / INTRINSICS[:2], np.ones(len(pixels))]) @ self.to_camera
        )
        self._z, self._labels = np.full(len(pixels), np.inf), np.zeros(len(pixels), int)
        self._cast((-9, -9, z0 - 1), (9, 9, z0 - 0.01), ROOM)
        if self.category == "doorway":
            for low, high in (((-9, z0), (y0, 4)), ((y1, z0), (9, 4)), ((y0, z1), (y1, 4))):
                self._cast((-0.14, *low), (0, *high), ROOM)
            self._cast((-4, -9, -9), (-3, 9, 9), ROOM)
        else:
            self._cast((-1, -9, -9), (-0.6, 9, 9), ROOM)
            for y, z in ((y0, None), (y1 - 0.02, None), (None, z0), (None, z1 - 0.02)):
                low, high = ((y0, z), (y1, z + 0.02)) if y is None else ((y, z0), (y + 0.02, z1))
                self._cast((-0.5, *low), (0, *high), BODY)
            self._cast((-0.5, y0, z0), (-0.48, y1, z1), BODY)
        for number, front in enumerate(self.fronts):
            low, high = (front.level - 0.02, *front.rectangle[:2]), (front.level, *front.rectangle[2:])
            self._cast(low, high, FIRST_PART + 2 * number, front, True)
            self._cast(front.grip - front.half, front.grip + front.half, FIRST_PART + 2 * number + 1, front)
        for low, high in self.extras:
            self._cast(low, high, ROOM)
        self.labels, self.rng = self._labels.reshape(SIZE_WH[::-1]), np.random.default_rng(self.seed)
        self.depth = self._sensed(self._z.reshape(SIZE_WH[::-1]))

    def point(self, world):
        return (world - self.eye) @ self.to_camera.T

    def detections(self, hinge_beliefs=None):
        """By default the hinge scores say nothing, and the object's rotation is 12 degrees off."""
        parts = []
        for number, front in enumerate(self.fronts):
            label = FIRST_PART + 2 * number
            box, mask = self._rough((self.labels == label) | (self.labels == label + 1))
            held = self.labels == label + 1
            handles = [Handle(self._rough(held)[0], 0.8, None)] if held.any() else []
            scores = np.array([(hinge_beliefs or {}).get(side, 0.25) for side in HINGES])
            parts.append(FoundPart("door" if front.hinge else "drawer", 0.9, box, mask, 0, scores, handles))
        rotation = Rotation.from_rotvec([0.12, -0.12, 0.12]).as_matrix() @ self.to_camera
        return Detections([FoundObject(self.category, 0.9, *self._rough(self.labels > ROOM), rotation, "+x")], parts)

    def measure(self, found=None, **options):
        depth = None if self.depth is None else open_depth(self.depth, None, INTRINSICS, SIZE_WH)
        fields = PartsOptions(intrinsics=INTRINSICS, **options)
        return describe(found or self.detections(), depth, image_info("room", SIZE_WH), fields, {})

    def _cast(self, low, high, label, front=None, is_panel=False):
        eye, rays = self.eye, self._rays
        if front:
            eye, rays = front.move(eye, -front.opening), front.move(eye + rays, -front.opening)
            rays = rays - eye
        with np.errstate(all="ignore"):
            first, second = (np.subtract(side, eye)[:, None] / rays.T for side in (low, high))
        near, far = np.minimum(first, second).max(0), np.maximum(first, second).min(0)
        hit = solid = (near < far) & (near > 0) & (near < self._z)
        if is_panel:
            spots = np.abs(eye + rays * near[:, None] - np.add(low, high) / 2)[:, 1:]
            half = np.subtract(high, low)[1:] / 2
            hit = hit & (((spots / half) ** 2).sum(1) < 1) if front.round else hit
            solid = hit & (spots > half - 0.06).any(1) if front.glazed else hit
        self._z[solid], self._labels[hit] = near[solid], label

    def _sensed(self, z):
        """With noise that grows with distance and is shared by neighbours, holes, and pixels that fly at edges."""
        z = np.minimum(z, 20)
        shared = cv2.resize(self.rng.normal(size=(60, 80)), SIZE_WH)
        z = np.where(self.rng.random(z.shape) < 0.15, cv2.blur(z, (3, 3)), z)
        z += self.noise * z**2 * (shared + self.rng.normal(size=z.shape)) * 0.7
        return np.where(self.rng.random(z.shape) < 0.04, 0, z).astype(np.float32)

    def _rough(self, mask):
        """A box and a low-resolution mask, with its edges off by a pixel or so."""
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        box = (np.array([x, y, x + width, y + height]) + self.rng.uniform(-0.7, 0.7, 4)) / np.tile(SIZE_WH, 2)
        cells = cv2.GaussianBlur(
            cv2.resize(mask.astype(np.float32), (GRID, GRID), interpolation=cv2.INTER_AREA), None, 1
        )
        logits = 12 * (cells - 0.5 + cv2.resize(self.rng.uniform(-0.25, 0.25, (16, 16)), (GRID, GRID)))
        return box.clip(0, 1), MaskCrop.from_grid(to_steps(logits).astype(np.int8), (GRID, GRID))
