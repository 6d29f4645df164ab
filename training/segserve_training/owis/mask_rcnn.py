"""`segserve train owis --architecture mask_rcnn`: the paper's class-agnostic Mask R-CNN R50-FPN, with detectron2."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2 import model_zoo
from detectron2.data import DatasetMapper
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.structures import BoxMode
from detectron2.utils.events import EventStorage
from pycocotools import mask as coco_mask
from torch import Tensor
from transformers import ResNetModel

from segserve.errors import BadInput
from segserve.files import replacing
from segserve.images import IMAGENET_MEAN, IMAGENET_STD
from segserve_export.checkpoints import load_pretrained
from segserve_training.coco import Dataset
from segserve_training.loop import DEVICE, Plan, train

RECIPE = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"
BACKBONE = "microsoft/resnet-50"
RECIPE_BATCH = 16


def train_mask_rcnn(datasets: Sequence[Dataset], out: Path, epochs: float, seed: int, overrides: list[str]) -> None:
    """Write the weights to `out`, and their config beside it. `overrides` are detectron2's KEY=VALUE options."""
    config = _config(overrides)
    records = [record for dataset in datasets for record in _records(dataset)]
    if not records:
        raise BadInput("there are no masks to learn from; `segserve annotate` makes some")
    torch.manual_seed(seed)
    model, mapper = build_model(config), DatasetMapper(config, True)
    model.backbone.bottom_up.load_state_dict(_imagenet_weights())

    def losses(batch: list[int]) -> dict[str, Tensor]:
        return model([mapper(records[index]) for index in batch])

    identity = hashlib.sha256(repr([config.dump(), records]).encode()).hexdigest()
    plan = Plan(len(records), epochs, config.SOLVER.IMS_PER_BATCH, seed, out.with_suffix(".resume"), identity)
    with EventStorage():
        train(model, [build_optimizer(config, model)], losses, plan)
    out.with_suffix(".yaml").write_text(config.dump())
    with replacing(out) as draft:
        torch.save({"model": {name: tensor.cpu() for name, tensor in model.state_dict().items()}}, draft)
    plan.state_path.unlink(missing_ok=True)


def _config(overrides: list[str]) -> Any:
    config = model_zoo.get_config(RECIPE)
    config.MODEL.DEVICE, config.MODEL.WEIGHTS, config.MODEL.ROI_HEADS.NUM_CLASSES = DEVICE.type, "", 1
    config.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.0  # open-world recall is scored on the best 100, however weak
    config.INPUT.MASK_FORMAT = "bitmask"
    # What the backbone's ImageNet weights expect.
    config.INPUT.FORMAT, config.MODEL.RESNETS.STRIDE_IN_1X1 = "RGB", False
    config.MODEL.PIXEL_MEAN, config.MODEL.PIXEL_STD = list(IMAGENET_MEAN), list(IMAGENET_STD)
    try:
        config.merge_from_list([part for override in overrides for part in override.split("=", 1)])
    except (AssertionError, ValueError) as error:
        raise BadInput(str(error), "--set") from None
    if not any(override.startswith("SOLVER.BASE_LR=") for override in overrides):
        config.SOLVER.BASE_LR *= config.SOLVER.IMS_PER_BATCH / RECIPE_BATCH
    return config


def _records(dataset: Dataset) -> list[dict[str, Any]]:
    annotations, records = dataset.by_image(), []
    for image in dataset.coco.images:
        rles: list[Any] = [rle for a in annotations[image.id] if not a.iscrowd and (rle := a.rle(image))]
        objects = [
            {
                "bbox": coco_mask.toBbox(rle).tolist(),
                "bbox_mode": BoxMode.XYWH_ABS,
                "category_id": 0,
                "segmentation": rle,
            }
            for rle in rles
        ]
        if objects:
            size = {"width": image.width, "height": image.height}
            records.append({"file_name": str(dataset.path(image)), "annotations": objects, **size})
    return records


def _imagenet_weights() -> dict[str, Tensor]:
    """ResNet-50 from the hub, under detectron2's names."""
    weights = {}
    for key, tensor in load_pretrained(BACKBONE, {"resnet": ResNetModel.from_pretrained}).state_dict().items():
        key = re.sub(r"encoder\.stages\.(\d)\.layers", lambda match: f"res{int(match[1]) + 2}", key)
        key = re.sub(r"layer\.(\d)", lambda match: f"conv{int(match[1]) + 1}", key)
        key = (
            key.replace("embedder.embedder", "stem.conv1").replace(".convolution", "").replace("normalization", "norm")
        )
        if not key.endswith("num_batches_tracked"):
            weights[key] = tensor
    return weights
