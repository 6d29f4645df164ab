"""What box shapes and handle positions tell about parts whose labels leave out the class or the hinge."""

import numpy as np

from segserve.masks.boxes import box_area, box_overlap
from segserve.parts.layout import cut_by_photo, handle_offset

TALL, SQUARE, WIDE = 0.6, 0.85, 1.8  # width over height
CENTRED, ASIDE = 0.12, 0.22  # a handle's distance from the middle, as a share of the part's width


def holders(inner_xyxy: np.ndarray, outer_xyxy: np.ndarray) -> np.ndarray:
    """(N,) the outer box that holds the most of each inner box, and of equals the smallest; -1 if none holds half."""
    if not len(outer_xyxy):
        return np.full(len(inner_xyxy), -1)
    shares = box_overlap(inner_xyxy[:, None], outer_xyxy) / box_area(inner_xyxy)[:, None]
    return np.where(shares.max(1) > 0.5, (shares - 0.01 * box_area(outer_xyxy)).argmax(1), -1)


def guess_part(
    box_xyxy: np.ndarray, handles_xyxy: np.ndarray, photo_aspect: float, is_storage: bool
) -> tuple[str | None, str | None]:
    """The class and the hinge side, each None where the evidence is weak. Boxes are fractions of the photo."""
    size = box_xyxy[2:] - box_xyxy[:2]
    aspect = size[0] / size[1] * photo_aspect
    cut_x, cut_y = cut_by_photo(box_xyxy)
    offset = handle_offset(box_xyxy, handles_xyxy)
    if offset is not None and abs(offset) > ASIDE and aspect < WIDE:
        return "door", "left" if offset > 0 else "right"
    if is_storage:
        if offset is not None and abs(offset) < CENTRED:
            return ("drawer" if aspect > (WIDE if cut_y else SQUARE) else None), None
        if aspect > WIDE and not cut_y:
            return "drawer", None
    return ("door" if aspect < TALL and not (cut_x and is_storage) else None), None
