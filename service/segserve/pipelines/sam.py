"""Asks SAM about one photo, in the photo's own pixels."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segserve.errors import BadInput, ImageNotCached
from segserve.images import Photo
from segserve.options import Prompt, SegmentOptions
from segserve.runtime.manifest import SAM_GRAPHS, ModelInfo, Quality
from segserve.runtime.protocol import Runtime, SamMask, SamRequest
from segserve.runtime.sam_inputs import SamFrame
from segserve.timing import note_cache, stage


@dataclass(frozen=True)
class Subject:
    """The image to prompt. `pixels` is None when the caller sent only its id; `owner` keeps callers' caches apart."""

    id: str
    size_wh: tuple[int, int]
    pixels: np.ndarray | None
    owner: str

    @classmethod
    def of(cls, photo: Photo, owner: str = "") -> "Subject":
        return cls(photo.id, photo.size_wh, photo.pixels, owner)


def sam_label(runtime: Runtime, quality: Quality) -> str:
    return _encoder(runtime, quality).label


def _encoder(runtime: Runtime, quality: Quality) -> ModelInfo:
    if SAM_GRAPHS[quality][0] not in runtime.models:
        raise BadInput(f"this service has no SAM for `{quality}`; `fast` needs a SAM 2.1 checkpoint", "quality")
    return runtime.models[SAM_GRAPHS[quality][0]]


async def ask_sam(
    runtime: Runtime, subject: Subject, prompts: Sequence[Prompt], quality: Quality, **filters: Any
) -> list[SamMask]:
    """`filters` are `SamRequest`'s. The image is resized and sent only if its embedding is not cached."""
    if not prompts:
        return []
    encoder = _encoder(runtime, quality)
    frame = SamFrame(encoder.family, encoder.image_wh[0], subject.size_wh)
    tokens = [frame.prompt_tokens(p.points or [], p.labels or [1] * len(p.points or []), p.box) for p in prompts]
    request = SamRequest(f"{subject.owner}/{subject.id}", quality, tokens, frame.extent_wh, **filters)
    with stage("sam"):
        try:
            masks = await runtime.sam(request)
        except ImageNotCached:
            if subject.pixels is None:
                raise
            note_cache(hit=False)
            return await runtime.sam(replace(request, image=await asyncio.to_thread(frame.image, subject.pixels)))
        note_cache(hit=True)
        return masks


async def ask_at_points(
    runtime: Runtime, subject: Subject, points_xy: np.ndarray, options: SegmentOptions, max_side: float = 1
) -> tuple[list[SamMask], list[Prompt]]:
    """The masks that pass the options' filters at (N, 2) fractions of the photo, and the prompts that they index."""
    prompts = point_prompts(points_xy, subject.size_wh)
    filters = options.model_dump(include={"masks_per_prompt", "min_confidence", "nms_iou"})
    return await ask_sam(runtime, subject, prompts, options.quality, max_side=max_side, **filters), prompts


def point_prompts(points_xy: np.ndarray, size_wh: tuple[int, int]) -> list[Prompt]:
    """One prompt for each of (N, 2) points given as fractions of the photo."""
    return [Prompt(points=[point], labels=[1]) for point in to_pixels(points_xy, size_wh)]


def to_pixels(points_xy: np.ndarray, size_wh: tuple[int, int]) -> list[tuple[float, float]]:
    """Fractions of the photo -> coordinates with pixel centres at integers."""
    return [(x, y) for x, y in np.clip(points_xy * size_wh - 0.5, 0, np.subtract(size_wh, 1)).round(2).tolist()]
