"""Which of a head's places learn which object: task-aligned assignment, as in TOOD."""

from collections.abc import Sequence

import torch
from torch import Tensor

from segserve_training.dense.objects import Objects

NEIGHBOURS = 4  # an object's candidates are the 4 x 4 places nearest its centroid, on each level that suits it
LEVEL_SIZES = ((0, 0.16), (0.07, 0.5), (0.22, 2))  # the longer side of a box, as a fraction of the photo
POSITIVES = 7


def candidates(objects: Objects[Tensor], anchors: Tensor, sides: Sequence[int]) -> tuple[Tensor, Tensor]:
    """(N, C) places near each object, and whether each may learn it. `sides` has the three levels, finest first."""
    steps = torch.arange(NEIGHBOURS, device=anchors.device)
    sizes = (objects.boxes_xyxy[:, 2:] - objects.boxes_xyxy[:, :2]).amax(1, keepdim=True)
    places, suits, first = [], [], 0
    for side, (least, most) in zip(sides, LEVEL_SIZES, strict=True):
        corner = (objects.centres_xy * side - NEIGHBOURS / 2).round().long().clamp(0, side - NEIGHBOURS)
        places.append(
            (first + (corner[:, 1, None, None] + steps[:, None]) * side + corner[:, 0, None, None] + steps).flatten(1)
        )
        suits.append(((sizes >= least) & (sizes <= most)).expand_as(places[-1]))
        first += side * side
    near = torch.cat(places, 1)
    allowed = torch.cat(suits, 1) & inside(anchors[near], objects.boxes_xyxy[:, None])
    nearest = (anchors[places[0]] - objects.centres_xy[:, None]).norm(dim=2).argmin(1, keepdim=True)
    return near, allowed.scatter(1, nearest, allowed.gather(1, nearest) | ~allowed.any(1, keepdim=True))


def assign(
    overlaps: Tensor, scores: Tensor, allowed: Tensor, places: Tensor, owners: Tensor, place_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each object's best candidates, as its index, the place and the score to learn there. No place serves two."""
    alignment = (scores.sqrt() * overlaps**4 + 1e-12) * allowed
    best, columns = alignment.topk(POSITIVES, 1)
    quality = best / best[:, :1].clamp(min=1e-12) * (overlaps * allowed).amax(1, keepdim=True)
    which, rank = torch.nonzero(best, as_tuple=True)
    column = columns[which, rank]
    slots, claims = owners[which] * place_count + places[which, column], overlaps[which, column]
    order = (slots.double() * 2 - claims).argsort()
    winners = order[torch.diff(slots[order], prepend=slots.new_full((1,), -1)) != 0]
    return which[winners], places[which, column][winners], quality[which, rank][winners]


def overlap(a_xyxy: Tensor, b_xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU."""
    shared = (a_xyxy[..., 2:].minimum(b_xyxy[..., 2:]) - a_xyxy[..., :2].maximum(b_xyxy[..., :2])).clamp(min=0).prod(-1)
    hull = (a_xyxy[..., 2:].maximum(b_xyxy[..., 2:]) - a_xyxy[..., :2].minimum(b_xyxy[..., :2])).prod(-1)
    union = (a_xyxy[..., 2:] - a_xyxy[..., :2]).prod(-1) + (b_xyxy[..., 2:] - b_xyxy[..., :2]).prod(-1) - shared
    return shared / union, shared / union - 1 + union / hull


def inside(points_xy: Tensor, boxes_xyxy: Tensor) -> Tensor:
    return ((points_xy > boxes_xyxy[..., :2]) & (points_xy < boxes_xyxy[..., 2:])).all(-1)
