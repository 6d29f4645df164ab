"""The losses of the parts network: a dense detector's for each kind of thing, their traits, and the surface."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from segserve.parts import dense
from segserve.parts.detections import OBJECTS
from segserve_training.dense.losses import Matches, Predictions, Targets, dense_losses
from segserve_training.parts import labels
from segserve_training.parts.batches import Batch
from segserve_training.parts.sources import HANDLE, OBJECT, PART

SHARES = {OBJECT: 0.4, HANDLE: 0.7}  # of the loss, beside 1 for the parts
# Each trait's channels, its column of labels, and its weight.
OBJECT_TRAITS = {"category": (dense.CATEGORY, labels.CATEGORY, 1.0), "face": (dense.FACE, labels.FACE, 0.2)}
PART_TRAITS = OBJECT_TRAITS | {"class": (dense.CLASS, labels.CLASS, 1.0), "hinge": (dense.HINGE, labels.HINGE, 1.5)}
APPLIANCES = [OBJECTS.index(name) for name in ("dishwasher", "oven", "microwave", "washer")]
APPLIANCE_PARDON = 0.8


def parts_losses(outputs: Sequence[Tensor], batch: Batch, coarse: bool) -> dict[str, Tensor]:
    *branches, prototypes, surface_logits = outputs
    device, cells = prototypes.device, batch.surfaces.shape[1]
    trust, surfaces = (torch.from_numpy(values).to(device) for values in (batch.trust, batch.surfaces))
    losses = {}
    if coarse:
        weights = torch.maximum(surfaces, trust[:, PART, None, None])
        losses["surface"] = 2 * F.binary_cross_entropy_with_logits(surface_logits.float(), surfaces, weights)
    for kind in (OBJECT, PART, HANDLE)[not coarse :]:
        name, output, targets = dense.KINDS[kind], branches[kind], Targets.of(batch.groups[kind]).to(device)
        sides = dense.level_sides(name, cells)
        distances = output[..., dense.SIDES].float().clamp(-8, dense.MAX_LOG_DISTANCE).exp() * _reaches(sides, device)
        predicted = Predictions(sides, output[..., dense.SCORE].float(), distances, output[..., dense.MIX], prototypes)
        background = trust[:, kind, None]
        if kind == PART:
            background = _part_background(output.detach(), background, surfaces, sides)
        terms, matches = dense_losses(predicted, targets, targets.objects.weights > 0, background)
        if kind != HANDLE:
            terms |= _trait_losses(output, targets, matches, PART_TRAITS if kind == PART else OBJECT_TRAITS)
        if kind == PART:
            losses |= terms
        else:
            losses[name] = SHARES[kind] * torch.stack(list(terms.values())).sum()
    return losses


@cache
def _reaches(sides: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(dense.reaches(sides), dtype=torch.float32, device=device)


def _part_background(output: Tensor, trust: Tensor, surfaces: Tensor, sides: Sequence[int]) -> Tensor:
    """(B, L) how much a find counts against each place that learns no part.

    On a labelled part it is a duplicate, and counts in full. Elsewhere, labels that are incomplete say little, and
    least about appliances, which they tend to leave out altogether.
    """
    on_parts = torch.cat([F.interpolate(surfaces[:, None], side).flatten(1) for side in sides], 1)
    chances = output[..., dense.CATEGORY].float().softmax(-1)
    is_appliance = sum(chances[..., category] for category in APPLIANCES)
    return torch.maximum(on_parts, trust * (1 - APPLIANCE_PARDON * is_appliance * (trust < 1)))


def _trait_losses(
    output: Tensor, targets: Targets, matches: Matches, traits: dict[str, tuple[slice, int, float]]
) -> dict[str, Tensor]:
    guesses, truth = output[matches.photo, matches.place].float(), targets.objects.labels[matches.which]
    shares, losses = matches.quality / matches.quality.sum().clamp(min=1), {}
    for name, (channels, column, weight) in traits.items():
        errors = F.cross_entropy(
            guesses[:, channels], truth[:, column].long(), ignore_index=labels.UNKNOWN, reduction="none"
        )
        losses[name] = weight * errors @ shares
    axes = truth[:, labels.AXES]
    errors = F.smooth_l1_loss(guesses[:, dense.AXES], axes, reduction="none", beta=0.1).mean(1) * axes.any(1)
    return losses | {"axes": 2 * errors @ shares}
