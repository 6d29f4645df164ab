import asyncio
from unittest import mock

import cv2
import numpy as np
import pytest
import skimage.data
from benchmarks.agreement import mask_iou
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from scipy import ndimage

from segserve.images import open_photo
from segserve.masks import nms
from segserve.masks.crops import MaskCrop, expand, stability, to_steps
from segserve.masks.polygons import to_polygons
from segserve.masks.rle import decode_rle, to_rle, to_runs
from segserve.options import SegmentOptions
from segserve.pipelines import segment as pipeline
from segserve.pipelines.auto import Candidates
from segserve.pipelines.replies import Found
from segserve.priors.base import Scene
from segserve.priors.sampling import sample_points
from segserve.runtime.protocol import SamMask
from segserve.runtime.triton import wire
from segserve.settings import Settings

seeds = st.integers(0, 2**32 - 1)
sides = st.integers(1, 300)


def blobs(seed, side=32):
    random = np.random.default_rng(seed)
    smooth = cv2.resize(random.normal(random.uniform(-1.5, 1), 1, (5, 5)), (side, side), interpolation=cv2.INTER_CUBIC)
    return (smooth * 60).clip(-128, 127).astype(np.int8)


@given(seeds, sides, sides, st.sampled_from([32, 21.3]))
def test_runs_equal_bilinear_enlargement(seed, width, height, extent_h):
    logits = blobs(seed)
    at = np.meshgrid((np.arange(height) + 0.5) * extent_h / height - 0.5, (np.arange(width) + 0.5) * 32 / width - 0.5)
    exact = ndimage.map_coordinates(expand(logits), at, order=1, mode="nearest").T
    runs = to_runs(MaskCrop.from_grid(logits, (32, extent_h)), (width, height))
    ours, clear = decode_rle(runs.to_coco()), np.abs(exact) > 1e-2
    assert np.array_equal(ours[clear], exact[clear] > 0)
    canonical = coco_mask.encode(np.asfortranarray(ours, np.uint8))
    assert runs.to_coco()["counts"] == canonical["counts"].decode()
    assert np.array_equal(runs.to_array(), ours)
    assert runs.area == ours.sum()
    assert list(runs.bbox_xywh) == coco_mask.toBbox(canonical).tolist()


@given(seeds)
def test_polygons_fill_to_the_same_mask(seed):
    crop, size_wh = MaskCrop.from_grid(blobs(seed), (32, 32)), (400, 300)
    filled, exact = (
        decode_rle(to_rle(to_polygons(crop, size_wh), size_wh)),
        decode_rle(to_runs(crop, size_wh).to_coco()),
    )
    assert (filled ^ exact).sum() <= 0.01 * exact.sum() + 40


def test_polygons_keep_holes_and_pieces():
    logits = np.full((32, 32), -50, np.int8)
    logits[2:20, 2:20], logits[24:30, 24:30] = 50, 50
    logits[5:9, 5:9], logits[12:16, 12:16] = -50, -50
    polygons = to_polygons(MaskCrop.from_grid(logits, (32, 32)), (320, 320))
    filled = decode_rle(to_rle(polygons, (320, 320)))
    assert len(polygons) == 2
    assert [filled[n, n] for n in (30, 70, 105, 140, 220, 270)] == [True, False, True, False, False, True]


@given(seeds, st.floats(0.05, 0.95))
def test_suppression_equals_the_plain_algorithm(seed, max_iou):
    grids = [np.roll(blobs(seed + n // 3), n % 3, 1) for n in range(12)]
    grids = [grid for grid in grids if (grid >= 0).any()]
    scores, kept = np.random.default_rng(seed).random(len(grids)), []
    for n in np.argsort(-scores):
        if all(mask_iou(grids[n] >= 0, grids[other] >= 0) <= max_iou for other in kept):
            kept.append(n)
    with mock.patch.object(nms, "ROWS", 5):
        assert nms.suppress([MaskCrop.from_grid(grid, (32, 32)) for grid in grids], scores.tolist(), max_iou) == kept


def test_stability_compares_thresholds_of_one_logit():
    assert stability(np.array([[-9, -8, 0, 7, 8, 100]], np.int8)) == pytest.approx(2 / 5)


@given(seeds, st.integers(0, 12), st.floats(0, 0.9))
def test_points_obey_floor_and_radius(seed, radius, floor):
    heat = np.random.default_rng(seed).random((30, 40)).astype(np.float32)
    points = sample_points(heat, 20, floor, radius, seed)
    x, y = (points * (40, 30)).astype(int).T
    gaps = np.maximum(abs(x - x[:, None]), abs(y - y[:, None]))[np.triu_indices(len(x), 1)]
    assert (heat[y, x] >= floor).all()
    assert (gaps > radius).all()
    assert np.array_equal(points, sample_points(heat, 20, floor, radius, seed))
    if len(x) < 20:  # only because nothing is left
        rows, columns = np.nonzero(heat >= floor)
        assert (np.maximum(abs(columns[:, None] - x), abs(rows[:, None] - y)).min(1) <= radius).all()


def test_points_are_drawn_in_proportion():
    heat = np.array([[1, 0.25, 0]], np.float32)
    firsts = [int(sample_points(heat, 1, 0, 0, seed)[0, 0] * 3) for seed in range(1000)]
    assert np.bincount(firsts, minlength=3) / 1000 == pytest.approx([0.8, 0.2, 0], abs=0.04)


@given(seeds)
def test_masks_cross_the_wire_unchanged(seed):
    masks = [SamMask(MaskCrop.from_grid(blobs(seed + n), (32, 20.5)), n, 0.5, 0.25) for n in range(4)]
    for sent, got in zip(
        masks, wire.masks_from_message(*wire.unpack(wire.pack(*wire.masks_to_message(masks)))), strict=True
    ):
        assert np.array_equal(sent.crop.logits, got.crop.logits)
        assert (sent.crop.window_xyxy, sent.crop.extent_wh, sent.prompt) == (
            got.crop.window_xyxy,
            got.crop.extent_wh,
            got.prompt,
        )


@given(st.floats(-200, 200, width=32))
def test_int8_steps_keep_a_logit_s_sign_and_size(logit):
    step = to_steps(np.array([logit])).astype(np.int8)
    assert expand(step)[0] == pytest.approx(logit, abs=0.07 + 0.07 * abs(logit))
    assert (step[0] >= 0) == (logit >= 0)


@pytest.mark.parametrize("hole", [pytest.param(0, id="the whole photo"), pytest.param(8, id="a backdrop")])
def test_a_mask_of_the_surroundings_is_hidden_and_does_not_raise_the_default_min_score(monkeypatch, hole):
    whole, corner = np.full((2, 16, 16), 99, np.int8)
    corner[4:] = whole[4 : 4 + hole, 4 : 4 + hole] = -99

    async def candidates(*_):
        found = [Found(MaskCrop.from_grid(grid, (16, 16)), 1) for grid in (whole, corner)]
        return Candidates(found, lambda: None, np.ones(2))

    monkeypatch.setattr(pipeline, "find_candidates", candidates)
    monkeypatch.setattr(pipeline, "auto_scores", lambda *_: np.array([0.9, 0.05]))
    monkeypatch.setattr(pipeline, "sam_label", lambda *_: "sam")
    scene = Scene(open_photo(skimage.data.coffee(), None), None, Settings())
    assert [mask.score for mask in asyncio.run(pipeline.segment(scene, "", SegmentOptions())).masks] == [0.05]
    chosen = asyncio.run(pipeline.segment(scene, "", SegmentOptions(min_score=0.02))).masks
    assert [mask.score for mask in chosen] == ([0.9, 0.05] if hole else [0.05])  # the whole photo is never an object
