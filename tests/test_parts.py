"""`parts` with the shipped weights, through every way in."""

import asyncio
import base64
import json

import numpy as np
import pytest
import skimage.data
from PIL import Image

from segserve import AsyncClient, Client, Parts, Segmenter
from segserve.errors import BadInput
from segserve_training.parts.evaluation import depth_path, find_parts, read_truth, to_predictions
from segserve_training.parts.metrics import score_parts
from segserve_training.scenes import write_scenes
from support import encode, linked_copy, post, run_cli


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenes") / "unseen.json"
    write_scenes(path, 6, "unseen", 5, 1, True, None)
    return path


@pytest.fixture(scope="module")
def results(scenes, embedded):
    with Client(embedded.url) as client:
        return find_parts(client, read_truth(scenes))


@pytest.fixture(scope="module")
def frame(scenes, results):
    """The photo, depth file, intrinsics and reply of the scene with the most paths."""
    dataset = read_truth(scenes)
    image = max(dataset.coco.images, key=lambda image: sum(bool(part.path) for part in results[image.id].parts))
    assert any(part.path for part in results[image.id].parts)
    return dataset.path(image), depth_path(dataset, image), image.intrinsics, results[image.id]


def assert_alike(result, expected):
    """Engines differ in the last digits, so a doubtful part may come and go."""
    best = next(part for part in expected.parts if part.path)
    twin = min(result.parts, key=lambda part: np.abs(np.subtract(part.bbox, best.bbox)).sum())
    assert (twin.category, twin.motion.hinge) == (best.category, best.motion.hinge)
    assert twin.motion.axis == pytest.approx(best.motion.axis, abs=0.05)
    assert twin.motion.origin == pytest.approx(best.motion.origin, abs=0.03)


def test_quality_on_unseen_furniture(scenes, results):
    dataset = read_truth(scenes)
    scores = score_parts(dataset, to_predictions(results, dataset))["mask"]
    assert scores.opd["PDet"] > 80
    assert np.mean([match.within(0.05) for match in scores.matches]) > 0.65


def test_quality_on_photos_without_doors(segmenter):
    for photo in (skimage.data.chelsea(), skimage.data.rocket(), np.full((60, 80, 3), 200, np.uint8)):
        result = segmenter.parts(photo)
        assert (result.objects, result.parts) == ([], [])


def test_both_runtimes_answer_json_with_base64_files(http, frame):
    photo, depth, intrinsics, expected = frame
    files = {name: base64.b64encode(path.read_bytes()).decode() for name, path in (("image", photo), ("depth", depth))}
    header = {"frame_id": "0042", "stamp": {"sec": 1700000000, "nanosec": 999999999}}
    reply = http.post("/v1/parts", json=files | header | {"intrinsics": intrinsics, "mask_format": "polygon"})
    assert header.items() <= reply.json().items()
    assert "geometry" in reply.headers["server-timing"]
    assert_alike(Parts(**reply.json()), expected)


def test_without_depth_nulls_are_sent_with_their_reason(http, frame):
    reply = post(http, "parts", frame[0].read_bytes()).json()
    for part in reply["parts"]:
        assert (part["normal"], part["path"], part["motion"]["origin"]) == (None, None, None)
        assert part["unknown"]["motion.origin"] == "no depth"
        assert (part["motion"]["hinge"] is None) == (part["category"] == "drawer")
        assert reply["objects"][part["object"]]["pose"] is None
    assert reply["parts"]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({}, "intrinsics"),
        ({"intrinsics": "[500, 500, 300]"}, "intrinsics"),
        ({"intrinsics": "[500, 500, 300, 200]", "depth_scale": "1"}, "depth"),
        ({"intrinsics": "[500, 500, 300, 200]", "stamp": "now"}, "stamp"),
    ],
)
def test_bad_requests_name_their_field(http, coffee, fields, field):
    files = {"image": coffee, "depth": encode(np.full((40, 60), 1500, np.uint16))}
    reply = http.post("/v1/parts", data=fields, files=files)
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_arrays_in_process_and_asynchronously(segmenter, embedded, frame):
    photo, depth, (fx, fy, cx, cy), expected = frame
    millimetres = np.array(Image.open(depth))
    assert_alike(segmenter.parts(photo, millimetres / 1000, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])), expected)

    async def ask():
        async with AsyncClient(embedded.url) as client:
            return await client.parts(photo, millimetres, frame[2])

    assert asyncio.run(ask()) == expected


def test_a_repository_without_the_model_says_how_to_add_it(models, tmp_path, coffee):
    with (
        Segmenter(models=linked_copy(models, tmp_path, "unet")) as local,
        pytest.raises(BadInput, match="segserve export"),
    ):
        local.parts(coffee)


def test_the_command_pairs_depth_with_photos_and_skips_what_it_cannot_use(embedded, frame, tmp_path):
    photo, depth, intrinsics, expected = frame
    (folder := tmp_path / "in").mkdir()
    for name, source in {"a_color.jpg": photo, "a_depth.png": depth, "b.jpg": photo, "c.jpg": photo}.items():
        (folder / name).write_bytes(source.read_bytes())
    (folder / "c.npy").write_text("damaged")
    options = ["--depth", folder, "--intrinsics", ",".join(map(str, intrinsics)), "--url", embedded.url]
    output = run_cli("parts", folder, "--out", tmp_path, "--urdf", "--opd", *options, status=1)
    assert "2 could not be read" in output
    assert Parts.model_validate_json((tmp_path / "results/a_color.json").read_text()) == expected
    assert Image.open(tmp_path / "overlays/a_color.jpg").size == Image.open(photo).size
    assert (tmp_path / "urdf/a_color.urdf").read_text() == expected.to_urdf()
    assert len(json.loads((tmp_path / "opd.json").read_text())) == len(expected.parts)
