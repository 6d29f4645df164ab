"""The losses of a dense detector with prototype masks: score, box and mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segserve.priors.owis import anchor_points
from segserve_training.dense.assignment import assign, candidates, inside, overlap
from segserve_training.dense.objects import BOX_SIDE, MASK_SIDE, Objects, joined

MASKS_PER_PHOTO = 48
MASK_POINTS = 128


@dataclass(frozen=True)
class Targets:
    """The objects of a batch of pictures, and (N,) the picture that each is in."""

    objects: Objects[Tensor]
    owners: Tensor

    @classmethod
    def of(cls, groups: Sequence[Objects[np.ndarray]]) -> "Targets":
        owners = np.repeat(np.arange(len(groups)), [len(group.weights) for group in groups])
        return cls(joined(groups).map(torch.from_numpy), torch.from_numpy(owners))

    def to(self, device: torch.device) -> "Targets":
        return Targets(self.objects.map(lambda values: values.to(device)), self.owners.to(device))


@dataclass(frozen=True)
class Predictions:
    """At L places on levels of these sides: (B, L) logits, (B, L, 4) distances, (B, L, K) and (B, S, S, K) masks."""

    sides: tuple[int, ...]
    logits: Tensor
    distances: Tensor
    coefficients: Tensor
    prototypes: Tensor


@dataclass(frozen=True)
class Matches:
    """(M,) each: the object that a place of a picture learns, and the score that it learns."""

    which: Tensor
    photo: Tensor
    place: Tensor
    quality: Tensor


def dense_losses(
    predicted: Predictions, targets: Targets, wanted: Tensor, background: Tensor
) -> tuple[dict[str, Tensor], Matches]:
    """`wanted` (N,) picks the objects to learn. `background`, (B, 1) or (B, L), weighs the places that match none."""
    objects, owners, logits = targets.objects, targets.owners, predicted.logits
    anchors, outwards = _anchors(predicted.sides, logits.device)
    boxes = anchors.repeat(1, 2) + predicted.distances * outwards
    with torch.no_grad():
        places, allowed = candidates(objects, anchors, predicted.sides)
        overlaps = overlap(boxes[owners[:, None], places], objects.boxes_xyxy[:, None])[0]
        scores, allowed = logits[owners[:, None], places].sigmoid(), allowed & (wanted & (objects.weights > 0))[:, None]
        which, place, quality = assign(overlaps, scores, allowed, places, owners, len(anchors))
        photo, quality = owners[which], quality * objects.weights[which]
        truth = torch.zeros_like(logits).index_put((photo, place), quality)
        (crowds,) = torch.nonzero(objects.weights == 0, as_tuple=True)
        in_crowds = inside(anchors, objects.boxes_xyxy[crowds, None]).to(logits)
        ignored = torch.zeros_like(logits).index_add(0, owners[crowds], in_crowds) > 0
        counted = torch.where(truth > 0, 1.0, background * ~ignored)
    scale = 1 / quality.sum().clamp(min=1)
    losses = {
        "score": F.binary_cross_entropy_with_logits(logits, truth, counted, reduction="sum") * scale,
        "box": 4 * ((1 - overlap(boxes[photo, place], objects.boxes_xyxy[which])[1]) * quality).sum() * scale,
        "mask": logits.new_zeros(()),
    }
    masked = objects.masks.flatten(1).amax(1)[which] > 0
    if count := min(int(masked.sum()), MASKS_PER_PHOTO * len(logits)):
        some = torch.multinomial((quality + 1e-6) * masked, count)
        mixes = predicted.coefficients[photo[some], place[some]]
        losses["mask"] = 3 * _mask_loss(predicted.prototypes, mixes, photo[some], objects, which[some])
    return losses, Matches(which, photo, place, quality)


@cache
def _anchors(sides: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(anchor_points(sides), device=device), torch.tensor([-1, -1, 1, 1], device=device)


def _mask_loss(prototypes: Tensor, mixes: Tensor, photos: Tensor, objects: Objects[Tensor], which: Tensor) -> Tensor:
    """Cross-entropy and Dice at the prototype cells under random points of each box."""

    def with_margin(boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
        starts, ends = boxes_xyxy[which, None].chunk(2, -1)
        return (starts + ends) / 2, (ends - starts) * MASK_SIDE / BOX_SIDE

    side, (centres, spans) = prototypes.shape[1], with_margin(objects.boxes_xyxy)
    points = centres + (torch.rand(len(which), MASK_POINTS, 2, device=spans.device) - 0.5) * spans
    cells = (points * side).long().clamp(0, side - 1)
    centres, spans = with_margin(objects.frames_xyxy)
    within = ((cells + 0.5) / side - centres) / spans * 2
    truth = F.grid_sample(objects.masks[which, None] / 255, within[:, None], align_corners=False)[:, 0, 0]
    rows = (photos[:, None] * side + cells[..., 1]) * side + cells[..., 0]
    picked = prototypes.flatten(0, 2).index_select(0, rows.flatten()).unflatten(0, rows.shape)
    logits = (picked.float() * mixes.float()[:, None]).sum(2)
    guess = logits.sigmoid()
    dice = 1 - (2 * (guess * truth).sum(1) + 1) / (guess.sum(1) + truth.sum(1) + 1)
    return F.binary_cross_entropy_with_logits(logits, truth) + dice.mean()
