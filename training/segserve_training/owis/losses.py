"""Which of the head's places learn which object (task-aligned assignment, as in TOOD), and the three losses."""

from collections.abc import Sequence
from dataclasses import fields

import torch
from torch import Tensor
from torch.nn import functional as F

from segserve.priors.owis import ANY, KNOWN, LEVEL_SIDES, anchor_points
from segserve_training.owis.examples import BOX_SIDE, MASK_SIDE, Example, Objects

NEIGHBOURS = 4  # an object's candidates are the 4 x 4 places nearest its centroid, on each level that suits it
LEVEL_SIZES = ((0, 0.16), (0.07, 0.5), (0.22, 2))  # the longer side of a box, as a fraction of the photo
POSITIVES = 7
MASKS_PER_PHOTO = 48
MASK_POINTS = 128
PSEUDO_SHARE = 0.7  # how much the ANY branch counts beside KNOWN


def owis_losses(outputs: Sequence[Tensor], examples: Sequence[Example], teaches: Tensor) -> dict[str, Tensor]:
    """`teaches` is (B, 2, 2) bool: whether each photo trains each branch, and whether its pseudo annotations do."""
    logits, distances, coefficients, prototypes = outputs
    device = logits.device
    anchors = torch.from_numpy(anchor_points()).to(device)
    boxes = anchors.repeat(1, 2) + distances * torch.tensor([-1, -1, 1, 1], device=device)
    objects = Objects(*(torch.cat([getattr(e.objects, f.name) for e in examples]).to(device) for f in fields(Objects)))
    owners = torch.cat([torch.full((len(e.objects.weights),), n) for n, e in enumerate(examples)]).to(device)
    places, allowed = candidates(objects, anchors)
    masked = objects.masks.flatten(1).amax(1) > 0
    outside_crowds = torch.stack([~_inside(anchors, e.crowds_xyxy.to(device)[:, None]).any(0) for e in examples])

    total = {name: logits.new_zeros(()) for name in ("score", "box", "mask")}
    for branch, share in ((KNOWN, 1), (ANY, PSEUDO_SHARE)):
        active, with_pseudo = teaches[:, branch].to(device).T
        wanted = active[owners] & (with_pseudo[owners] | ~objects.pseudo)
        with torch.no_grad():
            overlaps = overlap(boxes[owners[:, None], branch, places], objects.boxes_xyxy[:, None])[0]
            scores = logits[owners[:, None], branch, places].sigmoid()
            which, place, quality = assign(overlaps, scores, allowed & wanted[:, None], places, owners, len(anchors))
        photo, quality = owners[which], quality * objects.weights[which]
        targets = torch.zeros_like(logits[:, branch]).index_put((photo, place), quality)
        counted = active[:, None] & (outside_crowds | (targets > 0))
        scale = share / quality.sum().clamp(min=1)
        total["score"] += (
            F.binary_cross_entropy_with_logits(logits[:, branch], targets, counted, reduction="sum") * scale
        )
        box_errors = 1 - overlap(boxes[photo, branch, place], objects.boxes_xyxy[which])[1]
        total["box"] += 4 * (box_errors * quality).sum() * scale
        if count := min(int(masked[which].sum()), MASKS_PER_PHOTO * len(examples)):
            some = torch.multinomial((quality + 1e-6) * masked[which], count)
            mixes = coefficients[photo[some], branch, place[some]]
            total["mask"] += 3 * share * _mask_loss(prototypes, mixes, photo[some], objects, which[some])
    return total


def candidates(objects: Objects, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """(N, C) places near each object, and whether each may learn it."""
    steps = torch.arange(NEIGHBOURS, device=anchors.device)
    sizes = (objects.boxes_xyxy[:, 2:] - objects.boxes_xyxy[:, :2]).amax(1, keepdim=True)
    places, suits, first = [], [], 0
    for side, (least, most) in zip(LEVEL_SIDES, LEVEL_SIZES, strict=True):
        corner = (objects.centres_xy * side - NEIGHBOURS / 2).round().long().clamp(0, side - NEIGHBOURS)
        places.append(
            (first + (corner[:, 1, None, None] + steps[:, None]) * side + corner[:, 0, None, None] + steps).flatten(1)
        )
        suits.append(((sizes >= least) & (sizes <= most)).expand_as(places[-1]))
        first += side * side
    near = torch.cat(places, 1)
    allowed = torch.cat(suits, 1) & _inside(anchors[near], objects.boxes_xyxy[:, None])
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


def _inside(points_xy: Tensor, boxes_xyxy: Tensor) -> Tensor:
    return ((points_xy > boxes_xyxy[..., :2]) & (points_xy < boxes_xyxy[..., 2:])).all(-1)


def _mask_loss(prototypes: Tensor, mixes: Tensor, photos: Tensor, objects: Objects, which: Tensor) -> Tensor:
    """Cross-entropy and Dice at the prototype cells under random points of each box."""
    side = prototypes.shape[1]
    boxes = objects.boxes_xyxy[which, None]
    centres, spans = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]) * MASK_SIDE / BOX_SIDE
    points = centres + (torch.rand(len(which), MASK_POINTS, 2, device=boxes.device) - 0.5) * spans
    cells = (points * side).long().clamp(0, side - 1)
    within = ((cells + 0.5) / side - centres) / spans * 2
    truth = F.grid_sample(objects.masks[which, None] / 255, within[:, None], align_corners=False)[:, 0, 0]
    rows = (photos[:, None] * side + cells[..., 1]) * side + cells[..., 0]
    picked = prototypes.flatten(0, 2).index_select(0, rows.flatten()).unflatten(0, rows.shape)
    logits = (picked.float() * mixes.float()[:, None]).sum(2)
    guess = logits.sigmoid()
    dice = 1 - (2 * (guess * truth).sum(1) + 1) / (guess.sum(1) + truth.sum(1) + 1)
    return F.binary_cross_entropy_with_logits(logits, truth) + dice.mean()
