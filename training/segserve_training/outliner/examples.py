"""Training examples: true outlines, spoilt in the ways that the parts network gets them wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from segserve.batch import track
from segserve.images import WORKING_SIDE, fit
from segserve.masks.rle import decode_rle
from segserve.parts.detections import PARTS
from segserve_training.outliner.views import (
    CELLS,
    SIDE,
    Rings,
    View,
    convex_hull,
    coverage,
    half_sides,
    halvings,
    spread,
)
from segserve_training.parts.batches import pixels_of
from segserve_training.parts.labels import UNKNOWN, is_by_sam, mended_mask
from segserve_training.parts.sources import IGNORE, PART, VOCABULARY, Picture

VIEWS_A_PICTURE = 4
MAX_PARTS = 250  # of one picture
STRAY_SHARE = 0.08  # of the rough outlines are put beside the part, where there may be another or none
MIN_IOU = 0.12  # of a rough outline with the part that it should become
SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], np.float32)


@dataclass(frozen=True)
class Outline:
    """`label` is an index into `PARTS`, or unknown."""

    rings: Rings
    label: int
    area: float

    @cached_property
    def thinness(self) -> float:
        """Small and thin parts are the hard ones, so they are drawn in proportion to this."""
        return float(np.sqrt(sum(cv2.arcLength(ring, True) for ring in self.rings) / max(self.area, 1)))


@dataclass(frozen=True)
class Batch:
    """B views.

    Attributes:
        rough, wanted: (B, CELLS, CELLS) uint8 coverage. Nothing is wanted where the rough outline is on no part.
        owners: (B, CELLS, CELLS) the part at each cell, from 1.
        areas: (B, MAX_PARTS + 1) each part's, in cells, with what lies outside the view.
    """

    crops: np.ndarray
    rough: np.ndarray
    wanted: np.ndarray
    owners: np.ndarray
    areas: np.ndarray
    labels: np.ndarray


def outlines_of(picture: Picture) -> list[Outline]:
    """Of the doors and drawers that have a plausible mask, in the pixels of the picture at its working size."""
    outlines, scale_xy = [], np.divide(_working_size(picture), picture.image.size_wh, dtype=np.float32)
    for name, annotation in picture.annotations:
        if name == IGNORE or VOCABULARY[name][0] != PART or annotation.iscrowd or not annotation.segmentation:
            continue
        if is_by_sam(annotation):
            mask, origin_xy = mended_mask(annotation, picture.image, PART)
        else:
            rle = annotation.rle(picture.image)
            assert rle
            mask, origin_xy = np.ascontiguousarray(decode_rle(rle)).view(np.uint8), (0, 0)
        if mask.any():
            contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=origin_xy)[0]
            if rings := [_to_edges(contour) * scale_xy for contour in contours if len(contour) >= 3]:
                label = PARTS.index(part) if (part := VOCABULARY[name][1]) else UNKNOWN
                outlines.append(Outline(rings, label, sum(map(cv2.contourArea, rings))))
    return outlines[:MAX_PARTS]


def _working_size(picture: Picture) -> tuple[int, int]:
    return fit(picture.image.size_wh, min(max(picture.image.size_wh), WORKING_SIDE))


def _to_edges(contour: np.ndarray) -> np.ndarray:
    """OpenCV's contours run through the centres of the outermost pixels."""
    ring = cv2.approxPolyDP(contour, 0.7, True)[:, 0].astype(np.float32)
    along = np.roll(ring, -1, 0) - np.roll(ring, 1, 0)
    return np.asarray(ring + 0.5 + 0.3 * np.sign(along[:, ::-1]) * [-1, 1], np.float32)


def spoilt(rings: Rings, size_wh: tuple[int, int], rng: np.random.Generator) -> Rings:
    centre, covariance = spread(rings)
    sides, kind = half_sides(covariance), rng.random()
    if kind < 0.2:
        rings = [SQUARE @ sides.T + centre]
    elif kind < 0.3:
        points = np.concatenate(rings)
        rings = [np.where(SQUARE > 0, points.max(0), points.min(0))]
    elif kind < 0.5:
        rings = [convex_hull(rings)]
    # Errors have a part that grows with the outline, and a part of a few pixels, which ruins small ones.
    error = rng.choice([0.06, 0.15, 0.3], p=[0.3, 0.4, 0.3]) + max(size_wh) / 400 / np.linalg.norm(sides, axis=0)
    error = error.clip(max=0.45)
    stretch = np.diag(np.exp(rng.normal(-0.1 * error, 1.1 * error))) + rng.normal(0, 0.35 * error[:, None], (2, 2))
    shift = rng.normal(0, 0.8 * error + 2 * (rng.random() < STRAY_SHARE))
    waves, phases, heights = rng.normal(0, 2, (2, 3)), rng.uniform(0, 7, 3), rng.normal(0, 0.35 * error, (3, 2))
    moved = []
    for ring in rings:
        points = (_dense(ring) - centre) @ np.linalg.inv(sides).T
        points = (points + np.sin(points @ waves + phases) @ heights) @ stretch.T + shift
        moved.append((points @ sides.T + centre).clip(0, size_wh).astype(np.float32))
    return moved


def _dense(ring: np.ndarray) -> np.ndarray:
    """With more corners, so that straight sides can bend."""
    steps = np.arange(count := -(-24 // len(ring)))[:, None] / count
    return np.asarray(ring[:, None] + steps * (np.roll(ring, -1, 0) - ring)[:, None]).reshape(-1, 2)


class Batches:
    """`pictures` are those that have a usable mask."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        found = [(picture, outlines_of(picture)) for picture in track(pictures, "Tracing masks")]
        self.pictures = [picture for picture, outlines in found if outlines]
        self.outlines = [outlines for _, outlines in found if outlines]

    def __call__(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        examples = []
        for index in indices:
            picture, outlines = self.pictures[index], self.outlines[index]
            size_wh, pixels = _working_size(picture), pixels_of(picture)
            pyramid = halvings(cv2.resize(pixels, size_wh))
            thinness = np.array([outline.thinness for outline in outlines])
            for n in rng.choice(len(outlines), VIEWS_A_PICTURE, p=thinness / thinness.sum()):
                examples.append(_example(pyramid, outlines, spoilt(outlines[n].rings, size_wh, rng), rng))
        return Batch(*map(np.stack, zip(*examples, strict=True)))


def _example(
    pyramid: Sequence[np.ndarray], outlines: Sequence[Outline], rough: Rings, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    view = View.around(rough, pyramid[0].shape[1::-1])
    view = View(view.centre, view.axes * [rng.choice([-1, 1]), 1])
    owners, hint = view.paint([outline.rings for outline in outlines]), coverage(view.paint([rough]) > 0)
    areas = np.full(MAX_PARTS + 1, np.inf, np.float32)
    areas[1 : len(outlines) + 1] = [outline.area / view.cell_area + 1e-3 for outline in outlines]
    cells = owners[SIDE // CELLS // 2 :: SIDE // CELLS, SIDE // CELLS // 2 :: SIDE // CELLS]
    shared = np.bincount(cells.ravel(), hint.ravel() / 255, MAX_PARTS + 1)
    ious = shared / (shared.sum() + areas - shared)
    best = int(ious.argmax()) if ious.max() >= MIN_IOU else None
    crop = cv2.transform(view.crop(pyramid), np.eye(3)[rng.permutation(3)])
    return crop, hint, coverage(owners == best), cells, areas, np.array(outlines[best - 1].label if best else UNKNOWN)
