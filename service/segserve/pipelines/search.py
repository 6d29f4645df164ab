"""For callers who want recall: whatever else SAM finds at many points, ranked below all that looks like an object."""

import asyncio
from dataclasses import replace

import numpy as np

from segserve.options import SegmentOptions
from segserve.pipelines.replies import Found, found_by_sam
from segserve.pipelines.sam import Subject, ask_at_points
from segserve.priors.auto import spots
from segserve.priors.base import Scene
from segserve.runtime.sparse.sampling import SMALL_BOX

TAIL_SCORE = 0.01  # no mask of the search scores more, so it runs only for a lower `min_score`
DOUBTFUL = 0.05  # under this score, SAM's own quality says more of a mask
# Evenly spread points for masks of any size. Then, for small masks, which are cheap: more of those, and spots.
COUNTS = {"best": (64, 256, 160), "fast": (32, 64, 64)}
SPOT_SIDE, SPOT_WINDOW = 192, 5
EVEN_STEPS = (0.7548776662, 0.5698402910)  # Roberts' sequence: any number of its points is evenly spread
SCORE_POWER = 0.15


async def search(scene: Scene, subject: Subject, options: SegmentOptions) -> list[Found]:
    for_any, for_small, spot_count = COUNTS[options.quality]
    even = (np.outer(range(for_any + for_small), EVEN_STEPS) + 0.5) % 1
    standing_out = await asyncio.to_thread(spots, scene.photo.pixels, SPOT_SIDE, SPOT_WINDOW)
    found: list[Found] = []
    for points_xy, max_side in (
        (even[:for_any], 1),
        (np.vstack([even[for_any:], standing_out[:spot_count]]), SMALL_BOX),
    ):
        found += found_by_sam(*await ask_at_points(scene.runtime, subject, points_xy, options, max_side))
    return [in_tail(replace(item, score=DOUBTFUL)) for item in found]


def in_tail(item: Found) -> Found:
    """A doubtful mask competes with the search's for the last places."""
    if item.sam is None or item.score > DOUBTFUL:
        return item
    return replace(item, score=TAIL_SCORE * item.sam.quality * (item.score / DOUBTFUL) ** SCORE_POWER)
