import asyncio
import json
import sys

import numpy as np
import pytest
import skimage.data
from benchmarks.processes import Gateway, free_port
from PIL import Image
from pycocotools.coco import COCO

from segserve import AsyncClient, Client
from segserve.errors import BadInput, ImageNotCached, Unavailable
from support import CUP, QUICK, encode, fresh_photo, linked_copy, run, run_cli

CLICK = {"prompts": [{"box": CUP}], "quality": "fast"}


def test_every_interface_and_kind_of_image_agrees(embedded, segmenter, coffee, tmp_path):
    (path := tmp_path / "café 1.PNG").write_bytes(coffee)
    pixels = skimage.data.coffee()
    sources = [path, str(path), coffee, Image.open(path), pixels, pixels[..., ::-1].copy()[..., ::-1]]

    async def awaited():
        async with AsyncClient(embedded.url) as client:
            return await asyncio.gather(*(client.prompt(source, **CLICK) for source in sources))

    with Client(embedded.url) as client:
        results = [api.prompt(source, **CLICK) for api in (client, segmenter) for source in sources]
        assert client.models() == segmenter.models()
    assert all(result == results[0] for result in [*results, *asyncio.run(awaited())])


def test_results_convert_and_draw(segmenter, coffee, tmp_path):
    result = segmenter.segment(coffee, **QUICK)
    masks, detections = result.to_array(), result.to_supervision()
    (tmp_path / "coco.json").write_text(json.dumps(result.to_coco("coffee.png")))
    coco = COCO(tmp_path / "coco.json")
    assert np.array_equal([coco.annToMask(annotation) for annotation in coco.anns.values()], masks)
    assert np.array_equal(detections.mask, masks)
    assert np.array_equal(detections.xyxy[:, 2:] - detections.xyxy[:, :2], [mask.bbox[2:] for mask in result.masks])
    cup = segmenter.prompt(coffee, **CLICK)
    changed = (np.asarray(cup.draw(coffee)) != skimage.data.coffee()).any(2)
    assert changed[cup.to_array()[0]].all()
    assert changed.sum() < 1.1 * cup.masks[0].area
    assert segmenter.prior(coffee, prior="vocus2").draw(coffee, 300).size == (300, 200)
    empty = segmenter.segment(np.zeros((20, 30, 3), np.uint8))
    assert (empty.to_array().shape, len(empty.to_supervision())) == ((0, 20, 30), 0)


def test_errors_are_typed(embedded, segmenter, coffee):
    for api in (Client(embedded.url), segmenter):
        with pytest.raises(BadInput, match=r"^sample: unknown field"):
            api.segment(coffee, sample=3)
        with pytest.raises(BadInput, match=r"^image: not an image") as caught:
            api.segment(b"text")
        assert caught.value.field == "image"
        with pytest.raises(ImageNotCached):
            api.prompt(image_id="0" * 32 + "-600x400", **CLICK)
    with pytest.raises(Unavailable, match="no answer"):
        Client(f"127.0.0.1:{free_port()}").models()


def test_the_client_sends_an_evicted_image_again(models, tmp_path):
    with Gateway(models=linked_copy(models, tmp_path, "sam_encoder_fast", "sam_decoder_fast"), cache_mb=32) as gateway:
        client = Client(gateway.url)
        first = client.prompt(fresh_photo(), **CLICK)
        for _ in range(13):
            client.prompt(fresh_photo(), **CLICK)
        assert client.prompt(image_id=first.image.id, **CLICK) == first
        assert gateway.metric("requests_total", status="404") == 1


def test_the_cli_walks_resumes_and_goes_on_past_bad_files(embedded, coffee, tmp_path):
    photos, cat = tmp_path / "photos", encode(skimage.data.chelsea(), "JPEG")
    (photos / "ünter ordner").mkdir(parents=True)
    files = {
        "a.png": coffee,
        "a.JPG": cat,
        "ünter ordner/a.png": coffee,
        "[bad].jpg": cat[:500],
        "._a.png": b"",
        "notes.txt": b"",
    }
    for name, contents in files.items():
        (photos / name).write_bytes(contents)
    out = photos / "out"
    command = [
        "segment",
        photos,
        "--out",
        out,
        "--cutouts",
        "--url",
        embedded.url,
        "--prior=grid",
        "--samples=9",
        "--quality=fast",
    ]
    assert "[bad].jpg: the file is damaged" in run_cli(*command, status=1)
    first = (out / "coco.json").read_text()
    coco = json.loads(first)
    assert [image["file_name"] for image in coco["images"]] == ["a.JPG", "a.png", "ünter ordner/a.png"]
    assert [annotation["id"] for annotation in coco["annotations"]] == list(range(1, len(coco["annotations"]) + 1))
    overlays = list(out.glob("overlays/**/*.jpg"))
    assert len(overlays) == 3
    areas = [(np.asarray(Image.open(path))[..., 3] > 0).sum() for path in out.glob("cutouts/**/*.png")]
    assert sorted(areas) == sorted(annotation["area"] for annotation in coco["annotations"])

    (photos / "[bad].jpg").unlink()
    overlays[0].unlink()
    before = embedded.metric("requests_total", route="/v1/segment")
    run_cli(*command)
    assert embedded.metric("requests_total", route="/v1/segment") == before + 1
    assert (out / "coco.json").read_text() == first


def test_the_engines_report_to_no_one():
    code = """
import os, sys
from segserve.runtime.engines import available_engines
assert len(available_engines("auto", 1)) >= 2
assert not [name for name in sys.modules if "telemetry" in name and "openvino" in name]
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    run(sys.executable, "-c", code)
