"""What a request returns, as JSON over HTTP and as typed objects in Python."""

from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from pydantic import BaseModel, ConfigDict, Field

from segserve import drawing
from segserve.images import ImageSource, from_png_base64
from segserve.masks.rle import decode_rle, to_rle
from segserve.options import Prompt

if TYPE_CHECKING:
    import supervision

COCO_CATEGORIES = [{"id": 1, "name": "object"}]


class Result(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ImageInfo(Result):
    id: str
    """Pass this as `image_id` to prompt the same image again without sending it."""
    width: int
    height: int


class Rle(Result):
    size: tuple[int, int]
    """[height, width]"""
    counts: str = Field(repr=False)


class Region(Result):
    """Some of a photo's pixels."""

    segmentation: Rle | list[list[float]] | str = Field(repr=False)
    """Compressed COCO RLE, COCO polygons or a base64 PNG, as `mask_format` asked."""
    bbox: tuple[int, int, int, int]
    """[x, y, width, height]"""
    area: int
    score: float
    """The final ranking, from 0 to 1."""
    _size_wh: tuple[int, int]

    def to_rle(self) -> dict[str, Any]:
        """Compressed COCO RLE, whatever the format."""
        segmentation: Any = self.segmentation
        if isinstance(segmentation, str):
            segmentation = coco_mask.encode(np.asfortranarray(self.to_array(), np.uint8))
        return to_rle(segmentation.model_dump() if isinstance(segmentation, Rle) else segmentation, self._size_wh)

    def to_array(self) -> np.ndarray:
        """(height, width) bool."""
        if isinstance(self.segmentation, str):
            return from_png_base64(self.segmentation) > 0
        return decode_rle(self.to_rle())

    def to_coco(self) -> dict[str, Any]:
        """A COCO annotation, without ids."""
        segmentation = self.segmentation if isinstance(self.segmentation, list) else self.to_rle()
        return {"segmentation": segmentation, "bbox": list(self.bbox), "area": self.area, "score": self.score}


class Mask(Region):
    confidence: float | None = None
    """The IoU that SAM predicts for this mask."""
    stability: float | None = None
    """The IoU of the mask at a strict and a loose threshold."""
    prompt: Prompt | None = None
    """What SAM was asked."""


class Segmentation(Result):
    image: ImageInfo
    masks: list[Mask]
    models: dict[str, str]
    """The `name@version` of each model that took part."""

    def model_post_init(self, _: Any) -> None:
        for mask in self.masks:
            mask._size_wh = (self.image.width, self.image.height)

    def to_array(self) -> np.ndarray:
        """(masks, height, width) bool."""
        stack = np.empty((len(self.masks), self.image.height, self.image.width), bool)
        for layer, mask in zip(stack, self.masks, strict=True):
            layer[:] = mask.to_array()
        return stack

    def draw(self, image: ImageSource, max_side: int | None = None) -> Image.Image:
        """The photo with each mask tinted and outlined, reduced to `max_side` if that is given."""
        return drawing.overlay(image, [mask.to_rle() for mask in self.masks], max_side)

    def to_coco(self, file_name: str = "", image_id: int = 1) -> dict[str, Any]:
        """A COCO data set of this one image, with the single category "object"."""
        image = {"id": image_id, "file_name": file_name, "width": self.image.width, "height": self.image.height}
        annotations = [
            {"id": number, "image_id": image_id, "category_id": 1, "iscrowd": 0, **mask.to_coco()}
            for number, mask in enumerate(self.masks, 1)
        ]
        return {"images": [image], "annotations": annotations, "categories": COCO_CATEGORIES}

    def to_supervision(self) -> "supervision.Detections":
        """Needs the `supervision` package."""
        import supervision

        boxes = np.array([mask.bbox for mask in self.masks], np.float32).reshape(-1, 4)
        return supervision.Detections(
            xyxy=supervision.xywh_to_xyxy(boxes),
            mask=self.to_array(),
            confidence=np.array([mask.score for mask in self.masks], np.float32),
            class_id=np.zeros(len(boxes), int),
        )


class PriorResult(Result):
    image: ImageInfo
    points: list[tuple[float, float]]
    """[[x, y], ...] in pixels of the upright image."""
    heatmap: str = Field(repr=False)
    """A base64 greyscale PNG of the prior, 640 pixels on its long side."""
    models: dict[str, str]

    def to_array(self) -> np.ndarray:
        """The heat map as (h, w) floats from 0 to 1."""
        return from_png_base64(self.heatmap).astype(np.float32) / 255

    def draw(self, image: ImageSource, max_side: int | None = None) -> Image.Image:
        """The photo under its heat map, with the points."""
        points = np.reshape(self.points, (-1, 2)) / (self.image.width, self.image.height)
        return drawing.heat_overlay(image, from_png_base64(self.heatmap), points, max_side)
