"""The SAM composite: encode, cache, decode in chunks, drop weak masks. It runs in process and inside Triton."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, Protocol

import numpy as np
from cachetools import LRUCache

from segserve.errors import ImageNotCached
from segserve.masks.crops import MaskCrop, signed_logits, stability
from segserve.masks.nms import suppress
from segserve.runtime.choice import Wish
from segserve.runtime.manifest import SAM_GRAPHS, ModelInfo
from segserve.runtime.protocol import SamMask, SamRequest
from segserve.runtime.sparse.sampling import cells_to_read

CLICK_PROMPTS = 4  # up to this many prompts on a cached image skip the queue
PRUNE_EVERY = 3072  # masks; bounds the memory of a dense grid


class SamGraphs(Protocol):
    """Runs the encoder and decoder graphs. An embedding is whatever the engine's own tensors are."""

    prompt_batch: int  # prompts in a full decoder call
    parallel_calls: int  # decoder calls to keep in flight
    parallel_jobs: int  # images to work on at once

    async def encode(self, model: str, image: np.ndarray) -> dict[str, Any]: ...

    async def decode(self, model: str, inputs: dict[str, Any], click: bool, wish: Wish) -> dict[str, np.ndarray]:
        """Masks that are not wished for, or repeat a better one, may be empty. Padding may follow the prompts."""


class SamComposite:
    def __init__(self, models: Mapping[str, ModelInfo], graphs: SamGraphs, cache_bytes: int) -> None:
        self._models, self._graphs = models, graphs
        self._cache: LRUCache[tuple[str, str, int], tuple[dict[str, Any], int]] = LRUCache(
            cache_bytes, getsizeof=lambda entry: entry[1]
        )
        self._turn = asyncio.Semaphore(graphs.parallel_jobs)

    async def __call__(self, request: SamRequest) -> list[SamMask]:
        encoder = SAM_GRAPHS[request.quality][0]
        info = self._models[encoder]
        key = (request.key, encoder, info.version)
        cached = self._cache.get(key)
        if cached is None and request.image is None:
            raise ImageNotCached("this image is not cached (any more): send `image` again", "image_id")
        if cached is not None and len(request.prompts) <= CLICK_PROMPTS:
            return await self._decode(request, cached[0])
        async with self._turn:
            cached = cached or self._cache.get(key)
            if cached is None:
                assert request.image is not None
                embedding = await self._graphs.encode(encoder, request.image)
                cached = self._cache[key] = embedding, _bytes_of(embedding, info)
            return await self._decode(request, cached[0])

    async def _decode(self, request: SamRequest, embedding: dict[str, Any]) -> list[SamMask]:
        decoder = SAM_GRAPHS[request.quality][1]
        click = len(request.prompts) <= CLICK_PROMPTS
        size = 1 if click else self._graphs.prompt_batch
        family = self._models[decoder].family
        wish = Wish(family, request.masks_per_prompt, request.min_confidence, request.max_side, request.nms_iou)

        async def decode_chunk(indices: list[int]) -> list[SamMask]:
            tokens = np.array([request.prompts[index] for index in indices], np.float32)
            inputs = {"points": tokens[..., :2].copy(), "labels": tokens[..., 2].astype(np.int32), **embedding}
            outputs = await self._graphs.decode(decoder, inputs, click, wish)
            rows = zip(indices, outputs["logits"], outputs["confidence"], outputs["unsure"], strict=False)
            return [mask for row in rows for mask in _masks_of_prompt(request, wish, *row)]

        masks: list[SamMask] = []
        running: deque[asyncio.Task[list[SamMask]]] = deque()
        prune_at = PRUNE_EVERY
        try:
            for chunk in _chunks(request.prompts, wish, size):
                running.append(asyncio.create_task(decode_chunk(chunk)))
                if len(running) > self._graphs.parallel_calls:
                    masks += await running.popleft()
                if request.nms_iou is not None and len(masks) > prune_at:
                    masks = await asyncio.to_thread(_without_duplicates, masks, request.nms_iou)
                    prune_at = len(masks) + PRUNE_EVERY
            while running:
                masks += await running.popleft()
        finally:
            for task in running:
                task.cancel()
        if request.nms_iou is None:
            return sorted(masks, key=lambda mask: mask.prompt)
        return await asyncio.to_thread(_without_duplicates, masks, request.nms_iou)


def _chunks(prompts: list[list[list[float]]], wish: Wish, size: int) -> Iterator[list[int]]:
    """Prompt indices in chunks of one token count and one sample size, since changing either would change a mask."""
    arrays = (np.array(prompt, np.float32) for prompt in prompts)
    kinds = [(len(rows), cells_to_read(rows[:, :2], rows[:, 2], wish)) for rows in arrays]
    for _, group in groupby(sorted(range(len(kinds)), key=kinds.__getitem__), kinds.__getitem__):
        indices = list(group)
        yield from (indices[start : start + size] for start in range(0, len(indices), size))


def _masks_of_prompt(
    request: SamRequest, wish: Wish, prompt: int, logits: np.ndarray, confidence: np.ndarray, unsure: float
) -> Iterator[SamMask]:
    """Those of the decoder's four (S, S) uint8 masks that are wished for, best first."""
    side = logits.shape[1]
    extent_wh = (request.extent_wh[0] * side, request.extent_wh[1] * side)
    for choice in wish.choices(confidence, unsure):
        crop = MaskCrop.from_grid(steps := signed_logits(logits[choice]), extent_wh)
        if (crop.logits.size or wish.min_confidence is None) and max(crop.logits.shape) <= wish.max_side * side:
            score = min(max(float(confidence[choice]), 0.0), 1.0)  # SAM v1's head is unbounded
            yield SamMask(crop, prompt, score, stability(steps[: math.ceil(extent_wh[1]), : math.ceil(extent_wh[0])]))


def _without_duplicates(masks: list[SamMask], max_iou: float) -> list[SamMask]:
    return [masks[index] for index in suppress([m.crop for m in masks], [m.quality for m in masks], max_iou)]


def _bytes_of(embedding: dict[str, Any], encoder: ModelInfo) -> int:
    """Host arrays know their size; tensors on a device are float32."""
    return sum(
        getattr(tensor, "nbytes", 4 * math.prod(map(int, encoder.outputs[name].shape[1:])))
        for name, tensor in embedding.items()
    )
