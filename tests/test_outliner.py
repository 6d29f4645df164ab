"""The network that mends rough outlines: its crops, its training, and what it does for the review."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file

from segserve.errors import BadInput
from segserve_export.heads import SHIPPED
from segserve_training.coco import Annotation
from segserve_training.coco import Image as ImageRecord
from segserve_training.outliner.examples import SQUARE, Batches, outlines_of, spoilt
from segserve_training.outliner.outlining import Outliner
from segserve_training.outliner.training import train_outliner
from segserve_training.outliner.views import SIDE, View, halvings
from segserve_training.parts.batches import pixels_of
from segserve_training.parts.sources import Picture, read_pictures
from segserve_training.review.mending import Mender
from segserve_training.review.simulation import Truth
from segserve_training.review.things import Thing, box_ring, overlaps
from segserve_training.scenes import write_scenes
from support import encode, run_cli

WEIGHTS = SHIPPED / "outliner.safetensors"


@given(st.integers(0, 2**32))
def test_a_view_centres_any_parallelogram_and_its_pixels_meet_its_mask(seed):
    rng = np.random.default_rng(seed)
    turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)[:, :2]
    ring = np.round(SQUARE * rng.uniform(10, 250, 2) @ turn + rng.uniform(400, 800, 2)).astype(np.float32)
    photo = cv2.fillPoly(np.zeros((1200, 1280, 3), np.uint8), [np.int32(ring * 2 - 1)], (255, 255, 255), shift=1)
    view = View.around([ring], (1280, 1200))
    painted, seen = view.paint([[ring]]) > 0, view.crop(halvings(photo))[..., 0] > 127
    assert (painted & seen).sum() / (painted | seen).sum() > 0.85
    assert np.argwhere(seen).mean(0) == pytest.approx((SIDE - 1) / 2, abs=1)
    assert 0.02 < painted.mean() < 0.27
    assert view.to_photo(np.argwhere(painted)[:, ::-1]).mean(0) == pytest.approx(ring.mean(0), abs=2)


def test_outlines_of_a_large_photo_are_taken_at_the_working_size():
    ring = [1024, 512, 3072, 512, 3072, 1536, 1024, 1536]
    door = Annotation(id=1, image_id=1, segmentation=[ring])
    photo = encode(Image.new("RGB", (4096, 2048)), "JPEG")
    picture = Picture(photo, ImageRecord(id=1, file_name="", width=4096, height=2048), [("door", door)], (0, 1, 0))
    (outline,) = outlines_of(picture)
    assert cv2.boundingRect(outline.rings[0]) == pytest.approx((256, 128, 512, 256), abs=1)
    assert Batches([picture])([0], np.random.default_rng(0)).wanted.any()


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    write_scenes(path := tmp_path_factory.mktemp("outliner") / "scenes.json", 12, "unseen", 64, 1)
    return path


@pytest.fixture(scope="module")
def cases(scenes):
    """A mender for each picture, and its true parts."""
    outliner = Outliner(WEIGHTS)
    return [
        (Mender(outliner, pixels_of(picture)), [thing for thing in Truth.of(picture).things if thing.is_part])
        for picture in read_pictures(scenes)
    ]


def test_spoilt_outlines_in_unseen_styles_are_mended(cases):
    rng, before, after = np.random.default_rng(0), [], []
    for mender, parts in cases:
        for part in parts:
            rough = part.outlined(spoilt([np.float32(ring) for ring in part.rings], mender.size_wh, rng))
            redrawn = mender.redrawn([rough.model_copy(update={"score": 0.5})])
            for ious, things in ((before, [rough]), (after, redrawn)):
                ious.append(overlaps(things, [part], mender.size_wh).max(initial=0))
    assert len(before) > 20
    assert np.mean(np.greater(after, 0.75)) > np.mean(np.greater(before, 0.75)) + 0.25


def test_a_missed_part_is_found_from_its_neighbours_shapes_but_not_from_a_click_alone(cases):
    ious = []
    for mender, (missed, *kept) in (case for case in cases if len(case[1]) > 2):
        click = Thing(label="door", rings=[box_ring([*np.mean(missed.rings[0], 0), 4, 4])])
        assert mender.search(click, [], [], 0) == []
        ious.append(overlaps(mender.search(click, [], kept, 0), [missed], mender.size_wh).max(initial=0))
    assert len(ious) > 3 and np.median(ious) > 0.75


def test_adapting_changes_the_weights_but_not_the_statistics(scenes, tmp_path):
    train_outliner(Batches(read_pictures(scenes)), out := tmp_path / "adapted.safetensors", 2, init=WEIGHTS)
    old, new = load_file(WEIGHTS), load_file(out)
    changed = {name for name in old if not old[name].equal(new[name])}
    assert len(changed) > 40 and not any("running_" in name for name in changed)
    with pytest.raises(BadInput, match="no door or drawer has a mask"):
        train_outliner(Batches([]), out, 2)


def test_the_command_trains_a_new_one(scenes, cases, tmp_path):
    run_cli("train", "outliner", scenes, "--out", out := tmp_path / "new.safetensors", "--steps", 2)
    assert [path.name for path in tmp_path.iterdir()] == [out.name]
    assert len(Outliner(out)([cases[0][0].pixels], [[SQUARE * 20 + 100]])) == 1
