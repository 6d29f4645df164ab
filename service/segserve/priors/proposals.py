"""Object proposals from whichever OWIS network the repository has: our head, or a Mask R-CNN."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from segserve.images import fit, in_square
from segserve.masks.crops import MaskCrop
from segserve.priors.base import Scene
from segserve.priors.owis import DenseBoxes, mask_in_box
from segserve.timing import stage

ANY_WEIGHT = 0.3  # of that branch's scores beside KNOWN's
MAX_BOX_IOU = 0.6
MASK_BIAS = 0.8  # on the logits; the head's masks fall a little short of their objects
MIN_SCORE = 0.03  # in the ANY branch
COUNT = 100
PASTE_SIDE = 256


@dataclass(frozen=True)
class Proposals:
    """Boxes as fractions of the photo, best first.

    Attributes:
        dense: all that the network saw, which can also vouch for boxes from elsewhere.
        mask: the n-th proposal's mask and how sure it is. Only there if masks were asked for.
    """

    boxes_xyxy: np.ndarray
    scores: np.ndarray
    dense: DenseBoxes
    mask: Callable[[int], tuple[MaskCrop, float]]

    def only(self, numbers: np.ndarray) -> "Proposals":
        return Proposals(self.boxes_xyxy[numbers], self.scores[numbers], self.dense, lambda n: self.mask(numbers[n]))


async def propose(
    scene: Scene,
    count: int = COUNT,
    with_masks: bool = False,
    any_weight: float = ANY_WEIGHT,
    max_box_iou: float = MAX_BOX_IOU,
) -> Proposals:
    if scene.model("owis").family == "mask_rcnn":
        return await _from_mask_rcnn(scene, count)
    outputs = await scene.infer("owis", "logits", "distances", *(["coefficients", "prototypes"] * with_masks))
    dense, weights = DenseBoxes.from_outputs(*outputs[:2]), (1.0, any_weight)
    with stage("boxes"):
        branches, places = dense.select(weights, max_box_iou, MIN_SCORE * any_weight, count).T
    boxes = dense.boxes_xyxy[branches, places]

    def mask(n: int) -> tuple[MaskCrop, float]:
        mix, prototypes = outputs[2][branches[n], places[n]], outputs[3]
        return mask_in_box(lambda rows, columns: prototypes[rows, columns] @ mix + MASK_BIAS, boxes[n], len(prototypes))

    return Proposals(boxes, dense.scores[branches, places] * np.take(weights, branches), dense, mask)


async def _from_mask_rcnn(scene: Scene, count: int) -> Proposals:
    side = scene.model("owis").image_wh[0]
    filled_wh = fit(scene.photo.size_wh, side)
    with stage("owis"):
        image = await asyncio.to_thread(in_square, scene.photo.pixels, filled_wh, side)
        outputs = await scene.runtime.infer("owis", image, ["boxes", "scores", "masks"])
    boxes, scores = (outputs["boxes"] * side / (filled_wh * 2)).clip(0, 1), outputs["scores"]
    kept = np.flatnonzero((scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1))[:count]

    def mask(n: int) -> tuple[MaskCrop, float]:
        chances, box = outputs["masks"][kept[n]].clip(1e-4, 1 - 1e-4), boxes[kept[n]]

        def logits(rows: slice, columns: slice) -> np.ndarray:
            centres = np.mgrid[rows, columns][::-1].transpose(1, 2, 0) + 0.5
            places = (centres / PASTE_SIDE - box[:2]) / (box[2:] - box[:2]) * len(chances) - 0.5
            values = np.log(chances / (1 - chances))
            return cv2.remap(values, places.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

        return mask_in_box(logits, box, PASTE_SIDE)

    return Proposals(boxes[kept], scores[kept], DenseBoxes(np.stack([scores] * 2), np.stack([boxes] * 2)), mask)
