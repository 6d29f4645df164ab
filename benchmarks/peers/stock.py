"""Stock `transformers`: eager, with bfloat16 autocast, or through `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoImageProcessor, Dinov2Model, Sam2Model, Sam2Processor

from benchmarks.peers.base import Peer, Point

SAM, DINO = "facebook/sam2.1-hiera-tiny", "facebook/dinov2-small"


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dino = Dinov2Model.from_pretrained(DINO, attn_implementation="eager")  # no other returns its weights

    def forward(self, pixels: Tensor) -> Tensor:
        return self.dino(pixels, output_attentions=True).attentions[-1][:, :, 0]


class Encoder(nn.Module):
    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.sam = sam

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.sam.get_image_embeddings.__wrapped__(self.sam, pixels))  # `no_grad` does not export


class Decoder(nn.Module):
    def __init__(self, sam: Any, many: bool) -> None:
        super().__init__()
        self.sam, self.many = sam, many

    def forward(self, points: Tensor, fine: Tensor, medium: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.sam(image_embeddings=[fine, medium, coarse], input_points=points, multimask_output=self.many)
        return outputs.pred_masks[0], outputs.iou_scores[0]


class Stock(Peer):
    """`networks` has "dino", "encoder", and the decoders "three" and "one"; other peers swap them."""

    def __init__(self, bf16: bool = False, compiled: bool = False, device: str = "cpu") -> None:
        self.sam, self.processor = Sam2Model.from_pretrained(SAM), Sam2Processor.from_pretrained(SAM)
        self.dino_processor = AutoImageProcessor.from_pretrained(
            DINO, size={"height": 448, "width": 448}, do_center_crop=False
        )
        modules = [Attention(), Encoder(self.sam), Decoder(self.sam, many=True), Decoder(self.sam, many=False)]
        modules = [module.to(device).eval() for module in modules]
        self.networks: dict[str, Any] = {
            name: torch.compile(module, dynamic=False) if compiled else module
            for name, module in zip(("dino", "encoder", "three", "one"), modules, strict=True)
        }
        self._bf16, self._device = bf16, device
        if device != "cpu":
            self.batch_choices = (50,)  # all of the recipe's points
        elif compiled:  # each shape takes a minute to compile
            self.batch_choices = (2,)

    def run(self, name: str, *inputs: Any) -> Any:
        with torch.inference_mode(), torch.autocast(self._device, torch.bfloat16, self._bf16):
            return self.networks[name](*inputs)

    def attend(self, photo: Image.Image) -> None:
        self.run("dino", self.dino_processor(photo, return_tensors="pt", device=self._device).pixel_values)

    def embed(self, photo: Image.Image) -> Any:
        return self.run("encoder", self.processor(images=photo, return_tensors="pt", device=self._device).pixel_values)

    def prompts(self, size_wh: tuple[int, int], **prompts: list) -> dict[str, Tensor]:
        """`input_points` or `input_boxes`, from the photo's pixels to the model's."""
        batch = {name: [value] for name, value in prompts.items()}
        inputs = self.processor(original_sizes=[size_wh[::-1]], return_tensors="pt", **batch)
        return {name: inputs[name].to(self._device) for name in prompts}

    def decode(self, embedding: Any, points: Sequence[Point], size_wh: tuple[int, int], many: bool) -> Any:
        scaled = self.prompts(size_wh, input_points=[[list(point)] for point in points])["input_points"]
        return [torch.as_tensor(output).float() for output in self.run("three" if many else "one", scaled, *embedding)]

    def full_size(self, logits: Tensor, size_wh: tuple[int, int]) -> np.ndarray:
        return self.processor.post_process_masks([logits[None]], [size_wh[::-1]])[0][0].numpy(force=True)
