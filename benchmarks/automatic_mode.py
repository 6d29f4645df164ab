"""SAM's automatic mode, tuned in its favour: one loose run of the 32 x 32 grid, then its thresholds are searched."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from segserve_training.coco import Annotation

LOOSE = {"prior": "grid", "samples": 1024, "min_confidence": 0.4, "nms_iou": 0.9, "max_masks": 4096, "min_score": 0}
CHOICES: dict[str, list[Any]] = {
    "nms": [("mask", 0.3), ("mask", 0.5), ("mask", 0.7), ("mask", 0.9), ("box", 0.7)],
    "stability_power": [0, 1, 2],
    "min_stability": [0, 0.8, 0.9, 0.95],
    "min_confidence": [0.4, 0.7, 0.88],
    "min_area": [0, 100, 400],
}


@dataclass(frozen=True)
class Thresholds:
    """Masks are ranked by confidence times stability to a power."""

    nms: tuple[str, float] = ("mask", 0.7)
    stability_power: int = 1
    min_stability: float = 0
    min_confidence: float = 0.4
    min_area: int = 0


class AutomaticMode:
    def __init__(self, masks_by_image: dict[int, list[dict[str, Any]]]) -> None:
        self._masks = {image_id: masks for image_id, masks in masks_by_image.items() if masks}
        self._overlaps = {
            (image_id, kind): coco_mask.iou(shapes := [m[key] for m in masks], shapes, [0] * len(masks))
            for image_id, masks in self._masks.items()
            for kind, key in (("mask", "segmentation"), ("box", "bbox"))
        }

    def detections(self, limits: Thresholds) -> list[Annotation]:
        found = []
        for image_id, masks in self._masks.items():
            confidence, stability, area = np.array([(m["confidence"], m["stability"], m["area"]) for m in masks]).T
            scores = confidence * stability**limits.stability_power
            alive = (
                (confidence >= limits.min_confidence) & (stability >= limits.min_stability) & (area >= limits.min_area)
            )
            kept: list[int] = []
            for n in np.argsort(-scores).tolist():
                if alive[n] and len(kept) < 100:
                    kept.append(n)
                    alive &= self._overlaps[image_id, limits.nms[0]][n] <= limits.nms[1]
            found += [Annotation(**masks[n] | {"image_id": image_id, "score": scores[n]}) for n in kept]
        return found

    def tune(self, figure: Callable[[list[Annotation]], float]) -> Thresholds:
        """One pass of coordinate ascent."""
        best, figure_of = Thresholds(), cache(lambda limits: figure(self.detections(limits)))
        for name, values in CHOICES.items():
            best = max((replace(best, **{name: value}) for value in values), key=figure_of)
        return best
