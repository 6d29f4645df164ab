"""SAM v1 and SAM 2.1 as encoder and decoder graphs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Sam2Model, SamModel

from segserve.runtime.manifest import SAM_GRAPHS, Quality
from segserve.runtime.parity import EXPECTED, Case
from segserve.runtime.sam_inputs import TRAINED_SIDE, SamFrame
from segserve.runtime.sifting import DECODED, SIFTER
from segserve_export.checkpoints import load_pretrained, source_name, weights_hash
from segserve_export.networks.hiera import HieraEncoder, int8_layers
from segserve_export.networks.layers import Normalise
from segserve_export.networks.sam_decoder import SamDecoder, SharedProjections
from segserve_export.networks.sam_sifter import sifter_graph
from segserve_export.networks.sam_sparse import sparse_pieces
from segserve_export.segment_anything_pth import load_segment_anything
from segserve_export.units import Unit, check_photos, image_graph, torch_graph

SIDES: dict[Quality, int] = {"best": TRAINED_SIDE, "fast": 512}
PATCH = 16


class VitEncoder(nn.Module):
    """SAM v1's encoder: (B, 1024, 1024, 3) uint8 -> the embedding (B, 4096, 256)."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.normalise, self.encoder = Normalise(), sam.vision_encoder

    def forward(self, image: Tensor) -> tuple[Tensor]:
        return (self.encoder(self.normalise(image)).last_hidden_state.flatten(2).mT,)


class SamEncoder(nn.Module):
    """Everything that depends on the image alone."""

    def __init__(self, sam: Any, side: int) -> None:
        super().__init__()
        self.backbone = HieraEncoder(sam, side) if isinstance(sam, Sam2Model) else VitEncoder(sam)
        self.shared = SharedProjections(sam, side // PATCH)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        embedding, *finer = self.backbone(image)
        return *self.shared(embedding), *finer


def load_sam(source: str) -> Any:
    if Path(source).is_file():
        return load_segment_anything(Path(source))
    sam2 = Sam2Model.from_pretrained  # the published checkpoints are video models, of which we need the image part
    return load_pretrained(source, {"sam2": sam2, "sam2_video": sam2, "sam": SamModel.from_pretrained})


def sam_units(source: str) -> Iterator[Unit]:
    """SAM v1's position tables are learnt for 1024 pixels, so it has no `fast` graphs."""
    sam = load_sam(source)
    family, checkpoint = "sam2" if isinstance(sam, Sam2Model) else "sam1", weights_hash(sam)
    for quality, side in SIDES.items():
        if family == "sam1" and side != TRAINED_SIDE:
            continue
        cells = (side // PATCH) ** 2
        shapes = {"pixels": (1, cells, 256), "projections": (1, 384, cells)}
        if family == "sam2":
            shapes |= {"medium": (1, 4 * cells, 64), "fine": (1, 16 * cells, 32)}
        example = {"points": torch.zeros(2, 3, 2), "labels": torch.zeros(2, 3, dtype=torch.int32)}
        axes = dict.fromkeys(example, {0: "prompts", 1: "tokens"})  # noqa: RUF024
        embedding = {name: torch.zeros(shape) for name, shape in shapes.items()}
        decoder = SamDecoder(sam, side // PATCH)
        whole = torch_graph(decoder, example | embedding, DECODED, axes, list(shapes))
        graphs = (
            image_graph(SamEncoder(sam, side), (side, side), list(shapes), resident=True),
            replace(whole, pieces=sparse_pieces(decoder, example, embedding) | {SIFTER: sifter_graph(side // 4)}),
        )
        named = dict(zip(SAM_GRAPHS[quality], graphs, strict=True))
        int8 = int8_layers(sam) if family == "sam2" else None
        yield Unit(named, source_name(source), checkpoint, family, partial(_cases, sam, family, side), int8)


@torch.no_grad()
def _cases(sam: Any, family: str, side: int) -> Iterator[Case]:
    """The stock model's four masks for 4 points, 2 boxes, and 1 box with three points, on each photo."""
    if family == "sam2":
        cells = side // PATCH
        sam.prompt_encoder.image_embedding_size = (cells, cells)
        sam.backbone_feature_sizes = [(4 * cells, 4 * cells), (2 * cells, 2 * cells), (cells, cells)]
        sam.mask_decoder.dynamic_multimask_via_stability = False
    points = np.array([[[0.48, 0.35]], [[0.3, 0.72]], [[0.6, 0.68]], [[0.1, 0.2]]])
    boxes = np.array([[0.28, 0.04, 0.69, 0.76], [0.12, 0.16, 0.81, 0.98]])
    groups = [(points, [1], None), (None, [], boxes), (points[None, [0, 1, 3], 0], [1, 1, 0], boxes[1:])]
    for photo in check_photos():
        frame = SamFrame(family, side, (photo.shape[1], photo.shape[0]))
        image = np.array(frame.image(photo))[None]
        embedding = sam.get_image_embeddings(Normalise()(torch.from_numpy(image)))
        case, to_input = {"image": image}, np.multiply(frame.extent_wh, TRAINED_SIDE)
        for number, (xy, labels, box) in enumerate(groups):
            count = len(boxes if xy is None else xy)
            prompts = {}
            if xy is not None:
                prompts["input_points"] = torch.tensor(xy * to_input).float()[None]
                prompts["input_labels"] = torch.tensor([[labels] * count])
            if box is not None:
                prompts["input_boxes"] = torch.tensor(box * np.tile(to_input, 2)).float()[None]
            stock = [sam(image_embeddings=embedding, multimask_output=many, **prompts) for many in (False, True)]
            tokens = np.array(
                [
                    frame.prompt_tokens(
                        [] if xy is None else xy[n] * frame.size_wh,
                        labels,
                        None if box is None else box[n] * (frame.size_wh * 2),
                    )
                    for n in range(count)
                ],
                np.float32,
            )
            case |= {
                f"points{number}": tokens[..., :2].copy(),
                f"labels{number}": tokens[..., 2].astype(np.int32),
                f"{EXPECTED}masks{number}": torch.cat([out.pred_masks[0] for out in stock], 1).numpy() > 0,
                f"{EXPECTED}confidence{number}": torch.cat([out.iou_scores[0] for out in stock], 1).numpy(),
            }
        yield case
