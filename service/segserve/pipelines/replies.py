"""Scored low-resolution masks -> the reply, at the photo's size and in the caller's format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from segserve.errors import TooLarge
from segserve.images import png_base64
from segserve.masks.crops import MaskCrop
from segserve.masks.nms import suppress
from segserve.masks.polygons import to_polygons
from segserve.masks.rle import Runs, to_runs
from segserve.options import MaskFormat, Prompt
from segserve.results import ImageInfo, Mask, Rle, Segmentation
from segserve.runtime.protocol import SamMask
from segserve.threads import in_thread, stop_if_cancelled
from segserve.timing import stage

MAX_PNG_GIGAPIXELS = 8  # over all masks of a reply
MAX_REPLY_MB = 128
QUICK_COLUMNS = 16_000  # of pixels, over all masks
POLYGON_NUMBER_BYTES = 32  # as a float in a list, which is larger than its text


@dataclass(frozen=True)
class Found:
    """A mask with its final score and, if SAM made it, SAM's answer and the prompt."""

    crop: MaskCrop
    score: float
    sam: SamMask | None = None
    prompt: Prompt | None = None


def found_by_sam(masks: Sequence[SamMask], prompts: Sequence[Prompt]) -> list[Found]:
    """Scored by SAM's own confidence."""
    return [Found(mask.crop, mask.confidence, mask, prompts[mask.prompt]) for mask in masks]


def without_duplicates(found: Sequence[Found], max_iou: float) -> list[Found]:
    """Best first."""
    return [found[n] for n in suppress([item.crop for item in found], [item.score for item in found], max_iou)]


def best_first(found: Iterable[Found], min_score: float) -> list[Found]:
    return sorted((item for item in found if item.score >= min_score), key=lambda item: -item.score)


def image_info(image_id: str, size_wh: tuple[int, int]) -> ImageInfo:
    return ImageInfo(id=image_id, width=size_wh[0], height=size_wh[1])


def check_mask_count(count: int, size_wh: tuple[int, int], mask_format: MaskFormat) -> None:
    if mask_format == "png" and count * size_wh[0] * size_wh[1] > MAX_PNG_GIGAPIXELS * 1e9:
        advice = "use `rle`, or ask for fewer masks"
        raise TooLarge(f"{count} PNG masks of this size pass {MAX_PNG_GIGAPIXELS} gigapixels: {advice}", "mask_format")


def mask_fields(crop: MaskCrop, runs: Runs, mask_format: MaskFormat) -> dict[str, Any]:
    """A `Region`'s `segmentation`, `bbox` and `area`."""
    segmentation: Any
    if mask_format == "polygon":
        segmentation = to_polygons(crop, runs.size_wh)
    elif mask_format == "png":
        segmentation = png_base64(runs.to_array())
    else:
        segmentation = Rle(**runs.to_coco())
    return {"segmentation": segmentation, "bbox": runs.bbox_xywh, "area": runs.area}


def _bytes_of(segmentation: Rle | list[list[float]] | str) -> int:
    if isinstance(segmentation, list):
        return POLYGON_NUMBER_BYTES * sum(map(len, segmentation))
    return len(segmentation.counts if isinstance(segmentation, Rle) else segmentation)


async def reply(
    image: ImageInfo,
    found: Sequence[Found],
    models: dict[str, str],
    mask_format: MaskFormat,
    min_area: int = 0,
    max_masks: int | None = None,
) -> Segmentation:
    """Encode `found` in order, until `max_masks` of at least `min_area` pixels are done."""
    size_wh, count = (image.width, image.height), min(len(found), max_masks or len(found))
    check_mask_count(count, size_wh, mask_format)

    def encode() -> Segmentation:
        masks: list[Mask] = []
        size = 0
        for item in found:
            if len(masks) == count:
                break
            stop_if_cancelled()
            runs = to_runs(item.crop, size_wh)
            if runs.area < min_area:
                continue
            masks.append(
                Mask(
                    **mask_fields(item.crop, runs, mask_format),
                    score=item.score,
                    confidence=item.sam.confidence if item.sam else None,
                    stability=item.sam.stability if item.sam else None,
                    prompt=item.prompt,
                )
            )
            if (size := size + _bytes_of(masks[-1].segmentation)) > MAX_REPLY_MB << 20:
                raise TooLarge(f"the masks pass the limit of {MAX_REPLY_MB} MB a reply: ask for fewer")
        return Segmentation(image=image, masks=masks, models=models)

    with stage("masks"):
        return await in_thread(encode, unless=mask_format == "rle" and len(found) * image.width <= QUICK_COLUMNS)
