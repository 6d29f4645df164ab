"""`segserve train parts`: the coarse-to-fine network, from rendered scenes and labelled photos."""

import copy
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from segserve.batch import console
from segserve.errors import BadInput, ModelError
from segserve_export.checkpoints import weights_hash
from segserve_export.heads import load_head, save_head
from segserve_export.networks.adapters import PREFIX, add_adapters, merge_adapters
from segserve_export.networks.dino import load_dino
from segserve_export.networks.parts import PartsHead
from segserve_export.networks.pyramid import NARROW, DinoBackbone
from segserve_training.loop import DEVICE, Plan, fast_precision, train
from segserve_training.optimisers import adam_for_adapters, muon_and_adam
from segserve_training.owis.features import FeatureCache
from segserve_training.parts.batches import AugmentedBatches, Batch, CachedBatches
from segserve_training.parts.losses import parts_losses
from segserve_training.parts.sources import Picture

NEW_RATE, ADAPTING_RATE = 3e-3, 6e-4
WEIGHT_DECAY = 0.1
ADAPTER_RANK = 32
WIDER = (16, 80, 160, 192)  # for a new network that is fine-tuned; a frozen one is narrow, and so quick to train
NEGATIVE_SHARE = 0.1
UNTIMED_STEPS = 20  # while workers start and kernels are chosen


@dataclass(frozen=True)
class Recipe:
    """How to train.

    Attributes:
        init: a checkpoint to start from, which then decides `cells` and `coarse`.
        steps: the number of batches, in place of `epochs`.
        frozen: leave the backbone as it is and cache its features. None does so without a GPU.
        dino: None is the backbone of `init`, or DINOv2-S.
        cells: the backbone's patches along each side of the input.
    """

    init: Path | None = None
    epochs: float = 2
    steps: int | None = None
    batch_size: int | None = None
    frozen: bool | None = None
    dino: str | None = None
    cells: int = 36
    coarse: bool = True
    seed: int = 0


def train_parts(
    sources: Sequence[Sequence[Picture]], negatives: Sequence[Picture], out: Path, recipe: Recipe, cache: Path
) -> None:
    if recipe.cells % 2 or recipe.cells < 14:
        raise BadInput("must be even, and at least 14", "--cells")
    pictures, order = [picture for source in (*sources, negatives) for picture in source], mixture(sources, negatives)
    checkpoint, details = load_head(recipe.init, "parts") if recipe.init else ({}, {})
    if not checkpoint and not any(a.segmentation for picture in pictures for _, a in picture.annotations):
        raise BadInput("there are only boxes to learn from; `segserve annotate --prior none` gives them masks")
    cells, coarse = details.get("cells", recipe.cells), details.get("coarse", recipe.coarse)
    frozen = DEVICE.type != "cuda" if recipe.frozen is None else recipe.frozen
    dino_source = recipe.dino or details.get("dino", "facebook/dinov2-small")
    dino = load_dino(dino_source)
    dino_hash, backbone = weights_hash(dino), DinoBackbone(dino, cells).eval()
    if dino_hash != details.get("dino_checkpoint", dino_hash):
        raise ModelError(f"{dino_source} is not the checkpoint that {recipe.init} was trained on")

    batches: AugmentedBatches | CachedBatches = AugmentedBatches(pictures, cells, backbone.side)
    if frozen:
        merge_adapters(merged := copy.deepcopy(backbone), checkpoint)
        features = FeatureCache(merged, cache / f"{weights_hash(merged)[:16]}-{cells}")
        repeated = np.bincount(order, minlength=len(pictures)) > 1
        batches = CachedBatches(pictures, cells, features, repeated.tolist())
    torch.manual_seed(recipe.seed)
    widths = details.get("widths", NARROW if frozen else WIDER)
    head, adapters = _networks(backbone, widths, coarse, checkpoint)
    optimisers = muon_and_adam(head, ADAPTING_RATE if checkpoint else NEW_RATE, WEIGHT_DECAY)
    optimisers += [] if frozen else [adam_for_adapters(adapters)]
    times = []

    def losses(batch: Batch) -> dict[str, Tensor]:
        times.append(time.monotonic())
        inputs = [tensor.to(DEVICE) for tensor in batch.inputs]
        with fast_precision():
            kind = torch.bfloat16 if torch.is_autocast_enabled(DEVICE.type) else torch.float32
            outputs = head(*(tensor.to(kind) for tensor in (inputs if frozen else backbone(*inputs))))
        return parts_losses(outputs, batch, coarse)

    batch_size = min(recipe.batch_size or (8 if frozen else 24), len(order))
    epochs = recipe.steps / -(-len(order) // batch_size) if recipe.steps else recipe.epochs
    identity = _digest(
        recipe, frozen, dino_hash, [(p.name, p.trust, [a.bbox for _, a in p.annotations]) for p in pictures]
    )
    plan = Plan(len(order), epochs, batch_size, recipe.seed, out.with_suffix(".resume"), identity)
    model = nn.ModuleList([head, adapters])
    train(model, optimisers, losses, plan, prepare=lambda places, rng: batches(order[places].tolist(), rng))
    if len(timed := times[UNTIMED_STEPS:]) > 1:
        console.print(f"{(len(timed) - 1) / (timed[-1] - timed[0]):.2f} steps a second, of {batch_size} pictures")
    source = str(Path(dino_source).resolve()) if Path(dino_source).exists() else dino_source
    details = {"cells": cells, "widths": widths, "coarse": coarse}
    details |= {"photos": len(pictures), "steps": plan.steps, "batch": batch_size}
    save_head(out, head, "parts", adapters, dino=source, dino_checkpoint=dino_hash, **details)
    plan.state_path.unlink(missing_ok=True)


def mixture(sources: Sequence[Sequence[Picture]], negatives: Sequence[Picture]) -> np.ndarray:
    """An epoch, as indices into all the pictures. Small sources are repeated until each has the same share."""
    longest = max(map(len, sources))
    counts = [longest] * len(sources) + [round(longest * len(sources) * NEGATIVE_SHARE / (1 - NEGATIVE_SHARE))]
    sizes = [len(source) for source in (*sources, negatives)]
    starts, rng = np.cumsum([0, *sizes[:-1]]), np.random.default_rng(0)
    shares = zip(starts, sizes, counts, strict=True)
    return np.concatenate([start + np.resize(rng.permutation(size), count) for start, size, count in shares if size])


def _networks(
    backbone: DinoBackbone, widths: Sequence[int], coarse: bool, checkpoint: dict[str, Tensor]
) -> tuple[PartsHead, nn.ModuleList]:
    """The head and the backbone's adapters on the device, new or as the checkpoint has them."""
    head = PartsHead(backbone.channels, widths, backbone.cells, coarse)
    adapters = add_adapters(backbone.to(DEVICE), ADAPTER_RANK)
    if checkpoint:
        head.load_state_dict({name: value for name, value in checkpoint.items() if not name.startswith(PREFIX)})
        adapters.load_state_dict({name: checkpoint[PREFIX + name] for name in adapters.state_dict()})
    return head.to(DEVICE, memory_format=torch.channels_last), adapters  # type: ignore[call-overload]


def _digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
