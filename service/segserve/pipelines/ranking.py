"""The final score of a mask."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from segserve.errors import ModelError
from segserve.masks.boxes import box_area, box_iou
from segserve.priors.owis import ANY, KNOWN
from segserve.priors.proposals import Proposals
from segserve.runtime.protocol import SamMask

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


def describe_masks(proposals: Proposals, from_boxes: Sequence[SamMask], from_points: Sequence[SamMask]) -> np.ndarray:
    """(N, len(FEATURES)), for the masks from boxes and then those from points."""
    masks = [*from_boxes, *from_points]
    if not masks:
        return np.zeros((0, len(FEATURES)))
    boxes = np.array([mask.crop.relative_box_xyxy() for mask in masks])
    asked, padding = [mask.prompt for mask in from_boxes], (0, len(from_points))
    known, areas = proposals.dense.support(KNOWN, boxes), np.array([mask.crop.share for mask in masks])
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    within = sides.clip(0).prod(2) / box_area(boxes)[:, None]
    columns = {
        "bias": np.ones(len(masks)),
        "from_point": np.arange(len(masks)) >= len(from_boxes),
        "proposal": np.pad(_log(proposals.scores[asked]), padding),
        "known": _log(known),
        "any": _log(proposals.dense.support(ANY, boxes)),
        "agreement": np.pad(box_iou(proposals.boxes_xyxy[asked], boxes[: len(asked)]), padding),
        "confidence": [mask.confidence for mask in masks],
        "stability": [mask.stability for mask in masks],
        "size": np.log(areas),
        "inside": (within**4 * (areas > 1.2 * areas[:, None]) * known).max(1),
        "border": (boxes[:, :2] < 0.01).sum(1) + (boxes[:, 2:] > 0.99).sum(1),
    }
    return np.column_stack([columns[name] for name in FEATURES])


def auto_scores(features: np.ndarray, ranker: Path) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(features @ _weights(ranker) / 2)


def point_scores(masks: Sequence[SamMask], heat: np.ndarray) -> np.ndarray:
    return np.array([mask.quality for mask in masks])


@cache
def _weights(path: Path) -> np.ndarray:
    try:
        weights = json.loads(path.read_bytes())["weights"]
        return np.array([weights[name] for name in FEATURES], float)
    except (ValueError, KeyError, TypeError):
        raise ModelError("SEGSERVE_RANKER is not a file from `segserve train ranker`") from None


def _log(scores: np.ndarray) -> np.ndarray:
    return np.log(scores + 0.005)
