"""A photo -> a mask for every object: prior, prompts, SAM, ranking."""

import asyncio

import numpy as np

from segserve.masks.crops import MaskCrop
from segserve.options import SegmentOptions
from segserve.pipelines.auto import find_candidates
from segserve.pipelines.prior import look
from segserve.pipelines.ranking import auto_scores, point_scores
from segserve.pipelines.replies import Found, best_first, found_by_sam, image_info, reply, without_duplicates
from segserve.pipelines.sam import Subject, ask_at_points, sam_label
from segserve.pipelines.search import TAIL_SCORE, in_tail, search
from segserve.priors import PRIORS
from segserve.priors.base import Prior, Scene
from segserve.results import Segmentation
from segserve.threads import in_thread
from segserve.timing import stage

# Unfamiliar things score low, so where nothing is familiar the default `min_score` falls with the best score.
AUTO_SHARE_OF_BEST = 0.3
AUTO_MIN_SCORES = (TAIL_SCORE, 0.1)
MAX_SHARE = 0.97  # a mask of the whole photo is no object
QUICK_MASKS = 100
CORNER_INSET = 2  # cells; SAM's outermost are unreliable


async def segment(scene: Scene, owner: str, options: SegmentOptions, prior: Prior | None = None) -> Segmentation:
    """`prior` stands in for `options.prior`; offline jobs use it for priors that HTTP does not offer."""
    subject = Subject.of(scene.photo, owner)
    if scene.is_blank:
        found = []
    elif prior is None and options.prior == "auto":
        found = await _with_owis(scene, subject, options)
    else:
        found = await _with_points(scene, subject, options, prior or PRIORS[options.prior])
    models = {"sam": sam_label(scene.runtime, options.quality), **scene.models}
    image = image_info(subject.id, subject.size_wh)
    return await reply(image, found, models, options.mask_format, max(options.min_area, 1), options.max_masks)


async def _with_points(scene: Scene, subject: Subject, options: SegmentOptions, prior: Prior) -> list[Found]:
    heat, points_xy = await look(scene, prior, options)
    masks, prompts = await ask_at_points(scene.runtime, subject, points_xy, options)
    with stage("rank"):
        scores = await asyncio.to_thread(point_scores, masks, heat, subject.size_wh)
        return _best(_scored(found_by_sam(masks, prompts), scores), options.min_score or 0)


async def _with_owis(scene: Scene, subject: Subject, options: SegmentOptions) -> list[Found]:
    candidates = await find_candidates(scene, subject, options)
    wants_tail = options.min_score is not None and options.min_score < TAIL_SCORE
    others = await search(scene, subject, options) if wants_tail else []

    def rank() -> list[Found]:
        scores = auto_scores(candidates.describe(), scene.settings.ranker)
        found = _scored(candidates.found, np.minimum(scores, candidates.ceilings))
        found = [*map(in_tail, found), *others] if wants_tail else found
        return without_duplicates(_best(found, options.min_score), options.nms_iou)

    with stage("rank"):
        return await in_thread(rank, unless=len(candidates.found) + len(others) <= QUICK_MASKS)


def _scored(found: list[Found], scores: np.ndarray) -> list[Found]:
    return [Found(f.crop, score, f.sam, f.prompt) for f, score in zip(found, scores.tolist(), strict=True)]


def _best(found: list[Found], min_score: float | None) -> list[Found]:
    """Best first. Without a `min_score`, the best score sets one."""
    found = [item for item in found if item.crop.share < MAX_SHARE]
    if min_score is None:
        found = [item for item in found if not _is_backdrop(item.crop)]
        min_score = float(
            np.clip(AUTO_SHARE_OF_BEST * max((item.score for item in found), default=0), *AUTO_MIN_SCORES)
        )
    return best_first(found, min_score)


def _is_backdrop(crop: MaskCrop) -> bool:
    """Whether it fills all four corners of the photo, as the paper behind a product does."""
    right, bottom = (int(extent) - 1 - CORNER_INSET for extent in crop.extent_wh)
    x0, y0, x1, y1 = crop.window_xyxy
    if x0 or y0 or x1 <= right or y1 <= bottom or min(right, bottom) < CORNER_INSET:
        return False
    return bool((crop.logits[np.ix_([CORNER_INSET, bottom], [CORNER_INSET, right])] >= 0).all())
