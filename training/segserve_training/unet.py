"""`segserve train unet`: which pixels belong to any known object."""

import copy
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor
from torch.nn import functional as F

from segserve.batch import console
from segserve.errors import BadInput
from segserve.images import open_photo, resize
from segserve.masks.rle import decode_rle
from segserve_export.heads import save_head
from segserve_export.networks.unet import Unet
from segserve_training.coco import Annotation, Dataset, Image, check_size
from segserve_training.loop import DEVICE, Plan, fast_precision, train

BATCH_SIZE = 4
VALIDATE_EVERY = 10  # each tenth photo is kept out of training
PATIENCE = 3  # epochs

Item = tuple[Path, Image, list[Annotation]]


def train_unet(datasets: Sequence[Dataset], out: Path, widths: list[int], side: int, epochs: float, seed: int) -> None:
    if not widths or min(widths) < 1 or side % 2 ** (len(widths) - 1):
        raise BadInput(f"{len(widths)} positive widths need a --side that divides by {2 ** (len(widths) - 1)}")
    items: list[Item] = []
    for dataset in datasets:
        known = dataset.by_image()
        masked = {key: [a for a in group if a.segmentation and not a.pseudo] for key, group in known.items()}
        items += [
            (dataset.path(image), image, masked[image.id]) for image in dataset.coco.images if masked.get(image.id)
        ]
    if len(items) < 2:
        raise BadInput("fewer than two photos have masks; `segserve annotate` gives boxes their masks")
    validation, training = items[::VALIDATE_EVERY], [item for n, item in enumerate(items) if n % VALIDATE_EVERY]
    torch.manual_seed(seed)
    model = Unet(widths).to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(chosen: Sequence[Item]) -> Tensor:
        images, unions = (
            torch.from_numpy(np.stack(s)).to(DEVICE) for s in zip(*(_load(i, side) for i in chosen), strict=True)
        )
        if model.training and torch.rand(()) < 0.5:
            images, unions = images.flip(2), unions.flip(2)
        with fast_precision():
            return F.binary_cross_entropy_with_logits(model(images).float(), unions)

    @torch.no_grad()
    def stop_early(notes: dict[str, Any]) -> bool:
        model.eval()
        error = float(np.mean([loss([item]).item() for item in validation]))
        console.print(f"Validation loss {error:.3f}")
        notes["worse"] = notes.get("worse", 0) + 1
        if error < notes.get("error", np.inf):
            notes.update(error=error, worse=0, weights=copy.deepcopy(model.state_dict()))
        return notes["worse"] >= PATIENCE

    identity = hashlib.sha256(repr([widths, side, items]).encode()).hexdigest()
    plan = Plan(len(training), epochs, BATCH_SIZE, seed, out.with_suffix(".resume"), identity)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    best = train(model, [optimiser], lambda batch: {"loss": loss([training[n] for n in batch])}, plan, stop_early)
    model.load_state_dict(best["weights"])
    save_head(out, model, "unet", widths=widths, side=side, photos=len(training), validation_loss=best["error"])
    plan.state_path.unlink(missing_ok=True)


def _load(item: Item, side: int) -> tuple[np.ndarray, np.ndarray]:
    path, image, annotations = item
    try:
        photo = open_photo(path, None)
        check_size(image, photo.size_wh)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    union = decode_rle(coco_mask.merge([annotation.rle(image) for annotation in annotations]))
    return resize(photo.pixels, (side, side)), cv2.resize(union.T.astype(np.float32), (side, side)).T
