"""Non-maximum suppression on mask overlap."""

from collections.abc import Sequence

import numpy as np

from segserve.masks.boxes import box_overlap
from segserve.masks.crops import MaskCrop


def suppress(masks: Sequence[MaskCrop], scores: Sequence[float], max_iou: float) -> list[int]:
    """Indices of the masks that no better kept mask overlaps by more than `max_iou`, best first."""
    windows = np.array([mask.window_xyxy for mask in masks]).reshape(-1, 4)
    areas = np.array([mask.cells for mask in masks])
    waiting = np.argsort(np.negative(scores), kind="stable")
    kept = []
    while waiting.size:
        best, waiting = int(waiting[0]), waiting[1:]
        kept.append(best)
        # IoU > t needs an intersection over t / (1 + t) of the summed areas; boxes and areas rule out most pairs.
        needed = (areas[waiting] + areas[best]) * (max_iou / (1 + max_iou))
        possible = np.minimum(box_overlap(windows[waiting], windows[best]), np.minimum(areas[waiting], areas[best]))
        duplicates = [
            place
            for place in np.flatnonzero(possible > needed)
            if masks[best].shared_cells(masks[waiting[place]]) > needed[place]
        ]
        waiting = np.delete(waiting, duplicates)
    return kept
