"""Box overlaps."""

import numpy as np


def box_iou(a_xyxy: np.ndarray, b_xyxy: np.ndarray) -> np.ndarray:
    """The IoU of (..., 4) boxes, broadcast against each other."""
    sides = np.minimum(a_xyxy[..., 2:], b_xyxy[..., 2:]) - np.maximum(a_xyxy[..., :2], b_xyxy[..., :2])
    shared = sides.clip(0).prod(-1)
    return shared / np.maximum(box_area(a_xyxy) + box_area(b_xyxy) - shared, 1e-12)


def box_area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2:] - xyxy[..., :2]).prod(-1)
