"""`prior=auto`: OWIS's boxes as SAM prompts, then points wherever nothing is covered yet."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segserve.masks.crops import MaskCrop
from segserve.options import Prompt, SegmentOptions
from segserve.pipelines.ranking import describe_masks
from segserve.pipelines.replies import Found, found_by_sam
from segserve.pipelines.sam import Subject, ask_sam, point_prompts
from segserve.priors import PRIORS
from segserve.priors.base import Scene
from segserve.priors.proposals import propose
from segserve.priors.superpixel import innermost_points
from segserve.timing import stage

BOXES = 96
CANDIDATE_POINTS = 160


@dataclass(frozen=True)
class Candidates:
    """Masks that are not ranked yet, and the (N, F) features by which to rank them."""

    found: list[Found]
    features: np.ndarray


async def find_candidates(scene: Scene, subject: Subject, options: SegmentOptions) -> Candidates:
    size_wh, count = subject.size_wh, options.samples or PRIORS["auto"].samples
    proposals, (_, points_xy) = await asyncio.gather(
        propose(scene, max(BOXES, options.max_masks - 4)),
        asyncio.to_thread(innermost_points, scene.photo.pixels, size_wh, max(CANDIDATE_POINTS, count)),
    )
    corners = (proposals.boxes_xyxy * (size_wh * 2)).round(2).tolist()
    boxes = [Prompt.model_construct(box=tuple(box)) for box in corners]
    from_boxes = await ask_sam(scene.runtime, subject, boxes, options.quality, min_confidence=options.min_confidence)

    points = point_prompts(uncovered(points_xy, [mask.crop for mask in from_boxes])[:count], size_wh)
    filters = options.model_dump(include={"masks_per_prompt", "min_confidence", "nms_iou"})
    from_points = await ask_sam(scene.runtime, subject, points, options.quality, **filters)
    with stage("rank"):
        features = await asyncio.to_thread(describe_masks, proposals, from_boxes, from_points)
    return Candidates(found_by_sam(from_boxes, boxes) + found_by_sam(from_points, points), features)


def uncovered(points_xy: np.ndarray, masks: Sequence[MaskCrop]) -> np.ndarray:
    """Those of (N, 2) points, given as fractions of the photo, that lie in no mask."""
    if not masks:
        return points_xy
    covered = np.zeros(masks[0].grid_wh[::-1], bool)
    for mask in masks:
        covered[mask.slices] |= mask.logits >= 0
    x, y = (points_xy * masks[0].extent_wh).astype(int).T
    return points_xy[~covered[y, x]]
