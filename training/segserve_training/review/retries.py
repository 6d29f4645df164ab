"""Other outlines for the places that a reviewer marked: from the network, a closer look, SAM and the outliner.

Every outline starts as a find of the network, or as a part that was kept. A reviewer's click says only where to look.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from segserve.masks.rle import decode_rle, to_rle
from segserve.options import Prompt
from segserve_training.outliner.views import convex_hull
from segserve_training.review.mending import Mender
from segserve_training.review.outlines import Sam
from segserve_training.review.things import Size, Thing, box_ring, is_near, overlaps, traced

FINDS_A_PLACE = 3
LEAST_SCORE = 0.1  # of a find where the reviewer says that there is a part
ZOOMS = (1.6, 2.6, 1.2, 2.0)  # a closer look's side, over that of the marked places; they take turns
MIN_ZOOM_SIDE = 0.22  # of the photo's longer side, before the zoom's margin
MAX_PLACES = 7  # with more, a closer look is unlikely to spare an annotation
LOOSER = 0.04  # of its size, by which a box grows on each side; the network's run tight


@dataclass(frozen=True)
class Retrier:
    """For one photo. `found` are the network's finds in it, and `find` gives those in a file of this size."""

    photo: Path
    found: Sequence[Thing]
    find: Callable[[Path, Size], list[Thing]]
    mender: Mender
    sam: Sam | None

    def outlines(
        self, places: Sequence[Thing], kept: Sequence[Thing], likely: Sequence[Thing], tries: int
    ) -> list[Thing]:
        """Candidates for `places`, which have been tried this often before. Every other try adds the slow sources."""
        size_wh = self.mender.size_wh
        finds = _best_near(self.found, places, size_wh)
        if tries % 2 and len(places) <= MAX_PLACES:
            finds += _best_near(self._closer(places, ZOOMS[tries // 2 % len(ZOOMS)]), places, size_wh)
        finds = [find.model_copy(update={"score": max(find.score or 0, LEAST_SCORE)}) for find in finds]
        candidates = [*finds]
        if self.sam and finds and tries % 2:
            boxes = (_loosened(box_ring(find.bbox_xywh))[::2].clip(0, size_wh).ravel() for find in finds)
            answers = self.sam.outlines(self.photo, [Prompt(box=box.tolist()) for box in boxes], "fast")
            for find, rings in zip(finds, answers, strict=True):  # SAM leaves out handles, which a hull puts back
                candidates += [find.outlined(rings), find.outlined([_hull(rings)])] if rings else []
        starts = [*candidates, *(place for place in places if place.score is not None)]
        for place, near in zip(places, is_near(starts, places, size_wh).T, strict=True):
            leads = _best_near(likely, [place], size_wh)
            candidates += self.mender.search(place, [*(starts[n] for n in np.flatnonzero(near)), *leads], kept, tries)
            for thing in [place] if place.score is not None else leads[:1]:
                candidates += self.mender.variations(thing)
        return candidates

    def _closer(self, places: Sequence[Thing], zoom: float) -> list[Thing]:
        """The finds in a crop around the places, but none that the crop cuts."""
        size_wh = self.mender.size_wh
        points = np.concatenate([ring for place in places for ring in place.rings])
        middle, side = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0).max()
        reach = zoom * max(side, MIN_ZOOM_SIDE * max(size_wh)) / 2
        start, end = (np.clip(middle + sign * reach, 0, size_wh).round().astype(int) for sign in (-1, 1))
        crop = Image.fromarray(self.mender.pixels[start[1] : end[1], start[0] : end[0]])
        with tempfile.TemporaryDirectory() as folder:
            crop.save(path := Path(folder, "crop.bmp"))
            finds = [f.outlined([ring + start for ring in f.rings]) for f in self.find(path, crop.size) if f.is_part]
        low, high = np.where(start > 0, start + 2, -1), np.where(end < size_wh, end - 2, end + 1)
        return [f for f in finds if all((ring > low).all() and (ring < high).all() for ring in map(np.array, f.rings))]


def _best_near(found: Sequence[Thing], places: Sequence[Thing], size_wh: Size) -> list[Thing]:
    parts = [thing for thing in found if thing.is_part]
    near = is_near(parts, places, size_wh)
    return [parts[n] for n in np.flatnonzero((near & (near.cumsum(0) <= FINDS_A_PLACE)).any(1))]


def _hull(rings: Sequence[Any]) -> np.ndarray:
    """Of the largest piece."""
    ring = max((np.array(ring, np.float32) for ring in rings), key=cv2.contourArea)
    return hull if len(hull := convex_hull([ring])) >= 3 else ring


def _loosened(ring: Any) -> np.ndarray:
    return ring + 2 * LOOSER * (ring - (np.min(ring, 0) + np.max(ring, 0)) / 2)


def cut_back(candidates: list[Thing], kept: Sequence[Thing], size_wh: Size) -> list[Thing]:
    """No pixel shows two parts, so each is cut back to what the kept ones leave."""
    shares = overlaps(candidates, kept, size_wh, of_a=True).sum(1)
    taken = np.zeros(size_wh[::-1], bool)
    for thing in kept:
        taken |= decode_rle(to_rle(thing.polygons, size_wh))
    left = []
    for thing, share in zip(candidates, shares, strict=True):
        if share < 0.05:
            left.append(thing)
        elif share < 0.7 and (rings := traced(decode_rle(to_rle(thing.polygons, size_wh)) & ~taken)):
            rings = sorted(rings, key=lambda ring: -cv2.contourArea(np.array(ring, np.float32)))
            left.append(thing.outlined(rings[: len(thing.rings)]))
    return left
