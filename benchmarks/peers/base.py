"""The work that every peer does around its networks."""

import io
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, islice, product
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from torch import Tensor

Point = Sequence[float]
MIN_DRAFT_WH = (1024, 1024)


class Peer:
    """A subclass supplies the networks. `points_per_call` and `callers` are what `tune` finds fastest."""

    points_per_call, callers = 5, 1
    caller_choices: tuple[int, ...] = (1,)
    batch_choices = (1, 2, 5, 10)

    def attend(self, photo: Image.Image) -> None:
        """Run DINO for its attention."""
        raise NotImplementedError

    def embed(self, photo: Image.Image) -> Any:
        raise NotImplementedError

    def decode(self, embedding: Any, points: Sequence[Point], size_wh: tuple[int, int], many: bool) -> Any:
        """Low-resolution logits (P, M, h, w) and confidences (P, M), for three masks a point or one."""
        raise NotImplementedError

    def full_size(self, logits: Tensor, size_wh: tuple[int, int]) -> np.ndarray:
        """(N, h, w) logits -> (N, H, W) bool."""
        raise NotImplementedError

    def click(self, embedding: Any, point: Point, size_wh: tuple[int, int]) -> np.ndarray:
        return self.full_size(self.decode(embedding, [point], size_wh, many=False)[0][0], size_wh)[0]

    def first_click(self, file: bytes, point: Point) -> tuple[Any, tuple[int, int]]:
        """Returns what further clicks need."""
        photo, size_wh = open_small(file)
        self.click(embedding := self.embed(photo), point, size_wh)
        return embedding, size_wh

    def recipe(self, file: bytes, points: Sequence[Point], min_confidence: float) -> list[list[dict]]:
        """DINO's attention, SAM on the given points, and each point's confident masks as RLE.

        A peer is spared the sampling and the suppression, which our side does.
        """
        photo, size_wh = open_small(file)
        self.attend(photo)
        return self.masks(self.embed(photo), points, size_wh, min_confidence)

    def tune(self, photo: Image.Image, points: Sequence[Point]) -> None:
        embedding, seconds = self.embed(photo), {}
        for setting in product(self.batch_choices, self.caller_choices):
            self.points_per_call, self.callers = setting
            some = points[: self.points_per_call * self.callers]
            self.masks(embedding, some, photo.size, 2)  # compiles for this shape
            seconds[setting] = timed(self.masks, embedding, points[:20], photo.size, 2)[0]
        self.points_per_call, self.callers = min(seconds, key=seconds.__getitem__)

    def masks(self, embedding: Any, points: Sequence[Point], size_wh: tuple[int, int], bar: float) -> list[list[dict]]:
        def work(chunk: Sequence[Point]) -> list[list[dict]]:
            logits, confidence = self.decode(embedding, chunk, size_wh, many=True)
            kept = logits[sure := confidence >= bar]
            groups = (kept[start : start + self.points_per_call] for start in range(0, len(kept), self.points_per_call))
            rles = (_rle(mask) for group in groups for mask in self.full_size(group, size_wh))
            return [list(islice(rles, count)) for count in sure.sum(1).tolist()]

        chunks = batched(points, self.points_per_call)
        return [rles for chunk in (_CALLERS.map if self.callers > 1 else map)(work, chunks) for rles in chunk]


_CALLERS = ThreadPoolExecutor()


def open_small(file: bytes) -> tuple[Image.Image, tuple[int, int]]:
    """The photo, decoded no larger than SAM needs, and its real size."""
    photo = Image.open(io.BytesIO(file))
    size_wh = photo.size
    photo.draft("RGB", MIN_DRAFT_WH)
    return photo.convert("RGB"), size_wh


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - start, result


def _rle(mask: np.ndarray) -> dict:
    return coco_mask.encode(np.asfortranarray(mask))
