"""The two kinds of batch: cached features of whole photos, and random views for the backbone to look at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segserve.batch import track
from segserve.images import open_photo
from segserve_training.dense.augment import Piece, mirrored, random_view
from segserve_training.dense.losses import Targets
from segserve_training.owis.examples import Example
from segserve_training.owis.features import FeatureCache, load_features

MOSAIC_SHARE = 0.4


@dataclass(frozen=True)
class Batch:
    """`inputs` has pictures, or the backbone's features of them. `teaches` is (B, 2, 2), as `lessons` gives it."""

    inputs: list[Tensor]
    targets: Targets
    teaches: Tensor


class CachedBatches:
    size = 8

    def __init__(self, examples: Sequence[Example], teaches: np.ndarray, cache: FeatureCache, mirror: bool) -> None:
        self._items = [
            (cache.store(example.path, flip), mirrored(example.objects) if flip else example.objects, lesson)
            for example, lesson in zip(track(examples, "Caching features"), teaches, strict=True)
            for flip in (False, True)[: 1 + mirror]
        ]

    def __len__(self) -> int:
        return len(self._items)

    def __call__(self, indices: list[int], rng: np.random.Generator) -> Batch:
        paths, groups, teaches = zip(*(self._items[index] for index in indices), strict=True)
        inputs = [torch.stack(stack).permute(0, 3, 1, 2) for stack in zip(*map(load_features, paths), strict=True)]
        return Batch(inputs, Targets.of(groups), torch.from_numpy(np.stack(teaches)))


class AugmentedBatches:
    size = 32

    def __init__(self, examples: Sequence[Example], teaches: np.ndarray, side: int) -> None:
        self._examples, self._teaches, self._side = examples, teaches, side

    def __len__(self) -> int:
        return len(self._examples)

    def __call__(self, indices: list[int], rng: np.random.Generator) -> Batch:
        views = []
        for index in indices:
            alike = np.flatnonzero((self._teaches == self._teaches[index]).all((1, 2)))
            chosen = [index, *rng.choice(alike, 3 * (rng.random() < MOSAIC_SHARE))]
            views.append(random_view([self._piece(n, rng) for n in chosen], self._side, rng))
        pictures = torch.from_numpy(np.stack([view.pixels for view in views]))
        return Batch([pictures], Targets.of([view.objects for view in views]), torch.from_numpy(self._teaches[indices]))

    def _piece(self, index: int, rng: np.random.Generator) -> Piece:
        pixels, objects = open_photo(self._examples[index].path, None).pixels, self._examples[index].objects
        return Piece(pixels[:, ::-1], mirrored(objects)) if rng.random() < 0.5 else Piece(pixels, objects)
