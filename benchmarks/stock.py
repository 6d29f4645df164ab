"""The peer: the same checkpoints and recipe on stock `transformers`."""

import io

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from transformers import AutoImageProcessor, Dinov2Model, Sam2Model, Sam2Processor

SAM, DINO = "facebook/sam2.1-hiera-tiny", "facebook/dinov2-small"
POINTS_PER_CALL = 8  # on a CPU, small batches are its fastest


class Stock:
    def __init__(self) -> None:
        self.sam, self.processor = Sam2Model.from_pretrained(SAM).eval(), Sam2Processor.from_pretrained(SAM)
        self.dino = Dinov2Model.from_pretrained(DINO, attn_implementation="eager").eval()
        self.dino_processor = AutoImageProcessor.from_pretrained(
            DINO, size={"height": 448, "width": 448}, do_center_crop=False
        )

    @torch.inference_mode()
    def embed(self, photo: Image.Image, bf16: bool = False) -> list[torch.Tensor]:
        with torch.autocast("cpu", enabled=bf16):
            return self.sam.get_image_embeddings(self.processor(images=photo, return_tensors="pt").pixel_values)

    def prompts(self, photo: Image.Image, **prompts: list) -> dict[str, torch.Tensor]:
        """`input_points` or `input_boxes`, from the photo's pixels to the model's."""
        inputs = self.processor(
            original_sizes=[photo.size[::-1]], return_tensors="pt", **{k: [v] for k, v in prompts.items()}
        )
        return {name: inputs[name] for name in prompts}

    @torch.inference_mode()
    def decode(self, embedding: list[torch.Tensor], prompts: dict, many: bool, bf16: bool = False) -> tuple:
        with torch.autocast("cpu", enabled=bf16):
            outputs = self.sam(image_embeddings=embedding, multimask_output=many, **prompts)
        return outputs.pred_masks[0].float(), outputs.iou_scores[0].float()

    def full_size(self, logits: torch.Tensor, photo: Image.Image) -> np.ndarray:
        return self.processor.post_process_masks([logits], [photo.size[::-1]])[0].numpy()

    @torch.inference_mode()
    def recipe(self, file: bytes, points: list, min_confidence: float, bf16: bool) -> list:
        """DINO's attention, SAM on the given points, and RLE of the confident masks.

        It is spared the sampling and the suppression, which our side does.
        """
        photo = Image.open(io.BytesIO(file)).convert("RGB")
        with torch.autocast("cpu", enabled=bf16):
            self.dino(**self.dino_processor(photo, return_tensors="pt"), output_attentions=True)
        embedding, rles = self.embed(photo, bf16), []
        for start in range(0, len(points), POINTS_PER_CALL):
            prompts = self.prompts(
                photo, input_points=[[list(point)] for point in points[start : start + POINTS_PER_CALL]]
            )
            logits, confidence = self.decode(embedding, prompts, many=True, bf16=bf16)
            if len(kept := logits[confidence >= min_confidence]):
                rles += coco_mask.encode(np.asfortranarray(self.full_size(kept[None], photo)[0].transpose(1, 2, 0)))
        return rles


def mask_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of (..., H, W) bool masks, pair by pair. Two empty masks agree."""
    union = (a | b).sum((-2, -1))
    return np.where(union > 0, (a & b).sum((-2, -1)) / np.maximum(union, 1), 1)
