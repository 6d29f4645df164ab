"""The two kinds of batch: random views for the backbone to look at, and its cached features of whole photos."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from segserve.batch import track
from segserve.errors import BadInput
from segserve.images import WORKING_SIDE, read_upright
from segserve.parts.dense import KINDS
from segserve_training.coco import check_size
from segserve_training.dense.augment import Piece, random_view
from segserve_training.dense.objects import BOX_SIDE, MASK_SIDE, Objects
from segserve_training.owis.features import FeatureCache, load_features
from segserve_training.parts.labels import KIND, UNKNOWN, labelled_objects, mirrored_parts
from segserve_training.parts.sources import PART, Picture

MOSAIC_SHARE = 0.35
MIN_CROP = 0.55
REMEMBERED = 4096  # pictures whose targets a process keeps


@dataclass(frozen=True)
class Batch:
    """Only `inputs` are tensors, since each one that leaves a worker costs a round trip.

    Attributes:
        inputs: pictures, or the backbone's features of them.
        groups: for each of `KINDS`, each picture's things.
        surfaces: (B, N, N) float32, how much of each of the backbone's cells is on a part.
        trust: (B, 3) float32, as in `Picture`.
    """

    inputs: list[Tensor]
    groups: list[list[Objects[np.ndarray]]]
    surfaces: np.ndarray
    trust: np.ndarray

    @classmethod
    def of(
        cls, inputs: list[Tensor], things: Sequence[Objects[np.ndarray]], pictures: Sequence[Picture], cells: int
    ) -> "Batch":
        groups = [[_of_kind(objects, kind) for objects in things] for kind in range(len(KINDS))]
        surfaces = np.stack([surface(parts, cells) for parts in groups[PART]])
        return cls(inputs, groups, surfaces, np.array([picture.trust for picture in pictures], np.float32))


def _of_kind(objects: Objects[np.ndarray], kind: int) -> Objects[np.ndarray]:
    chosen = (objects.labels[:, KIND] == kind) | (objects.labels[:, KIND] == UNKNOWN)
    return objects.map(lambda values: values[chosen])


def surface(parts: Objects[np.ndarray], cells: int) -> np.ndarray:
    """(cells, cells) the union of the parts' masks, or of their boxes where they have none."""
    centres = (np.arange(cells)[:, None] + 0.5) / cells
    starts, ends = parts.frames_xyxy[:, None, :2], parts.frames_xyxy[:, None, 2:]
    at = (
        ((centres - starts) / (ends - starts) * BOX_SIDE + (MASK_SIDE - BOX_SIDE) / 2)
        .clip(0, MASK_SIDE - 1)
        .astype(int)
    )
    shown = (centres > parts.boxes_xyxy[:, None, :2]) & (centres < parts.boxes_xyxy[:, None, 2:])
    masks = np.where(parts.masks.any((1, 2), keepdims=True), parts.masks, np.uint8(255))
    covered = masks[np.arange(len(masks))[:, None, None], at[:, :, None, 1], at[:, None, :, 0]]
    return (covered * shown[:, :, None, 1] * shown[:, None, :, 0]).max(0, initial=0) / np.float32(255)


def _objects(picture: Picture) -> Objects[np.ndarray]:
    try:
        return labelled_objects(picture)
    except BadInput as error:
        raise BadInput(f"{picture.name}: {error}") from None


def _pixels(picture: Picture) -> np.ndarray:
    try:
        photo, size_wh = read_upright(picture.photo, None, WORKING_SIDE)
        check_size(picture.image, size_wh)
    except BadInput as error:
        raise BadInput(f"{picture.name}: {error}") from None
    return np.asarray(photo)


class AugmentedBatches:
    """Reads a picture's masks when it is first drawn, so that a large set starts at once."""

    def __init__(self, pictures: Sequence[Picture], cells: int, side: int) -> None:
        self._pictures, self._cells, self._side = pictures, cells, side
        self._objects = lru_cache(REMEMBERED)(lambda index: _objects(pictures[index]))
        self._alike: dict[tuple[float, ...], list[int]] = {}
        for index, picture in enumerate(pictures):
            self._alike.setdefault(picture.trust, []).append(index)

    def __call__(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        pictures, views = [self._pictures[index] for index in indices], []
        for index, picture in zip(indices, pictures, strict=True):
            alike = self._alike[picture.trust]
            others = [alike[n] for n in rng.integers(len(alike), size=3 * (rng.random() < MOSAIC_SHARE))]
            views.append(random_view([self._piece(n, rng) for n in (index, *others)], self._side, rng, MIN_CROP))
        pixels = torch.from_numpy(np.stack([view.pixels for view in views]))
        return Batch.of([pixels], [view.objects for view in views], pictures, self._cells)

    def _piece(self, index: int, rng: np.random.Generator) -> Piece:
        pixels, objects = _pixels(self._pictures[index]), self._objects(index)
        return Piece(cv2.flip(pixels, 1), mirrored_parts(objects)) if rng.random() < 0.5 else Piece(pixels, objects)


class CachedBatches:
    def __init__(self, pictures: Sequence[Picture], cells: int, cache: FeatureCache) -> None:
        self._cells = cells
        self._items = [
            (_features(picture, cache), _objects(picture), picture) for picture in track(pictures, "Caching features")
        ]

    def __call__(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        paths, things, pictures = zip(*(self._items[index] for index in indices), strict=True)
        inputs = [torch.stack(stack).permute(0, 3, 1, 2) for stack in zip(*map(load_features, paths), strict=True)]
        return Batch.of(inputs, things, pictures, self._cells)


def _features(picture: Picture, cache: FeatureCache) -> Path:
    _pixels(picture)  # refuses a damaged photo, or labels for another size
    if isinstance(picture.photo, Path):
        return cache.store(picture.photo, False)
    with tempfile.TemporaryDirectory() as folder:
        (photo := Path(folder, "photo")).write_bytes(picture.photo)
        return cache.store(photo, False)
