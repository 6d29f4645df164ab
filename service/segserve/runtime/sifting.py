"""The host's side of a decoder's `sifter`, the graph that filters and suppresses masks on a GPU."""

from collections.abc import Mapping

import numpy as np

from segserve.runtime.choice import Wish
from segserve.runtime.manifest import ModelInfo

SIFTER = "sifter"
DECODED = ["logits", "confidence", "unsure"]
SIFTED = ["kept", "kept_logits", "all_confidence", "all_unsure"]
# A call sees only its own masks. Had it suppressed any less alike, the answer would depend on which prompts shared it.
SAME_MASK_IOU = 0.9


def feeding_sifter(decoder: ModelInfo) -> ModelInfo:
    """The decoder with its outputs left on the device."""
    return decoder.model_copy(update={"resident": [*decoder.resident, *DECODED]})


def sieve(wish: Wish, prompts: int) -> np.ndarray:
    """The sifter's settings, for a call in which padding follows this many prompts."""
    suppresses = wish.nms_iou is not None and wish.min_confidence is not None
    max_iou = max(wish.nms_iou or 0, SAME_MASK_IOU) if suppresses else 1
    return np.array([prompts, wish.masks_per_prompt, wish.max_unsure, wish.min_confidence or 0, max_iou], np.float32)


def as_decoded(sifted: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The decoder's outputs, with each dropped mask empty."""
    kept, masks, confidence, unsure = (sifted[name] for name in SIFTED)
    logits = np.zeros((*confidence.shape, *masks.shape[1:]), np.uint8)
    logits[kept // 4, kept % 4] = masks
    return dict(zip(DECODED, (logits, confidence, unsure), strict=True))
