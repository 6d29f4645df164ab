"""A low-resolution mask as something to sample: how far inside it a place is, and where its outline runs."""

from dataclasses import dataclass
from functools import cached_property

import contourpy
import cv2
import numpy as np

from segserve.masks.crops import MaskCrop, expand

OUTLINE_POINTS = 160


@dataclass(frozen=True)
class Shape:
    """Places are fractions of the photo, and distances are cells of the mask's grid."""

    mask: MaskCrop

    @property
    def cell_wh(self) -> np.ndarray:
        return 1 / np.array(self.mask.extent_wh)

    @cached_property
    def box_xyxy(self) -> np.ndarray:
        return self.mask.relative_box_xyxy()

    @cached_property
    def _insets(self) -> np.ndarray:
        inside = np.zeros(np.add(self.mask.logits.shape, 2), np.uint8)
        inside[1:-1, 1:-1] = self.mask.logits >= 0
        return cv2.distanceTransform(inside, cv2.DIST_C, 3)

    @cached_property
    def margin(self) -> int:
        """The outermost cells that may belong to something else. A thin shape has none to spare."""
        return int(self._insets.max() > 2)

    def inset(self, places: np.ndarray) -> np.ndarray:
        """(N,) 0 outside, 1 in the outermost cells, 2 in the next, and so on."""
        cells = (places * self.mask.extent_wh - self.mask.origin_xy + 1).astype(int)
        rows, columns = self._insets.shape
        return self._insets[cells[:, 1].clip(0, rows - 1), cells[:, 0].clip(0, columns - 1)]

    def surely_holds(self, places: np.ndarray) -> np.ndarray:
        return self.inset(places) > self.margin

    def outline(self) -> np.ndarray:
        """(N, 2) places in order around the largest piece, and around others that are not specks."""
        logits = cv2.copyMakeBorder(expand(self.mask.logits), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
        for edge in (logits[0], logits[-1], logits[:, 0], logits[:, -1]):  # closes it at the photo's edge
            edge[:] = -np.abs(edge)
        loops: list = contourpy.contour_generator(z=logits, line_type="Separate").lines(0)  # type: ignore[assignment]
        longest = max(map(len, loops))
        points = np.vstack([loop[:-1] for loop in loops if len(loop) > longest / 4])
        return (points[:: len(points) // OUTLINE_POINTS + 1] - 0.5 + self.mask.origin_xy) * self.cell_wh
