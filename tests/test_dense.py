"""What the dense heads share in training."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segserve_export.heads import load_head, save_head
from segserve_export.networks.adapters import add_adapters, merge_adapters
from segserve_training.coco import Annotation, Image
from segserve_training.dense import augment
from segserve_training.dense.assignment import assign
from segserve_training.dense.objects import objects_of

TRIANGLE = [40, 30, 280, 60, 90, 210]


def test_a_place_learns_only_the_object_that_it_fits_best():
    overlaps, places = torch.tensor([[0.9, 0.5] + [0] * 5, [0.6, 0.8] + [0] * 5]), torch.arange(7).repeat(2, 1)
    which, place, quality = assign(
        overlaps, torch.ones(2, 7), overlaps > 0, places, torch.zeros(2, dtype=torch.long), 7
    )
    assert (which.tolist(), place.tolist(), quality.tolist()) == ([0, 1], [0, 1], pytest.approx([0.9, 0.8]))


def triangle(mirror):
    pixels = cv2.fillPoly(np.zeros((240, 320, 3), np.uint8), [np.reshape(TRIANGLE, (3, 2))], (255, 255, 255))
    image = Image(id=1, file_name="a.jpg", width=320, height=240)
    objects = objects_of([Annotation(image_id=1, segmentation=[TRIANGLE])], image, np.zeros((1, 1)))
    return augment.Piece(pixels[:, ::-1], augment.mirrored(objects)) if mirror else augment.Piece(pixels, objects)


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_an_objects_box_and_centre_follow_its_pixels(seed, mirror, mosaic):
    nothing = augment.Piece(np.zeros((50, 90, 3), np.uint8), triangle(False).objects.map(lambda values: values[:0]))
    pieces = [triangle(mirror), *[nothing] * 3 * mosaic]
    rng = np.random.default_rng(seed)
    view = augment.random_view([pieces[n] for n in rng.permutation(len(pieces))], 300, rng)
    y, x = np.nonzero(view.pixels[..., 0] > 100)
    if len(view.objects.weights):
        assert view.objects.boxes_xyxy[0] * 300 == pytest.approx([x.min(), y.min(), x.max(), y.max()], abs=45)
        assert view.objects.centres_xy[0] * 300 == pytest.approx([x.mean(), y.mean()], abs=10)
    else:
        assert len(x) < 0.2 * 300**2


def test_a_cropped_mask_gets_the_box_of_what_is_left():
    lower = augment.moved(triangle(False).objects, np.array([0, 0.5, 1, 1]))
    assert lower.boxes_xyxy[0] * [320, 120, 320, 120] == pytest.approx([65, 0, 204, 90], abs=12)


def test_stored_adapters_give_the_fine_tuned_backbone(tmp_path):
    def backbone():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.ReLU(), torch.nn.Linear(6, 3))

    tuned, plain, inputs = backbone(), backbone(), torch.randn(5, 4)
    adapters = add_adapters(tuned, 2)
    assert torch.equal(tuned(inputs), plain(inputs))
    tuned(inputs).sum().backward()
    torch.optim.SGD(adapters.parameters(), 0.1).step()
    assert not torch.allclose(tuned(inputs), plain(inputs), atol=0.1)
    save_head(tmp_path / "head.safetensors", torch.nn.Linear(3, 1), "owis", adapters)
    assert set(merge_adapters(plain, load_head(tmp_path / "head.safetensors", "owis")[0])) == {"weight", "bias"}
    assert torch.allclose(tuned(inputs), plain(inputs), atol=0.01)
