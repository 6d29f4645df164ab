"""Photos as people save them -> upright RGB pixels at the size that the networks need."""

import base64
import hashlib
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from segserve import ros
from segserve.errors import BadInput, TooLarge

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | ros.ImageMessage

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)  # what decoders raise on a bad file
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
WORKING_SIDE = 1024  # no network looks at more pixels than this along either axis
IMAGE_ID = re.compile(r"[0-9a-f]{32}-([1-9][0-9]{0,8})x([1-9][0-9]{0,8})")

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit refuses 200-megapixel phone photos; `open_photo` has ours


@dataclass(frozen=True)
class Photo:
    """An upright photo. `pixels` is (h, w, 3) uint8 RGB, and smaller than `size_wh` for a large photo."""

    pixels: np.ndarray
    size_wh: tuple[int, int]
    id: str


def open_photo(source: ImageSource | IO[bytes], max_megapixels: int | None) -> Photo:
    """Decode a photo, at a reduced size where it is large."""
    image, size_wh = read_upright(source, max_megapixels, WORKING_SIDE)
    pixels = np.asarray(image)
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    # The id carries the size, so that a gateway with no state can check and scale prompts that come with it.
    return Photo(pixels, size_wh, f"{digest.hexdigest()[:32]}-{size_wh[0]}x{size_wh[1]}")


def size_in_id(image_id: str) -> tuple[int, int] | None:
    """The (width, height) in a photo's id; None if this is no id of ours."""
    match = IMAGE_ID.fullmatch(image_id)
    return (int(match[1]), int(match[2])) if match else None


def read_upright(
    source: ImageSource | IO[bytes], max_megapixels: int | None = None, needed_side: int | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """An upright RGB image and its full (width, height). Axes over twice `needed_side` are reduced."""
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            return read_upright(file, max_megapixels, needed_side)
    try:
        image = _open(source)
        width, height = image.size
        check_megapixels(image.size, max_megapixels, "image")
        if image is source:
            image = ImageOps.exif_transpose(image)  # a copy: the caller's image stays as it is
            width, height = image.size
        else:
            if needed_side:
                image.draft(None, (needed_side, needed_side))
            image.load()  # first, because some decoders turn the image themselves and drop the tag
            if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
            ImageOps.exif_transpose(image, in_place=True)
        image = _to_rgb(image)
    except UnidentifiedImageError:
        raise BadInput(f"not an image in a format that we read ({', '.join(FORMATS)})", "image") from None
    except DAMAGE as error:
        raise BadInput(f"the file is damaged or truncated ({error})", "image") from None
    if needed_side and max(image.size) >= 2 * needed_side:
        image = image.reduce((max(1, image.width // needed_side), max(1, image.height // needed_side)))
    return image, (width, height)


def check_megapixels(size_wh: tuple[int, int], max_megapixels: int | None, field: str) -> None:
    if max_megapixels and size_wh[0] * size_wh[1] > max_megapixels * 1e6:
        limit = f"the limit of {max_megapixels} megapixels (SEGSERVE_MAX_MEGAPIXELS)"
        raise TooLarge(f"{size_wh[0]} x {size_wh[1]} pixels is over {limit}", field)


def _open(source: bytes | IO[bytes] | Image.Image | np.ndarray | ros.ImageMessage) -> Image.Image:
    if isinstance(source, ros.ImageMessage):
        return Image.fromarray(ros.colour_pixels(source))
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] not in ((), (3,), (4,)) or source.ndim < 2 or not source.size:
            raise BadInput(f"an array must be (height, width, 3) uint8 RGB, not {source.shape} {source.dtype}", "image")
        return Image.fromarray(source)
    if isinstance(source, Image.Image):
        return source
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # deep grey, which Pillow's conversion would clip
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        ranges = [1] * (image.mode == "F") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
        peak = float(values.max())
        white = next((top for top in ranges if peak <= top), peak)
        image = Image.fromarray(cv2.convertScaleAbs(values, alpha=255 / white))
    if image.has_transparency_data:  # what lies under a transparent pixel is not part of the picture
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def resize(pixels: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Bilinear resize with antialiasing, as the networks were trained with."""
    # OpenCV is faster, but it rounds differently, which is enough to change SAM's choice among its masks.
    return np.asarray(Image.fromarray(pixels).resize(size_wh, Image.Resampling.BILINEAR))


def in_square(pixels: np.ndarray, size_wh: tuple[int, int], side: int) -> np.ndarray:
    """Resize, and pad right and below with the mean colour, which normalises to zero."""
    resized = resize(pixels, size_wh)
    return cv2.copyMakeBorder(
        resized, 0, side - size_wh[1], 0, side - size_wh[0], cv2.BORDER_CONSTANT, value=IMAGENET_MEAN
    )


def fit(size_wh: tuple[int, int], long_side: int) -> tuple[int, int]:
    """The size with the same aspect ratio and this long side."""
    scale = long_side / max(size_wh)
    return max(1, int(size_wh[0] * scale + 0.5)), max(1, int(size_wh[1] * scale + 0.5))


def png_base64(pixels: np.ndarray) -> str:
    """An (H, W) bool or uint8 array as a base64 PNG."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getbuffer()).decode()


def from_png_base64(text: str) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]))
