"""COCO files -> training examples: each photo's cached features, and each object's target."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor

from segserve.batch import track
from segserve.errors import BadInput
from segserve.masks.rle import decode_rle
from segserve_training.coco import Annotation, Dataset, Image
from segserve_training.owis.features import FeatureCache

MASK_SIDE = 32
BOX_SIDE = 26  # of those, the rest being margin: predicted boxes are loose, so the mask must be right just outside


@dataclass(frozen=True)
class Objects:
    """N objects. Coordinates are fractions of the photo.

    Attributes:
        masks: (N, 32, 32) uint8 coverage of each box and its margin; all zero where only the box is known.
        weights: (N,) 1 for a known object, its score for a pseudo annotation.
    """

    boxes_xyxy: Tensor
    centres_xy: Tensor
    masks: Tensor
    weights: Tensor
    pseudo: Tensor

    def mirrored(self) -> "Objects":
        x0, y0, x1, y1 = self.boxes_xyxy.T
        centres = torch.stack([1 - self.centres_xy[:, 0], self.centres_xy[:, 1]], 1)
        return Objects(torch.stack([1 - x1, y0, 1 - x0, y1], 1), centres, self.masks.flip(2), self.weights, self.pseudo)


@dataclass(frozen=True)
class Example:
    """`labelled` and `searched` say whether known and pseudo annotations were looked for in this photo at all."""

    features_path: Path
    objects: Objects
    crowds_xyxy: Tensor
    labelled: bool
    searched: bool


def load_examples(datasets: Sequence[Dataset], cache: FeatureCache, mirror: bool) -> list[Example]:
    """A photo that several files list is taken from the first, so an annotated shard can precede its whole set."""
    photos: dict[Path, tuple[Path, Image, list[Annotation], bool]] = {}
    for dataset in datasets:
        annotations = dataset.by_image()
        labelled = any(not annotation.pseudo for annotation in dataset.coco.annotations)
        for image in dataset.coco.images:
            path = dataset.path(image)
            photos.setdefault(path.resolve(), (path, image, annotations[image.id], labelled))
    examples = []
    for path, image, known, labelled in track(photos.values(), "Caching features"):
        try:
            objects = _objects([annotation for annotation in known if not annotation.iscrowd], image)
            crowds = torch.tensor([a.bbox for a in known if a.iscrowd and a.bbox]).reshape(-1, 2, 2).cumsum(1)
            crowds = crowds / torch.tensor(image.size_wh)
            searched = getattr(image, "searched", False) or bool(objects.pseudo.any())
            for flip in (False, True)[: 1 + mirror]:
                if flip:
                    objects, crowds = objects.mirrored(), torch.stack([1 - crowds[..., 0].flip(1), crowds[..., 1]], 2)
                features = cache.store(path, image, flip)
                examples.append(Example(features, objects, crowds.reshape(-1, 4), labelled, searched))
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
    return examples


def _objects(annotations: list[Annotation], image: Image) -> Objects:
    boxes, centres, masks, kept = [], [], [], []
    for annotation in annotations:
        rle = annotation.rle(image)
        if rle is None:
            if annotation.bbox and min(annotation.bbox[2:]) > 0:
                corners = np.reshape(annotation.bbox, (2, 2)).cumsum(0)
                boxes.append(corners.ravel().tolist())
                centres.append(corners.mean(0))
                masks.append(np.zeros((MASK_SIDE, MASK_SIDE), np.uint8))
                kept.append(annotation)
            continue
        x, y, width, height = coco_mask.toBbox(rle).astype(int).tolist()
        if not width:
            continue
        inside = np.ascontiguousarray(decode_rle(rle)[y : y + height, x : x + width]).view(np.uint8) * 255
        small = cv2.resize(inside, (BOX_SIDE, BOX_SIDE), interpolation=cv2.INTER_AREA)
        moments = cv2.moments(small)
        centre = (
            (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5) / BOX_SIDE if moments["m00"] else 0.5
        )
        boxes.append([x, y, x + width, y + height])
        centres.append(np.add([x, y], np.multiply(centre, [width, height])))
        masks.append(np.pad(small, (MASK_SIDE - BOX_SIDE) // 2))
        kept.append(annotation)
    return Objects(
        torch.tensor(np.reshape(boxes, (-1, 4)) / (image.size_wh * 2), dtype=torch.float32),
        torch.tensor(np.reshape(centres, (-1, 2)) / image.size_wh, dtype=torch.float32),
        torch.tensor(np.reshape(masks, (-1, MASK_SIDE, MASK_SIDE)), dtype=torch.uint8),
        torch.tensor([a.score if a.pseudo and a.score is not None else 1.0 for a in kept]),
        torch.tensor([annotation.pseudo for annotation in kept], dtype=torch.bool),
    )
