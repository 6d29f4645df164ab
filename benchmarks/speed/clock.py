"""Collects times, and makes the photos that defeat the embedding cache."""

import io
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.gateway import camera_jpeg
from benchmarks.peers.base import timed

SMALL_MEGAPIXELS = 0.3
_marks = count()


class Clock:
    def __init__(self) -> None:
        self.seconds: dict[tuple[Any, ...], list[float]] = defaultdict(list)

    def time(self, key: tuple[Any, ...], call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        seconds, result = after_a_pause(call, *arguments, **options)
        self.seconds[key].append(seconds)
        return result

    def ms(self, *key: Any, quantile: float = 0.5) -> float:
        return 1000 * float(np.quantile(self.seconds[key], quantile))

    def cell(self, *key: Any) -> str:
        """p50 and p95."""
        return f"{self.ms(*key):,.0f} / {self.ms(*key, quantile=0.95):,.0f}" if key in self.seconds else ""


def after_a_pause(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """Seconds and result. The last call's threads stop spinning first, as they do between a user's clicks."""
    time.sleep(0.05)
    return timed(call, *arguments, **options)


def unseen_jpeg(photo: Image.Image, megapixels: float = SMALL_MEGAPIXELS) -> bytes:
    """The photo as a camera would save it, with a corner that makes it new to every cache."""
    marked = photo.copy()
    marked.paste(Image.fromarray(np.random.default_rng(next(_marks)).integers(0, 256, (4, 4, 3), np.uint8)))
    if megapixels != SMALL_MEGAPIXELS:
        return camera_jpeg(marked, megapixels)
    marked.save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()
