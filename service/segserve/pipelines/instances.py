"""A photo -> masks from the OWIS network alone."""

import asyncio

from segserve.options import InstancesOptions
from segserve.pipelines.replies import Found, best_first, image_info, reply, without_duplicates
from segserve.priors.base import Scene
from segserve.priors.proposals import Proposals, propose
from segserve.results import Segmentation
from segserve.timing import stage

DEFAULT_MIN_SCORE = 0.25
ANY_WEIGHT = 0.15
MAX_BOX_IOU, MAX_MASK_IOU = 0.7, 0.75
SPARE = 1.6  # proposals for each mask wanted, since some turn out to be duplicates


async def instances(scene: Scene, options: InstancesOptions) -> Segmentation:
    min_score = DEFAULT_MIN_SCORE if options.min_score is None else options.min_score
    found: list[Found] = []
    if not scene.is_blank:
        count = int(SPARE * max(100, options.max_masks))
        proposals = await propose(scene, count, with_masks=True, any_weight=ANY_WEIGHT, max_box_iou=MAX_BOX_IOU)
        with stage("rank"):
            found = await asyncio.to_thread(_distinct_masks, proposals, min_score)
    image = image_info(scene.photo.id, scene.photo.size_wh)
    return await reply(image, found, scene.models, options.mask_format, 1, options.max_masks)


def _distinct_masks(proposals: Proposals, min_score: float) -> list[Found]:
    found = []
    for number, score in enumerate(proposals.scores.tolist()):
        if score * _trust(1, 1) >= min_score:
            crop, sureness = proposals.mask(number)
            found.append(Found(crop, min(score * _trust(sureness, crop.share), 1)))
    return without_duplicates(best_first(found, min_score), MAX_MASK_IOU)


def _trust(sureness: float, share: float) -> float:
    """The factor on a box's score. Crisp and large masks are right more often."""
    return 1.35 * sureness**4 * share**0.05
