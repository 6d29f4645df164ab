"""Which of the decoder's four masks answer a prompt."""

import math
from dataclasses import dataclass

import numpy as np

SAM2_MARGIN = 0.05  # logits this near to zero are unsure
SAM2_MAX_UNSURE = 0.02  # beyond this, SAM 2 answers a single-mask prompt with the best of its other three


@dataclass(frozen=True)
class Wish:
    """What a caller will use of the decoder's masks. The fields are `SamRequest`'s; four masks are all of them."""

    family: str
    masks_per_prompt: int = 4
    min_confidence: float | None = None
    max_side: float = 1
    nms_iou: float | None = None

    @property
    def hinges_on_first(self) -> bool:
        """Whether the choice depends on the first mask's `unsure` share."""
        return self.masks_per_prompt == 1 and self.family != "sam1"

    @property
    def max_unsure(self) -> float:
        """The `unsure` share up to which the first mask is the answer."""
        if self.hinges_on_first:
            return SAM2_MAX_UNSURE
        return math.inf if self.masks_per_prompt == 1 else -math.inf

    def choices(self, confidence: np.ndarray, unsure: float) -> list[int]:
        """SAM's own choice, best first."""
        order = [*(1 + np.argsort(-confidence[1:], kind="stable")).tolist(), 0]
        if unsure <= self.max_unsure:
            order = [0]
        return [n for n in order[: self.masks_per_prompt] if max(confidence[n], 0) >= (self.min_confidence or 0)]
