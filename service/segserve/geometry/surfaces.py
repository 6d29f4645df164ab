"""The scene's flat patches. Furniture and rooms are square, so their normals say which way things stand."""

from dataclasses import dataclass

import cv2
import numpy as np

from segserve.geometry.camera import DepthMap
from segserve.images import fit

PATCHES = 56  # along the photo's longer side
SIDE = 6  # samples along a patch
SQUARE_ON = 0.2  # the largest cosine between directions that count as perpendicular
AGREEMENT = np.radians(7)
_BINS = np.arange(90) * np.pi / 180
_KERNEL = np.exp((np.cos(4 * (_BINS[:, None] - _BINS)) - 1) / (4 * AGREEMENT / 2) ** 2)


@dataclass(frozen=True)
class Patches:
    """(N, 2) places, (N, 3) points and (N, 3) normals that face the camera."""

    places: np.ndarray
    points: np.ndarray
    normals: np.ndarray

    def angles_about(self, first: np.ndarray, second: np.ndarray, third: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each normal's angle from the `first` axis towards the `second`, and whether it is square to the `third`."""
        return np.arctan2(self.normals @ second, self.normals @ first), np.abs(self.normals @ third) < SQUARE_ON


def find_patches(depth: DepthMap) -> Patches:
    columns, rows = fit(tuple(depth.size_wh), PATCHES)
    nearness = cv2.medianBlur(cv2.patchNaNs(1 / depth.metres, 0), 3)  # fills pinholes, and drops flying pixels
    nearness = cv2.resize(nearness, (columns * SIDE, rows * SIDE))
    blocks = nearness.reshape(rows, SIDE, columns, SIDE).swapaxes(1, 2).reshape(-1, SIDE**2)
    places = (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) / (columns, rows)
    offsets = (np.indices((SIDE, SIDE))[::-1].reshape(2, -1).T - (SIDE - 1) / 2) / SIDE
    offsets /= depth.camera.focal_xy * (columns, rows)
    means, slopes = blocks.mean(1), blocks @ offsets / (offsets**2).sum(0)
    roughness = np.sqrt(np.maximum(blocks.var(1) - slopes**2 @ (offsets**2).mean(0), 0))
    flat = blocks.min(1) > 0
    if flat.any():
        flat &= roughness <= 2 * np.median(roughness[flat]) + 0.0005 * means
    rays, means, slopes = depth.camera.rays(places[flat]), means[flat], slopes[flat]
    normals = -np.column_stack([slopes, means - (slopes * rays[:, :2]).sum(1)])
    return Patches(places[flat], rays / means[:, None], normals / np.linalg.norm(normals, axis=1, keepdims=True))


def square_angle(angles: np.ndarray, weights: np.ndarray) -> float:
    """The turn, within 45 degrees of zero, of the cross that most of these directions lie along."""
    votes = np.bincount(np.rint(np.degrees(angles)).astype(int) % 90, weights, 90)
    peak = _BINS[(_KERNEL @ votes).argmax()]
    for _ in range(2):
        offsets = off_square(angles - peak)
        near = weights * (np.abs(offsets) < AGREEMENT)
        peak += near @ offsets / max(near.sum(), 1e-12)
    return float(off_square(peak))


def off_square(angles: np.ndarray) -> np.ndarray:
    """The signed distance to the nearest multiple of 90 degrees."""
    return (angles + np.pi / 4) % (np.pi / 2) - np.pi / 4
