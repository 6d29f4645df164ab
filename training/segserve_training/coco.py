"""Reads COCO files, and folders of photos as if they were COCO files without annotations."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from segserve.errors import BadInput
from segserve.files import find_photos
from segserve.masks.rle import decode_rle, to_rle

# Under COCO's names, and under VOC's own where they differ.
VOC_CLASSES = {
    *("airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "dining table", "dog"),
    *("horse", "motorcycle", "person", "potted plant", "sheep", "couch", "train", "tv"),
    *("aeroplane", "diningtable", "motorbike", "pottedplant", "sofa", "tvmonitor"),
}


class Record(BaseModel):
    """Fields that we do not know are carried along."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Image(Record):
    id: int
    file_name: str
    width: int | None = None
    height: int | None = None

    @property
    def size_wh(self) -> tuple[int, int]:
        if not self.width or not self.height:
            raise BadInput(f"image {self.id} ({self.file_name}) has no width and height")
        return self.width, self.height


class RleRecord(Record):
    size: tuple[int, int]
    counts: str | list[int]


class Annotation(Record):
    """`pseudo` marks what `segserve annotate` found by itself."""

    id: int = 0
    image_id: int
    category_id: int = 1
    bbox: tuple[float, float, float, float] | tuple[()] = ()
    segmentation: RleRecord | list[list[float]] | None = None
    area: float | None = None
    iscrowd: int = 0
    score: float | None = None
    pseudo: bool = False

    def rle(self, image: Image) -> dict[str, Any] | None:
        """The mask as compressed RLE; None if there is only a box."""
        if not self.segmentation:
            return None
        if isinstance(self.segmentation, list):
            return to_rle(self.segmentation, image.size_wh)
        if self.segmentation.size != image.size_wh[::-1]:
            raise BadInput(f"annotation {self.id} has a mask of size {self.segmentation.size}, unlike its image")
        return to_rle(self.segmentation.model_dump(), image.size_wh)


class Category(Record):
    id: int
    name: str


class CocoFile(Record):
    info: dict[str, Any] | None = None
    images: list[Image]
    annotations: list[Annotation] = []
    categories: list[Category] = []


@dataclass(frozen=True)
class Dataset:
    coco: CocoFile
    root: Path

    @classmethod
    def read(cls, source: Path, images: Path | None = None) -> "Dataset":
        """Without `images`, the photos are where the file says, or else in `X/` beside `X.json`, or beside it."""
        if source.is_dir():
            names = [path.relative_to(source).as_posix() for path in find_photos(source)]
            return cls(CocoFile(images=[Image(id=n, file_name=name) for n, name in enumerate(names, 1)]), source)
        try:
            coco = CocoFile.model_validate(read_json(source))
        except ValidationError as error:
            raise BadInput(f"{source} is not a COCO file: {BadInput.from_validation(error)}") from None
        ids = {image.id for image in coco.images}
        if len(ids) < len(coco.images):
            raise BadInput(f"{source} gives two images the same id")
        if stray := next((a for a in coco.annotations if a.image_id not in ids), None):
            raise BadInput(f"{source}: annotation {stray.id} belongs to image {stray.image_id}, which is not listed")
        twin = source.with_suffix("")
        stated = (coco.info or {}).get("image_root")
        return cls(coco, images or (source.parent / stated if stated else twin if twin.is_dir() else source.parent))

    def path(self, image: Image) -> Path:
        return self.root / image.file_name.replace("\\", "/")

    def by_image(self) -> dict[int, list[Annotation]]:
        groups = defaultdict(list)
        for annotation in self.coco.annotations:
            groups[annotation.image_id].append(annotation)
        return groups

    def voc_category_ids(self) -> set[int]:
        ids = {category.id for category in self.coco.categories if category.name.lower() in VOC_CLASSES}
        if not ids:
            raise BadInput("no category has the name of a VOC class")
        return ids


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not JSON: {error}") from None


def check_size(image: Image, size_wh: tuple[int, int]) -> None:
    """Labels drawn on a photo of another size, or before its EXIF rotation, would land in the wrong place."""
    if image.width and image.size_wh != size_wh:
        found = f"{size_wh[0]} x {size_wh[1]}"
        raise BadInput(f"it is {found} when upright, but its labels are for {image.width} x {image.height}", "image")


def centroids(annotations: list[Annotation], image: Image) -> np.ndarray:
    """(N, 2) centres of the masks (or, without one, the boxes) of single objects, as fractions of the photo."""
    points = []
    for annotation in annotations:
        if annotation.iscrowd:
            continue
        if rle := annotation.rle(image):
            rows, columns = np.nonzero(decode_rle(rle))
            points += [(columns.mean() + 0.5, rows.mean() + 0.5)] if rows.size else []
        elif annotation.bbox:
            x, y, width, height = annotation.bbox
            points.append((x + width / 2, y + height / 2))
    return np.reshape(points, (-1, 2)) / image.size_wh
