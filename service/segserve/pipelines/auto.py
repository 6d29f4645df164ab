"""`prior=auto`: OWIS's boxes as SAM prompts, then points wherever nothing is covered yet."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from segserve.masks.blend import blend
from segserve.masks.crops import MaskCrop
from segserve.options import Prompt, SegmentOptions
from segserve.pipelines.ranking import describe_masks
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


@dataclass(frozen=True)
class Candidates:
    """Masks that are not ranked yet, and a function that gives the (N, F) features by which to rank them."""

    found: list[Found]
    describe: Callable[[], np.ndarray]


async def find_candidates(scene: Scene, subject: Subject, options: SegmentOptions) -> Candidates:
    size_wh, count = subject.size_wh, options.samples or PRIORS["auto"].samples
    proposals = await propose(scene, max(BOXES, options.max_masks - 4), with_masks=options.quality == "fast")
    corners = (proposals.boxes_xyxy * (size_wh * 2)).round(2)
    corners[:, 2:] = np.maximum(corners[:, 2:], (corners[:, :2] + 0.01).round(2))  # in a tiny photo they may meet
    boxes = [Prompt(box=box) for box in corners.tolist()]
    from_boxes = await ask_sam(scene.runtime, subject, boxes, options.quality, min_confidence=options.min_confidence)
    if options.quality == "fast":
        with stage("blend"):
            from_boxes = await asyncio.to_thread(_with_own_masks, from_boxes, proposals)

    points_xy = uncovered(spots(scene.photo.pixels), [mask.crop for mask in from_boxes])[:count]
    from_points, points = await ask_at_points(scene.runtime, subject, points_xy, options)
    found = found_by_sam(from_boxes, boxes) + found_by_sam(from_points, points)
    return Candidates(found, partial(describe_masks, proposals, from_boxes, from_points))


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
