"""Places in the photo <-> space. A place is (x, y) in fractions of the photo, so no size in pixels matters."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Camera:
    """A pinhole, with its focal lengths and centre in fractions of the photo."""

    focal_xy: np.ndarray
    centre_xy: np.ndarray

    @classmethod
    def of(cls, intrinsics: tuple[float, float, float, float], size_wh: tuple[int, int]) -> "Camera":
        """From [fx, fy, cx, cy] in pixels, whose centres are at integers."""
        return cls(np.divide(intrinsics[:2], size_wh), np.add(intrinsics[2:], 0.5) / size_wh)

    def rays(self, places: np.ndarray) -> np.ndarray:
        """(..., 2) places -> (..., 3) points at z = 1."""
        rays = np.ones((*places.shape[:-1], 3))
        rays[..., :2] = (places - self.centre_xy) / self.focal_xy
        return rays

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) points -> (..., 2) places."""
        return points[..., :2] / np.maximum(points[..., 2:], 1e-3) * self.focal_xy + self.centre_xy


@dataclass(frozen=True)
class DepthMap:
    """`metres` is (h, w) along z, spans the whole photo, and is NaN where nothing was measured."""

    metres: np.ndarray
    camera: Camera

    @property
    def size_wh(self) -> np.ndarray:
        return np.array(self.metres.shape[::-1])

    def places_in(self, box_xyxy: np.ndarray, at_most: int) -> np.ndarray:
        """(N, 2) centres of the pixels in a box, evenly thinned out to about `at_most`."""
        (x0, y0), (x1, y1) = np.rint(box_xyxy.reshape(2, 2).clip(0, 1) * self.size_wh).astype(int).tolist()
        step = max(1, math.sqrt(max(0, (x1 - x0) * (y1 - y0)) / at_most))
        columns, rows = np.arange(x0, x1, step).astype(int), np.arange(y0, y1, step).astype(int)
        return (np.column_stack([np.tile(columns, len(rows)), rows.repeat(len(columns))]) + 0.5) / self.size_wh

    def points(self, places: np.ndarray) -> np.ndarray:
        """(N, 3) what was measured at these places; NaN where nothing was."""
        columns, rows = (places * self.size_wh).clip(0, self.size_wh - 1).astype(int).T
        return self.camera.rays(places) * self.metres[rows, columns, None]

    def measured(self, places: np.ndarray) -> np.ndarray:
        """`points` without the missing ones."""
        points = self.points(places)
        return points[np.isfinite(points[:, 2])]
