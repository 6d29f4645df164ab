"""How a part lies in the photo, and its handles on it. Boxes are fractions of the photo."""

import numpy as np

EDGE = 0.01


def cut_by_photo(box_xyxy: np.ndarray) -> np.ndarray:
    """(2,) whether the box reaches the photo's edge along x, and along y."""
    return (box_xyxy[:2] < EDGE) | (box_xyxy[2:] > 1 - EDGE)


def handle_offset(box_xyxy: np.ndarray, handles_xyxy: np.ndarray) -> float | None:
    """How far the handles are right of the part's middle, as a share of its width; None if that cannot be seen."""
    if not len(handles_xyxy) or cut_by_photo(box_xyxy)[0]:
        return None
    return float((handles_xyxy[:, ::2].mean() - box_xyxy[::2].mean()) / (box_xyxy[2] - box_xyxy[0]))
