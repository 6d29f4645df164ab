"""`prior=auto`: OWIS's boxes as SAM prompts, then points wherever nothing is covered yet."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from segserve.masks.blend import blend
from segserve.masks.crops import MaskCrop
from segserve.options import Prompt, SegmentOptions
from segserve.pipelines.ranking import auto_scores, describe_boxes, describe_masks
from segserve.pipelines.replies import Found, found_by_sam
from segserve.pipelines.sam import Subject, ask_at_points, ask_sam
from segserve.priors import PRIORS
from segserve.priors.auto import spots
from segserve.priors.base import Scene
from segserve.priors.proposals import Proposals, propose
from segserve.runtime.protocol import SamMask
from segserve.timing import stage

BOXES = 96
OWIS_SHARE = 0.35
# Most boxes are long shots: even with a good mask they would score under the first figure. Their masks score at most
# the second, and move no other mask, so a request with a higher `min_score` can leave them out.
LONG_SHOT_PROSPECT, LONG_SHOT_CEILING = 0.015, 0.04
FAMILIAR_PROSPECT = 0.3  # if no box has as much, the default `min_score` will be low


@dataclass(frozen=True)
class Candidates:
    """Masks that are not ranked yet, a function that gives their (N, F) features, and the most that each may score."""

    found: list[Found]
    describe: Callable[[], np.ndarray]
    ceilings: np.ndarray


async def find_candidates(scene: Scene, subject: Subject, options: SegmentOptions) -> Candidates:
    size_wh, count = subject.size_wh, options.samples or PRIORS["auto"].samples
    proposals = await propose(scene, max(BOXES, options.max_masks - 4), with_masks=options.quality == "fast")
    prospects = auto_scores(describe_boxes(proposals), scene.settings.ranker)
    is_long_shot = prospects < LONG_SHOT_PROSPECT
    asked = np.flatnonzero(~is_long_shot | _wants_long_shots(options.min_score, prospects))
    proposals, is_long_shot = proposals.only(asked), is_long_shot[asked]
    corners = (proposals.boxes_xyxy * (size_wh * 2)).round(2)
    corners[:, 2:] = np.maximum(corners[:, 2:], (corners[:, :2] + 0.01).round(2))  # in a tiny photo they may meet
    boxes = [Prompt(box=box) for box in corners.tolist()]
    from_boxes = await ask_sam(scene.runtime, subject, boxes, options.quality, min_confidence=options.min_confidence)
    if options.quality == "fast":
        with stage("blend"):
            from_boxes = await asyncio.to_thread(_with_own_masks, from_boxes, proposals)

    covering = [mask.crop for mask in from_boxes if not is_long_shot[mask.prompt]]
    points_xy = uncovered(spots(scene.photo.pixels), covering)[:count]
    from_points, points = await ask_at_points(scene.runtime, subject, points_xy, options)
    found = found_by_sam(from_boxes, boxes) + found_by_sam(from_points, points)
    capped = np.pad(is_long_shot[[mask.prompt for mask in from_boxes]], (0, len(from_points)))
    describe = partial(describe_masks, proposals, from_boxes, from_points, capped)
    return Candidates(found, describe, np.where(capped, LONG_SHOT_CEILING, 1))


def _wants_long_shots(min_score: float | None, prospects: np.ndarray) -> bool:
    return prospects.max(initial=0) < FAMILIAR_PROSPECT if min_score is None else min_score <= LONG_SHOT_CEILING


def _with_own_masks(masks: Sequence[SamMask], proposals: Proposals) -> list[SamMask]:
    """At half its resolution SAM is weak enough for OWIS's own masks to improve it."""
    return [replace(mask, crop=blend(mask.crop, proposals.mask(mask.prompt)[0], OWIS_SHARE)) for mask in masks]


def uncovered(points_xy: np.ndarray, masks: Sequence[MaskCrop]) -> np.ndarray:
    """Those of (N, 2) points, given as fractions of the photo, that lie in no mask."""
    if not masks:
        return points_xy
    highest = np.full(masks[0].grid_wh[::-1], -1, np.int8)
    for mask in masks:
        np.maximum(window := highest[mask.slices], mask.logits, out=window)
    x, y = (points_xy * masks[0].extent_wh).astype(int).T
    return points_xy[highest[y, x] < 0]
