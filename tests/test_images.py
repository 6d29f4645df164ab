import json

import numpy as np
import pytest
import skimage.data
from PIL import Image

from segserve.errors import BadInput, TooLarge
from segserve.images import open_photo
from support import encode

UPRIGHT = skimage.data.chelsea()[:120, :200]
Turn = Image.Transpose
STORED = {2: Turn.FLIP_LEFT_RIGHT, 3: Turn.ROTATE_180, 4: Turn.FLIP_TOP_BOTTOM, 5: Turn.TRANSPOSE}
STORED |= {6: Turn.ROTATE_90, 7: Turn.TRANSVERSE, 8: Turn.ROTATE_270}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_exif_orientation_is_obeyed(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    photo = open_photo(encode(Image.fromarray(UPRIGHT).transpose(STORED[orientation]), kind, exif=exif.tobytes()), None)
    assert photo.size_wh == (200, 120)
    assert np.abs(photo.pixels - UPRIGHT.astype(int)).mean() < 6


def test_every_sample_opens_at_its_upright_size(data):
    samples = json.loads((data / "formats/index.json").read_text())["images"]
    assert len(samples) == 53
    for sample in samples:
        photo = open_photo(data / "formats/images" / sample["file"], None)
        assert list(photo.size_wh) == sample["upright_size"], sample["file"]
        assert photo.pixels.shape[2] == 3


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_grey_is_scaled(bits):
    grey = skimage.data.camera()
    deep = np.round(grey * ((2**bits - 1) / 255)).astype(np.uint16)
    assert open_photo(encode(deep), None).id == open_photo(grey, None).id


def test_hidden_pixels_are_not_seen():
    hidden = np.dstack([UPRIGHT, np.zeros(UPRIGHT.shape[:2], np.uint8)])
    assert (open_photo(encode(hidden), None).pixels == 255).all()


def test_a_large_jpeg_is_decoded_small_but_keeps_its_size():
    photo = open_photo(encode(Image.fromarray(UPRIGHT).resize((5000, 3000)), "JPEG"), None)
    assert photo.size_wh == (5000, 3000)
    assert min(photo.pixels.shape[:2]) >= 1024
    assert max(photo.pixels.shape) < 2048


def test_the_id_covers_the_shape():
    assert (
        open_photo(np.zeros((2, 8, 3), np.uint8), None).id[:32]
        != open_photo(np.zeros((8, 2, 3), np.uint8), None).id[:32]
    )


def test_limits_and_bad_arrays():
    with pytest.raises(TooLarge, match="SEGSERVE_MAX_MEGAPIXELS"):
        open_photo(encode(Image.new("1", (2000, 1000))), 1)
    with pytest.raises(BadInput, match="uint8"):
        open_photo(UPRIGHT / 255, None)
    with pytest.raises(BadInput, match="not an image in a format"):
        open_photo(encode(UPRIGHT, "PPM"), None)
