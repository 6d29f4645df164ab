"""`segserve train ranker`: a logistic model of how well each of `prior=auto`'s masks matches a labelled object."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from scipy.optimize import minimize
from scipy.special import expit

from segserve import Segmenter
from segserve.batch import track
from segserve.errors import BadInput
from segserve.files import write_json
from segserve.masks.rle import to_runs
from segserve.options import SegmentOptions
from segserve.pipelines.auto import Candidates, find_candidates
from segserve.pipelines.ranking import FEATURES
from segserve.pipelines.sam import Subject
from segserve.priors.base import Scene
from segserve_training.coco import Dataset, Image, check_size

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RIDGE = 0.05


def fit_ranker(segmenter: Segmenter, datasets: Sequence[Dataset], out: Path) -> None:
    features, targets = [], []
    for dataset in datasets:
        annotations = dataset.by_image()
        for image in track(dataset.coco.images, "Segmenting"):
            truths = [rle for a in annotations[image.id] if not a.pseudo and not a.iscrowd and (rle := a.rle(image))]
            if truths:
                candidates = candidates_of(segmenter, dataset.path(image), image)
                features.append(candidates.describe())
                targets.append(
                    credit([to_runs(item.crop, image.size_wh).to_coco() for item in candidates.found], truths)
                )
    if not sum(map(np.count_nonzero, targets)):
        raise BadInput("no mask matches a known annotation, so there is nothing to fit")
    weights = fit_logistic(np.concatenate(features), np.concatenate(targets))
    write_json(out, {"photos": len(features), "weights": dict(zip(FEATURES, weights.round(4).tolist(), strict=True))})


def candidates_of(segmenter: Segmenter, path: Path, image: Image) -> Candidates:
    service = segmenter.service
    photo = segmenter.wait(service.open(path))
    check_size(image, photo.size_wh)
    subject, options = Subject.of(photo), SegmentOptions(min_score=0)
    return segmenter.wait(
        service.backend.run(
            photo.id, lambda runtime: find_candidates(Scene(photo, runtime, service.settings), subject, options)
        )
    )


def credit(found: list[Any], truths: list[Any]) -> np.ndarray:
    """The share of COCO's ten IoU thresholds at which each mask matches an object.

    A mask gets none if an earlier one matches the same object and is too unlike it for either to be suppressed.
    """
    overlaps = _ious(found, truths)
    credits, objects = (overlaps.max(1, keepdims=True) >= THRESHOLDS).mean(1), overlaps.argmax(1)
    distinct = _ious(found, found) <= SegmentOptions().nms_iou
    return credits * ~np.tril((objects[:, None] == objects) & (credits > 0) & distinct, -1).any(1)


def _ious(rows: list[Any], columns: list[Any]) -> np.ndarray:
    """Of every pair of RLE masks; a matrix also when a list is empty."""
    return np.reshape(coco_mask.iou(rows, columns, [0] * len(columns)), (len(rows), len(columns)))


def fit_logistic(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = np.sum(np.logaddexp(0, logits) - targets * logits) + RIDGE * weights @ weights / 2
        return value, features.T @ (expit(logits) - targets) + RIDGE * weights

    return minimize(loss, np.zeros(features.shape[1]), jac=True).x
