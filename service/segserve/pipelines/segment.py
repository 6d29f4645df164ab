"""A photo -> a mask for every object: prior, points, SAM, ranking."""

from segserve.options import SegmentOptions
from segserve.pipelines.prior import look
from segserve.pipelines.replies import best_first, found_by_sam, image_info, reply
from segserve.pipelines.sam import Subject, ask_sam, point_prompts, sam_label
from segserve.priors import PRIORS
from segserve.priors.base import Prior, Scene
from segserve.results import Segmentation


async def segment(scene: Scene, owner: str, options: SegmentOptions, prior: Prior | None = None) -> Segmentation:
    """`prior` stands in for `options.prior`; offline jobs use it for priors that HTTP does not offer."""
    photo = scene.photo
    subject = Subject(photo.id, photo.size_wh, photo.pixels, owner)
    heat, points_xy = await look(scene, prior or PRIORS[options.prior], options)
    prompts = point_prompts(points_xy, photo.size_wh)
    filters = options.model_dump(include={"masks_per_prompt", "min_confidence", "nms_iou"})
    masks = await ask_sam(scene.runtime, subject, prompts, options.quality, **filters)
    found = best_first(found_by_sam(masks, (mask.quality for mask in masks), prompts), options.min_score or 0)
    models = {"sam": sam_label(scene.runtime, options.quality), **scene.models}
    image = image_info(photo.id, photo.size_wh)
    return await reply(image, found, models, options.mask_format, max(options.min_area, 1), options.max_masks)
