"""The two kinds of batch: random views for the backbone to look at, and its cached features."""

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
from segserve_training.dense.augment import Piece, moved, quarters, random_view
from segserve_training.dense.objects import BOX_SIDE, MASK_SIDE, Objects, joined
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


def pixels_of(picture: Picture) -> np.ndarray:
    try:
        photo, size_wh = read_upright(picture.photo, None, WORKING_SIDE)
        check_size(picture.image, size_wh)
    except BadInput as error:
        raise BadInput(f"{picture.name}: {error}") from None
    return np.asarray(photo)


class Mosaics:
    """Chooses the pictures that share one view: one, or four whose labels are trusted alike."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self._pictures = pictures
        self._alike: dict[tuple[float, ...], list[int]] = {}
        for index, picture in enumerate(pictures):
            self._alike.setdefault(picture.trust, []).append(index)

    def around(self, index: int, rng: np.random.Generator) -> list[int]:
        alike = self._alike[self._pictures[index].trust]
        return [index, *(alike[n] for n in rng.integers(len(alike), size=3 * (rng.random() < MOSAIC_SHARE)))]


class AugmentedBatches:
    """Reads a picture's masks when it is first drawn, so that a large set starts at once."""

    def __init__(self, pictures: Sequence[Picture], cells: int, side: int) -> None:
        self._pictures, self._cells, self._side, self._mosaics = pictures, cells, side, Mosaics(pictures)
        self._objects = lru_cache(REMEMBERED)(lambda index: _objects(pictures[index]))

    def __call__(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        views = [
            random_view([self._piece(n, rng) for n in self._mosaics.around(index, rng)], self._side, rng, MIN_CROP)
            for index in indices
        ]
        pixels = torch.from_numpy(np.stack([view.pixels for view in views]))
        return Batch.of([pixels], [view.objects for view in views], [self._pictures[n] for n in indices], self._cells)

    def _piece(self, index: int, rng: np.random.Generator) -> Piece:
        pixels, objects = pixels_of(self._pictures[index]), self._objects(index)
        return Piece(cv2.flip(pixels, 1), mirrored_parts(objects)) if rng.random() < 0.5 else Piece(pixels, objects)


class CachedBatches:
    """Mosaics are cut from the features themselves. `mirror` says which pictures are also cached mirrored."""

    def __init__(self, pictures: Sequence[Picture], cells: int, cache: FeatureCache, mirror: Sequence[bool]) -> None:
        self._pictures, self._cells, self._mosaics = pictures, cells, Mosaics(pictures)
        self._forms = []
        for picture, both in zip(track(pictures, "Caching features"), mirror, strict=True):
            objects = _objects(picture)
            self._forms.append([(_features(picture, cache, False), objects)])
            if both:
                self._forms[-1].append((_features(picture, cache, True), mirrored_parts(objects)))

    def __call__(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        features, things = zip(*(self._view(index, rng) for index in indices), strict=True)
        inputs = [torch.stack(stack).permute(0, 3, 1, 2) for stack in zip(*features, strict=True)]
        return Batch.of(inputs, things, [self._pictures[index] for index in indices], self._cells)

    def _view(self, index: int, rng: np.random.Generator) -> tuple[list[Tensor], Objects[np.ndarray]]:
        forms = [self._forms[n][rng.integers(len(self._forms[n]))] for n in self._mosaics.around(index, rng)]
        if len(forms) == 1:
            return load_features(forms[0][0]), forms[0][1]
        sources, groups = [load_features(path) for path, _ in forms], []
        maps = [torch.empty_like(tensor) for tensor in sources[0]]
        for tile, source, (_, objects) in zip(quarters(self._cells, rng), sources, forms, strict=True):
            window = tile + np.tile(rng.integers(self._cells - (tile[2:] - tile[:2]) + 1) - tile[:2], 2)
            for target, tensor in zip(maps, source, strict=True):
                (x0, y0, x1, y1), (left, top, right, bottom) = np.array([tile, window]) * len(tensor) // self._cells
                target[y0:y1, x0:x1] = tensor[top:bottom, left:right]
            groups.append(moved(objects, window / self._cells, tile / self._cells))
        return maps, joined(groups)


def _features(picture: Picture, cache: FeatureCache, mirror: bool) -> Path:
    pixels_of(picture)  # refuses a damaged photo, or labels for another size
    if isinstance(picture.photo, Path):
        return cache.store(picture.photo, mirror)
    with tempfile.TemporaryDirectory() as folder:
        (photo := Path(folder, "photo")).write_bytes(picture.photo)
        return cache.store(photo, mirror)
