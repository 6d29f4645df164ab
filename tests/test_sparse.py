"""The sparse decoder: its sample of cells, its tracing of outlines, and its masks beside the whole decoder's."""

import json

import numpy as np
import pytest
from benchmarks.agreement import mask_iou
from hypothesis import given
from hypothesis import strategies as st

from segserve import Segmenter
from segserve.masks.crops import to_steps
from segserve.pipelines.sam import Subject, ask_sam, point_prompts
from segserve.pipelines.search import DOUBTFUL, TAIL_SCORE
from segserve.runtime.choice import Wish
from segserve.runtime.sparse import plainly_unsure
from segserve.runtime.sparse.sampling import FOR_SMALL_BOXES, sample_cells
from segserve.runtime.sparse.tracing import MIDDLE, Canvas
from segserve_export.networks.layers import z_order
from support import CUP, linked_copy

FAST = ("sam_encoder_fast", "sam_decoder_fast")
CLICK = np.array([1, -1])
fractions = st.floats(0, 1, width=32)


@given(st.lists(st.tuples(fractions, fractions), min_size=1, max_size=3), st.sampled_from([32, 64]), st.booleans())
def test_a_sample_stands_for_every_cell_once_and_is_finest_at_the_prompt(marks, side, as_box):
    points = np.array([*marks, (0, 0)], np.float32)
    labels = np.array([2, 3, -1] if as_box and len(marks) == 2 else [1] * len(marks) + [-1])
    cells, log_areas = sample_cells(points, labels, side, FOR_SMALL_BOXES)
    covered = np.zeros((side, side), int)
    for cell, size in zip(cells, np.exp(log_areas / 2).round().astype(int), strict=True):
        y, x = np.array(divmod(cell, side)) // size * size
        covered[y : y + size, x : x + size] += 1
    assert (covered == 1).all()
    assert len(cells) == {32: 265, 64: 448}[side]  # whatever the prompt, so that prompts can share a call
    x, y = np.minimum(points[0] * side, side - 1).astype(int)
    assert log_areas[cells == y * side + x].tolist() == [0]


def traced(field, point_xy, max_side=1):
    """What a canvas makes of (256, 256) logits, and how many cells it paints for that."""
    below = to_steps(field).astype(np.int8).ravel()[z_order(256, 2)].reshape(1, -1, 16).repeat(4, 0)
    points, painted = np.array([point_xy, (0, 0)], np.float32) / 256, []
    cells, _ = sample_cells(points, CLICK, 64, FOR_SMALL_BOXES)
    sketch = below[:, cells, MIDDLE]
    canvas = Canvas(lambda batch: painted.extend(batch) or below[:, batch], 64, cells, sketch, points, CLICK)
    return canvas.trace([2], max_side).get(2), len(painted)


@given(st.integers(0, 2**32))
def test_tracing_follows_a_winding_band_wherever_it_goes(seed):
    """It stays in the frame, which would cut its outline into pieces: one that no sample touches cannot be found."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:256, :256]
    middle = 128 + rng.uniform(0, 95) * np.sin(x / rng.uniform(40, 90) + rng.uniform(0, 6))
    field = (rng.uniform(3, 30) - np.abs(y - middle)).clip(-12, 12)
    grid, painted = traced(field, (40, middle[0, 40]))
    assert ((grid >= 0) == (field >= 0)).all()
    assert painted < 2048


def test_a_speck_is_found_in_one_call_and_a_large_mask_is_refused_without_any():
    y, x = np.mgrid[:256, :256]
    speck, large = (4 * (radius - np.hypot(x - 100, y - 61)) for radius in (0.9, 70))
    grid, painted = traced(speck, (100, 61), 0.25)
    assert (np.argwhere(grid >= 0).tolist(), painted) == ([[61, 100]], 64)
    assert traced(large, (100, 61), 0.25) == (None, 0)


@pytest.mark.parametrize(
    ("wish", "unsure", "choices"),
    [
        pytest.param(Wish("sam2", 1), 0.01, [0], id="a crisp first mask"),
        pytest.param(Wish("sam2", 1), 0.03, [2], id="else the best other"),
        pytest.param(Wish("sam1", 1), 0.03, [0], id="always the first in v1"),
        pytest.param(Wish("sam2", 2), 0.01, [2, 1], id="two"),
        pytest.param(Wish("sam2", 3, 0.6), 0.01, [2], id="only confident ones"),
        pytest.param(Wish("sam1", 3, 0), 0.01, [2, 1, 3], id="a negative confidence counts as zero"),
        pytest.param(Wish("sam2"), 0.01, [2, 1, 3, 0], id="all"),
    ],
)
def test_the_choice_among_four_masks(wish, unsure, choices):
    assert wish.choices(np.array([0.9, 0.5, 0.7, -0.1]), unsure) == choices


@pytest.mark.parametrize(
    ("near_zero", "inside", "area", "share"),
    [
        pytest.param(20, 80, 1, 0.041, id="a fifth of it in the band"),
        pytest.param(12, 88, 1, None, id="too near the bar"),
        pytest.param(12, 88, 4, 0.07, id="cells count by the area that they stand for"),
        pytest.param(5, 5, 1, None, id="too few to tell"),
    ],
)
def test_a_sketch_settles_only_a_plainly_soft_mask(near_zero, inside, area, share):
    counts = [near_zero, inside, 500]
    found = plainly_unsure(np.int8([1, 40, -40]).repeat(counts), np.repeat([area, 1.0, 1.0], counts))
    assert found == pytest.approx(share, abs=0.002)


def test_a_repository_without_pieces_gives_nearly_the_same_masks(segmenter, models, tmp_path, coffee):
    path = linked_copy(models, tmp_path, *FAST) / "manifest.json"
    manifest = json.loads(path.read_text())
    for info in manifest["releases"][str(manifest["current"])].values():  # as 0.3.0 wrote it
        del info["pieces"], info["graph_file"]
    path.write_text(json.dumps(manifest))
    prompts = [{"box": CUP}, {"box": [322, 228, 410, 328]}, {"points": [[290, 140]]}, {"points": [[150, 260]]}] * 2
    prompts.append({"box": CUP, "points": [[290, 140], [120, 260]], "labels": [1, 0]})
    with Segmenter(models=tmp_path) as older:
        whole, sparse = (api.prompt(coffee, prompts, quality="fast").to_array() for api in (older, segmenter))
    assert 0.98 < mask_iou(whole, sparse).mean() < 1


@pytest.mark.parametrize("per_prompt", [1, 3])
def test_skipping_unsure_masks_leaves_the_others(segmenter, coffee, per_prompt):
    options = {"prior": "grid", "samples": 36, "quality": "fast", "nms_iou": 1, "max_masks": 200}
    every, sure = (
        {
            (mask.prompt.points[0], mask.confidence): mask.to_array()
            for mask in segmenter.segment(coffee, masks_per_prompt=per_prompt, min_confidence=bar, **options).masks
        }
        for bar in (0, 0.8)
    )
    assert 0 < len({point for point, _ in sure}) < 36
    assert set(sure) == {key for key in every if key[1] >= 0.8} != set(every)
    assert min(mask_iou(mask, every[key]) for key, mask in sure.items()) > 0.99  # a far speck may be found, or not


def test_asking_for_small_masks_gives_the_small_ones(segmenter, coffee):
    service = segmenter.service
    subject = Subject.of(segmenter.wait(service.open(coffee)))
    prompts = point_prompts(np.array([[0.48, 0.35], [0.61, 0.7], [0.05, 0.05], [0.36, 0.65]]), subject.size_wh)
    filters = {"masks_per_prompt": 3, "min_confidence": 0.8}
    every, small = (
        segmenter.wait(ask_sam(service.backend, subject, prompts, "best", max_side=side, **filters))
        for side in (1, 0.25)
    )
    wanted = [mask for mask in every if max(mask.crop.logits.shape) <= 64]
    assert 0 < len(wanted) < len(every)
    assert max(max(mask.crop.logits.shape) for mask in small) <= 64
    for mask in wanted:
        assert max(mask.crop.shared_cells(o.crop) / max(mask.crop.cells, o.crop.cells) for o in small) > 0.9


def test_the_search_adds_masks_below_the_likely_ones_and_changes_none_of_those(segmenter, coffee):
    likely, plain, searched = (
        segmenter.segment(coffee, quality="fast", min_score=bar).masks for bar in (DOUBTFUL, TAIL_SCORE, 0)
    )
    assert searched[: len(likely)] == likely != []
    assert len(searched) > len(plain) + 10
    assert max(mask.score for mask in searched[len(likely) :]) <= TAIL_SCORE
