"""The final score of a mask."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from segserve.errors import ModelError
from segserve.masks.boxes import box_area, box_iou, box_overlap
from segserve.priors.owis import ANY, KNOWN
from segserve.priors.proposals import ANY_WEIGHT, Proposals
from segserve.runtime.protocol import SamMask

WHOLE_SHARE = 0.05  # of the photo; smaller masks are less and less often whole objects
HEAT_POWER = 0.5
FEATURES = (
    "bias",
    "from_point",
    "proposal",
    "known",
    "any",
    "agreement",
    "confidence",
    "stability",
    "size",
    "inside",
    "border",
)
GOOD_MASK = {"from_point": 0, "agreement": 0.85, "confidence": 0.9, "stability": 0.95, "inside": 0}


def describe_masks(
    proposals: Proposals, from_boxes: Sequence[SamMask], from_points: Sequence[SamMask], is_long_shot: np.ndarray
) -> np.ndarray:
    """(N, len(FEATURES)), for the masks from boxes and then those from points. Long shots affect no other row."""
    masks = [*from_boxes, *from_points]
    if not masks:
        return np.zeros((0, len(FEATURES)))
    boxes = np.array([mask.crop.relative_box_xyxy() for mask in masks])
    asked, padding = [mask.prompt for mask in from_boxes], (0, len(from_points))
    known, areas = proposals.dense.support(KNOWN, boxes), np.array([mask.crop.share for mask in masks])
    return _table(
        from_point=np.arange(len(masks)) >= len(from_boxes),
        proposal=np.pad(_log(proposals.scores[asked]), padding),
        known=_log(known),
        any=_log(proposals.dense.support(ANY, boxes)),
        agreement=np.pad(box_iou(proposals.boxes_xyxy[asked], boxes[: len(asked)]), padding),
        confidence=[mask.confidence for mask in masks],
        stability=[mask.stability for mask in masks],
        size=np.log(areas),
        inside=_inside(boxes, areas, known * ~is_long_shot),
        border=_borders(boxes),
    )


def describe_boxes(proposals: Proposals) -> np.ndarray:
    """The features that each proposal would have if SAM gave it a good mask."""
    boxes = proposals.boxes_xyxy
    return _table(
        proposal=_log(proposals.scores),
        known=_log(proposals.dense.support(KNOWN, boxes)),
        any=_log(np.minimum(proposals.scores / ANY_WEIGHT, 1)),
        size=np.log(box_area(boxes) + 1e-6),
        border=_borders(boxes),
        **GOOD_MASK,
    )


def _table(**columns: ArrayLike) -> np.ndarray:
    columns["bias"] = 1.0
    return np.column_stack(np.broadcast_arrays(*(columns[name] for name in FEATURES)))


def auto_scores(features: np.ndarray, ranker: Path) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(features @ _weights(ranker) / 2)


def point_scores(masks: Sequence[SamMask], heat: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """For masks from a prior's points: SAM's quality, how whole the mask looks, and the prior's heat inside it."""
    if not masks:
        return np.zeros(0)
    boxes, shares = np.array([m.crop.relative_box_xyxy() for m in masks]), np.array([m.crop.share for m in masks])
    first = masks[0].crop
    cells = cv2.resize(heat, (round(first.extent_wh[0]) or 1, round(first.extent_wh[1]) or 1))
    cells = np.pad(cells, (0, 2), mode="edge")
    warmth = np.array([cells[m.crop.slices][m.crop.logits >= 0].mean() for m in masks])
    weight = ((warmth + 0.01) / (warmth.max() + 0.01)) ** HEAT_POWER
    return np.array([mask.quality for mask in masks]) * wholeness(boxes, shares, size_wh) * weight


def wholeness(boxes_xyxy: np.ndarray, shares: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """From 0 to 1. SAM is as sure of a speck, a stripe, the sky or a part of something as of a whole object."""
    width, height = ((boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) * size_wh).T
    size = np.minimum(shares / WHOLE_SHARE, 1) ** 0.3
    shape = np.minimum(2 * np.minimum(width / height, height / width), 1) ** 0.4
    alone = size * shape * 0.5 ** _borders(boxes_xyxy)
    return alone * (1 - 0.5 * _inside(boxes_xyxy, shares, alone))


def _inside(boxes_xyxy: np.ndarray, shares: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """For each mask, the strength of the strongest larger mask whose box holds it."""
    insides = []
    for rows in (slice(start, start + 256) for start in range(0, len(shares), 256)):
        held = box_overlap(boxes_xyxy[rows, None], boxes_xyxy) / box_area(boxes_xyxy[rows, None])
        insides.append((np.square(np.square(held)) * (shares > 1.2 * shares[rows, None]) * strengths).max(1))
    return np.concatenate(insides)


def _borders(boxes_xyxy: np.ndarray) -> np.ndarray:
    """How many of the photo's edges each box touches."""
    return (boxes_xyxy[:, :2] < 0.01).sum(1) + (boxes_xyxy[:, 2:] > 0.99).sum(1)


@cache
def _weights(path: Path) -> np.ndarray:
    try:
        weights = json.loads(path.read_bytes())["weights"]
        return np.array([weights[name] for name in FEATURES], float)
    except (ValueError, KeyError, TypeError):
        raise ModelError("SEGSERVE_RANKER is not a file from `segserve train ranker`") from None


def _log(scores: np.ndarray) -> np.ndarray:
    return np.log(scores + 0.005)
