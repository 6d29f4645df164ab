"""`segserve train outliner`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segserve.errors import BadInput
from segserve_export.heads import save_head
from segserve_training.loop import DEVICE, Plan, fast_precision, train
from segserve_training.optimisers import muon_and_adam
from segserve_training.outliner.examples import MAX_PARTS, Batch, Batches
from segserve_training.outliner.network import OutlineNetwork, load_outliner
from segserve_training.parts.labels import UNKNOWN
from segserve_training.parts.training import run_identity

RATE, ADAPTING_RATE, WEIGHT_DECAY = 4e-3, 6e-4, 0.05
PICTURES_A_BATCH = 16
THINNESS = 0.25  # a picture is in an epoch once for each such part


def train_outliner(
    batches: Batches,
    out: Path,
    steps: int,
    seed: int = 0,
    init: Path | None = None,
    on_step: Callable[[], object] = lambda: None,
) -> None:
    """From `init`, the normalisation statistics stay as they are, and the rate is lower."""
    if not batches.pictures:
        raise BadInput("no door or drawer has a mask; `segserve annotate --prior none` gives boxes theirs")
    repeats = [max(1, round(sum(o.thinness for o in outlines) / THINNESS)) for outlines in batches.outlines]
    order = np.repeat(np.arange(len(repeats)), repeats)
    torch.manual_seed(seed)
    network = load_outliner(init) if init else OutlineNetwork()
    network.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def losses(batch: Batch) -> dict[str, Tensor]:
        on_step()
        network.train(not init)
        with fast_precision():
            outputs = network(torch.from_numpy(batch.crops).to(DEVICE), torch.from_numpy(batch.rough).to(DEVICE))
        return outline_losses(*(output.float() for output in outputs), batch=batch)

    epochs = steps / -(-len(order) // PICTURES_A_BATCH)
    plan = Plan(
        len(order), epochs, PICTURES_A_BATCH, seed, out.with_suffix(".resume"), run_identity(batches.pictures, init)
    )
    optimisers = muon_and_adam(network, ADAPTING_RATE if init else RATE, WEIGHT_DECAY)
    train(network, optimisers, losses, plan, prepare=lambda places, rng: batches(order[places].tolist(), rng))
    save_head(out, network, "outliner", photos=len(repeats), steps=plan.steps)
    plan.state_path.unlink(missing_ok=True)


def outline_losses(masks: Tensor, ious: Tensor, classes: Tensor, *, batch: Batch) -> dict[str, Tensor]:
    """The first mask always learns the wanted part. Of the others only the nearest does, so they come to differ."""
    wanted, owners, areas, labels = (
        torch.from_numpy(values).to(masks.device) for values in (batch.wanted, batch.owners, batch.areas, batch.labels)
    )
    masks, wanted = masks.flatten(2), (wanted / 255).flatten(1)[:, None]
    inside, is_wanted = masks.sigmoid(), wanted.any(2)
    dice = 1 - (2 * (inside * wanted).sum(2) + 1) / (inside.sum(2) + wanted.sum(2) + 1)
    errors = 3 * F.binary_cross_entropy_with_logits(masks, wanted.expand_as(masks), reduction="none").mean(2) + dice
    errors = errors * is_wanted
    cells = owners.flatten(1)[:, None].long().expand_as(masks)
    shared = masks.new_zeros(*masks.shape[:2], MAX_PARTS + 1).scatter_add(2, cells, (masks > 0).float())
    reached = (shared / (shared.sum(2, keepdim=True) + areas[:, None] - shared)).amax(2).clamp(max=1)
    mistaken = F.cross_entropy(classes.mT, labels[:, None].expand_as(ious), ignore_index=UNKNOWN, reduction="none")
    return {
        "mask": errors[:, 0].mean(),
        "other masks": errors[:, 1:].amin(1).mean() + 0.02 * errors[:, 1:].mean(),
        "iou": 2 * F.binary_cross_entropy_with_logits(ious, reached),
        "class": 0.2 * mistaken.mean(),
    }
