"""Asks SAM about one photo, in the photo's own pixels."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segserve.errors import BadInput, ImageNotCached
from segserve.options import Prompt
from segserve.runtime.manifest import SAM_GRAPHS, Quality
from segserve.runtime.protocol import Runtime, SamMask, SamRequest
from segserve.runtime.sam_inputs import SamFrame
from segserve.timing import stage


@dataclass(frozen=True)
class Subject:
    """The image to prompt. `pixels` is None when the caller sent only its id; `owner` keeps callers' caches apart."""

    id: str
    size_wh: tuple[int, int]
    pixels: np.ndarray | None
    owner: str


def sam_label(runtime: Runtime, quality: Quality) -> str:
    return runtime.models[SAM_GRAPHS[quality][0]].label


async def ask_sam(
    runtime: Runtime, subject: Subject, prompts: Sequence[Prompt], quality: Quality, **filters: Any
) -> list[SamMask]:
    """`filters` are `SamRequest`'s. The image is resized and sent only if its embedding is not cached."""
    if not prompts:
        return []
    encoder = runtime.models.get(SAM_GRAPHS[quality][0])
    if encoder is None:
        raise BadInput(f"this model repository has no SAM for `{quality}`", "quality")
    frame = SamFrame(encoder.family, encoder.image_wh[0], subject.size_wh)
    tokens = [frame.prompt_tokens(p.points or [], p.labels or [1] * len(p.points or []), p.box) for p in prompts]
    request = SamRequest(f"{subject.owner}/{subject.id}", quality, tokens, frame.extent_wh, **filters)
    with stage("sam"):
        try:
            return await runtime.sam(request)
        except ImageNotCached:
            if subject.pixels is None:
                raise
        return await runtime.sam(replace(request, image=await asyncio.to_thread(frame.image, subject.pixels)))


def point_prompts(points_xy: np.ndarray, size_wh: tuple[int, int]) -> list[Prompt]:
    """One prompt for each of (N, 2) points given as fractions of the photo."""
    return [Prompt(points=[point], labels=[1]) for point in to_pixels(points_xy, size_wh)]


def to_pixels(points_xy: np.ndarray, size_wh: tuple[int, int]) -> list[tuple[float, float]]:
    """Fractions of the photo -> coordinates with pixel centres at integers."""
    return [(x, y) for x, y in np.clip(points_xy * size_wh - 0.5, 0, np.subtract(size_wh, 1)).round(2).tolist()]
