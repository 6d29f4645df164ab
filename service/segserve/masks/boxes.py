"""Box overlaps."""

import numpy as np


def box_iou(a_xyxy: np.ndarray, b_xyxy: np.ndarray) -> np.ndarray:
    """The IoU of (..., 4) boxes, broadcast against each other."""
    shared = box_overlap(a_xyxy, b_xyxy)
    return shared / np.maximum(box_area(a_xyxy) + box_area(b_xyxy) - shared, 1e-12)


def box_overlap(a_xyxy: np.ndarray, b_xyxy: np.ndarray) -> np.ndarray:
    """The area of the intersection."""
    width = np.minimum(a_xyxy[..., 2], b_xyxy[..., 2]) - np.maximum(a_xyxy[..., 0], b_xyxy[..., 0])
    height = np.minimum(a_xyxy[..., 3], b_xyxy[..., 3]) - np.maximum(a_xyxy[..., 1], b_xyxy[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def box_area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])
