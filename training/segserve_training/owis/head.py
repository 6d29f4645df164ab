"""`segserve train owis`: our head on DINOv2, from known and pseudo annotations."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from segserve.errors import BadInput
from segserve.priors.owis import ANY, CELLS, KNOWN, LEVEL_SIDES
from segserve_export.checkpoints import weights_hash
from segserve_export.heads import save_head
from segserve_export.networks.adapters import add_adapters
from segserve_export.networks.dino import load_dino
from segserve_export.networks.owis import OwisHead
from segserve_export.networks.pyramid import NARROW, WIDE, DinoBackbone
from segserve_training.coco import Dataset
from segserve_training.dense.losses import Predictions, dense_losses
from segserve_training.loop import DEVICE, Plan, fast_precision, train
from segserve_training.optimisers import adam_for_adapters, muon_and_adam
from segserve_training.owis.batches import AugmentedBatches, Batch, CachedBatches
from segserve_training.owis.examples import lessons, load_examples
from segserve_training.owis.features import FeatureCache

LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
ADAPTER_RANK = 32
BRANCH_SHARES = {KNOWN: 1, ANY: 0.7}  # of the loss


@dataclass(frozen=True)
class Recipe:
    """How to train.

    Attributes:
        fine_tune: adapt the backbone too, on random views, under a wider head. Otherwise its features are cached.
        mirror: also cache the features of mirrored photos.
        merged: treat pseudo annotations like known ones, as the paper does.
    """

    epochs: float
    fine_tune: bool = False
    mirror: bool = False
    merged: bool = False
    seed: int = 0


def train_owis(datasets: Sequence[Dataset], out: Path, dino_source: str, recipe: Recipe, cache: Path) -> None:
    examples = load_examples(datasets)
    if not any(example.objects.weights.any() for example in examples):
        raise BadInput("there are no annotations to learn from; `segserve annotate` makes some")
    if not any(example.objects.masks.any() for example in examples):
        raise BadInput("there are only boxes to learn from; `segserve annotate` gives them masks")
    dino, teaches = load_dino(dino_source), lessons(examples, recipe.merged)
    dino_hash, backbone = weights_hash(dino), DinoBackbone(dino, CELLS).eval()
    torch.manual_seed(recipe.seed)
    widths, adapters = WIDE if recipe.fine_tune else NARROW, nn.ModuleList()
    head = OwisHead(backbone.channels, widths).to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimisers = muon_and_adam(head, LEARNING_RATE, WEIGHT_DECAY)
    batches: AugmentedBatches | CachedBatches
    if recipe.fine_tune:
        adapters = add_adapters(backbone.to(DEVICE), ADAPTER_RANK)
        optimisers.append(adam_for_adapters(adapters))
        batches = AugmentedBatches(examples, teaches, backbone.side)
    else:
        batches = CachedBatches(examples, teaches, FeatureCache(backbone, cache / dino_hash[:16]), recipe.mirror)

    def losses(batch: Batch) -> dict[str, Tensor]:
        inputs = [tensor.to(DEVICE) for tensor in batch.inputs]
        with fast_precision():
            kind = torch.bfloat16 if torch.is_autocast_enabled(DEVICE.type) else torch.float32
            outputs = head(*(tensor.to(kind) for tensor in (backbone(*inputs) if recipe.fine_tune else inputs)))
        return _branch_losses(outputs, batch)

    data = hashlib.sha256(repr([recipe, [(e.path.name, e.objects.weights.tolist()) for e in examples]]).encode())
    identity, batch_size = dino_hash + data.hexdigest(), min(batches.size, len(batches))
    plan = Plan(len(batches), recipe.epochs, batch_size, recipe.seed, out.with_suffix(".resume"), identity)
    train(nn.ModuleList([head, adapters]), optimisers, losses, plan, prepare=batches)
    source = str(Path(dino_source).resolve()) if Path(dino_source).exists() else dino_source
    details = {"widths": widths, "photos": len(examples), "steps": plan.steps}
    save_head(out, head, "owis", adapters, dino=source, dino_checkpoint=dino_hash, **details)
    plan.state_path.unlink(missing_ok=True)


def _branch_losses(outputs: Sequence[Tensor], batch: Batch) -> dict[str, Tensor]:
    (logits, distances, coefficients, prototypes), targets = outputs, batch.targets.to(DEVICE)
    known, total = targets.objects.labels[:, 0] == 0, dict[str, Tensor]()
    for branch, share in BRANCH_SHARES.items():
        active, with_pseudo = batch.teaches[:, branch].to(DEVICE).T
        wanted = active[targets.owners] & (with_pseudo[targets.owners] | known)
        ours = Predictions(LEVEL_SIDES, logits[:, branch], distances[:, branch], coefficients[:, branch], prototypes)
        parts, _ = dense_losses(ours, targets, wanted, active[:, None].float())
        total = {name: total.get(name, 0) + share * value for name, value in parts.items()}
    return total
