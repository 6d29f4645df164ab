"""`segserve train owis`: our head on frozen DINOv2, from known and pseudo annotations."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from segserve.errors import BadInput
from segserve_export.checkpoints import weights_hash
from segserve_export.heads import save_head
from segserve_export.networks.dino import load_dino
from segserve_export.networks.owis import OwisBackbone, OwisHead
from segserve_training.coco import Dataset
from segserve_training.loop import DEVICE, Plan, fast_precision, train
from segserve_training.optimisers import muon_and_adam
from segserve_training.owis.examples import Example, load_examples
from segserve_training.owis.features import FeatureCache, load_features
from segserve_training.owis.losses import owis_losses

BATCH_SIZE = 8
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1


def train_owis(
    datasets: Sequence[Dataset], out: Path, dino_source: str, epochs: float, mirror: bool, seed: int, cache: Path
) -> None:
    dino = load_dino(dino_source)
    dino_hash, backbone = weights_hash(dino), OwisBackbone(dino).eval()
    examples = load_examples(datasets, FeatureCache(backbone, cache / dino_hash[:16]), mirror)
    examples = [example for example in examples if example.labelled or example.searched]
    if not any(len(example.objects.weights) for example in examples):
        raise BadInput("there are no annotations to learn from; `segserve annotate` makes some")
    if not any(example.objects.masks.any() for example in examples):
        raise BadInput("there are only boxes to learn from; `segserve annotate` gives them masks")
    teaches = lessons(examples)
    torch.manual_seed(seed)
    head = OwisHead(backbone.channels).to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def losses(batch: list[int]) -> dict[str, Tensor]:
        chosen = [examples[index] for index in batch]
        with fast_precision():
            kind = torch.bfloat16 if torch.is_autocast_enabled(DEVICE.type) else torch.float32
            stacks = zip(*(load_features(example.features_path) for example in chosen), strict=True)
            outputs = head(*(torch.stack(stack).to(DEVICE, kind).permute(0, 3, 1, 2) for stack in stacks))
        return owis_losses(outputs, chosen, teaches[batch])

    data = hashlib.sha256(repr([(e.features_path.name, e.objects.weights.tolist()) for e in examples]).encode())
    plan = Plan(len(examples), epochs, BATCH_SIZE, seed, out.with_suffix(".resume"), dino_hash + data.hexdigest())
    train(head, muon_and_adam(head, LEARNING_RATE, WEIGHT_DECAY), losses, plan)
    source = str(Path(dino_source).resolve()) if Path(dino_source).exists() else dino_source
    save_head(out, head, "owis", dino=source, dino_checkpoint=dino_hash, photos=len(examples), steps=plan.steps)
    plan.state_path.unlink(missing_ok=True)


def lessons(examples: Sequence[Example]) -> Tensor:
    """(N, 2, 2) bool: whether each photo trains each branch, and whether with its pseudo annotations.

    A photo that nobody labelled must not teach KNOWN that it is empty, nor one that was never searched teach ANY.
    Where there is only one kind of annotation, both branches learn that kind.
    """
    any_labelled, any_searched = any(e.labelled for e in examples), any(e.searched for e in examples)
    return torch.tensor(
        [[[e.labelled or not any_labelled, not any_labelled], [e.searched or not any_searched, True]] for e in examples]
    )
