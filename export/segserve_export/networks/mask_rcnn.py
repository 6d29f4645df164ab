"""Any detectron2 Mask R-CNN, as a class-agnostic graph with fixed shapes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from torch import Tensor, nn

from segserve.errors import ModelError
from segserve.images import fit, in_square
from segserve.runtime.parity import EXPECTED, Case
from segserve_export.checkpoints import source_name, weights_hash
from segserve_export.detectron2_weights import load_weights
from segserve_export.units import GraphSource, Unit, check_photos, quiet_exporter

OUTPUTS = ["boxes", "scores", "masks"]


def load_config(path: Path) -> Any:
    config = get_cfg()
    try:
        config.merge_from_file(str(path), allow_unsafe=False)
    except (yaml.YAMLError, AssertionError, KeyError, ValueError, AttributeError) as error:
        advice = "a Python config is code, which we do not run"
        raise ModelError(f"{path} is not a plain detectron2 YAML config ({error!s:.200}); {advice}") from None
    if config.MODEL.META_ARCHITECTURE != "GeneralizedRCNN" or not config.MODEL.MASK_ON:
        raise ModelError(f"{path} is not a Mask R-CNN: it needs GeneralizedRCNN and MASK_ON")
    config.MODEL.DEVICE = "cpu"
    return config


class FixedShapes(nn.Module):
    """(S, S, 3) uint8 RGB -> boxes (N, 4) as fractions of S, scores (N,) and masks (N, m, m); padding scores 0."""

    def __init__(self, model: Any, config: Any, side: int) -> None:
        super().__init__()
        self.model, self.side, self.count = model, side, config.TEST.DETECTIONS_PER_IMAGE
        self.channels = torch.tensor([2, 1, 0] if config.INPUT.FORMAT == "BGR" else [0, 1, 2])

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        planes = image.float().permute(2, 0, 1).index_select(0, self.channels)
        found = self.model.inference([{"image": planes}], do_postprocess=False)[0]
        outputs = (found.pred_boxes.tensor / self.side, found.scores, found.pred_masks[:, 0])
        shapes = [[self.count, *map(int, output.shape[1:])] for output in outputs]
        return tuple(
            torch.cat([o, torch.zeros(s)])[: self.count].reshape(s) for o, s in zip(outputs, shapes, strict=True)
        )


def mask_rcnn_units(checkpoint: str, config_path: Path) -> Iterator[Unit]:
    config = load_config(config_path)
    model = build_model(config).eval().requires_grad_(False)
    try:
        missing, _ = model.load_state_dict(load_weights(Path(checkpoint)), strict=False)
    except RuntimeError as error:
        raise ModelError(f"{checkpoint} does not fit {config_path}: {error!s:.300}") from None
    if missing:
        raise ModelError(f"{checkpoint} lacks weights that {config_path} needs, such as {missing[0]}")
    # The long side that a 4:3 photo gets in detectron2, in whole strides.
    side = min(config.INPUT.MIN_SIZE_TEST * 4 // 3, config.INPUT.MAX_SIZE_TEST) // 32 * 32
    fixed = FixedShapes(model, config, side).eval()
    cases: list[Case] = []
    for photo in check_photos():
        image = in_square(photo, fit((photo.shape[1], photo.shape[0]), side), side)
        outputs = dict(zip(OUTPUTS, fixed(torch.from_numpy(image)), strict=True))
        if outputs["scores"].any():
            cases.append({"image": image} | {EXPECTED + name: value.numpy() for name, value in outputs.items()})
    if not cases:
        raise ModelError(f"{checkpoint} finds nothing in the check photos, so its export could not be checked")

    @quiet_exporter()
    def write(path: Path) -> None:
        example = (torch.from_numpy(np.array(cases[0]["image"])),)
        # detectron2 supports only the tracing exporter.
        torch.onnx.export(
            fixed, example, path, input_names=["image"], output_names=OUTPUTS, opset_version=17, dynamo=False
        )

    yield Unit(
        {"owis": GraphSource(write)}, source_name(checkpoint), weights_hash(model), "mask_rcnn", lambda: iter(cases)
    )
