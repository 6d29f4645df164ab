import asyncio
import json
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.spatial.transform import Rotation
from transformers import Dinov2Config, Dinov2Model

from segserve.errors import BadInput
from segserve.images import open_photo
from segserve.masks.boxes import box_iou
from segserve.parts import dense, detect_parts
from segserve.parts.assembly import assemble
from segserve.parts.detections import HINGES, OBJECTS, PARTS
from segserve.parts.poses import rotation_from_axes, towards
from segserve.priors.base import Scene
from segserve.runtime.embedded import EmbeddedRuntime
from segserve.settings import Settings
from segserve_export import repository
from segserve_export.heads import load_head
from segserve_training.parts import batches, labels
from segserve_training.parts.guesses import guess_part
from segserve_training.parts.labelme import read_labelme
from segserve_training.parts.sources import read_negatives, read_pictures
from segserve_training.parts.training import Recipe, mixture, train_parts

SIZE_WH = (200, 160)
FACING_CAMERA = Rotation.from_matrix([[0, 1, 0], [0, 0, -1], [-1, 0, 0]])  # +x towards the camera, +z up
# Name, box, grey level and other fields.
FRIDGE = [
    ("fridge", (20, 10, 150, 140), 90, {"pose": [0, 0, 2, *FACING_CAMERA.as_quat()], "direction": "+x"}),
    ("door", (26, 16, 60, 128), 220, {"parent": 0, "motion": {"hinge": "left"}}),
    ("drawer", (94, 96, 70, 48), 160, {"parent": 0}),
    ("handle", (66, 60, 14, 36), 20, {}),
]


def write_coco(path, things, **image_fields):
    """One photo of grey rectangles, and its labels."""
    pixels, names, annotations = np.zeros((*SIZE_WH[::-1], 3), np.uint8), [thing[0] for thing in things], []
    for number, (name, (x, y, width, height), grey, fields) in enumerate(things):
        pixels[y : y + height, x : x + width] = grey
        outline = [[x, y, x + width, y, x + width, y + height, x, y + height]]
        place = {"id": number, "image_id": 1, "category_id": names.index(name), "bbox": [x, y, width, height]}
        annotations.append(place | {"segmentation": outline} | fields)
    cv2.imwrite(str(path.with_suffix(".png")), pixels)
    image = {"id": 1, "file_name": f"{path.stem}.png", "width": SIZE_WH[0], "height": SIZE_WH[1], **image_fields}
    categories = [{"id": names.index(name), "name": name} for name in set(names)]
    path.write_text(json.dumps({"images": [image], "annotations": annotations, "categories": categories}))
    return path


def targets(path):
    return labels.labelled_objects(read_pictures(path)[0])


def fractions(box_xywh):
    return (np.reshape(box_xywh, (2, 2)).cumsum(0) / SIZE_WH).ravel()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a network that has learned one picture by heart, on a small random backbone."""
    folder = tmp_path_factory.mktemp("parts")
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(
        folder / "dino"
    )
    recipe = Recipe(steps=80, frozen=True, dino=str(folder / "dino"), cells=14)
    pictures = read_pictures(write_coco(folder / "fridge.json", FRIDGE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "MOSAIC_SHARE", 0)
        train_parts([pictures], [], folder / "parts.safetensors", recipe, folder / "cache")
    return folder


def test_what_is_learned_comes_back_from_the_exported_network(trained):
    models = trained / "models"
    release = repository.export(models, {"parts": str(trained / "parts.safetensors")}, "tensorrt", fill=False)
    assert 0 < release.models["parts"].parity["fp16_relative_error"] < 0.02

    async def detect():
        settings, photo = Settings(models=models), open_photo(trained / "fridge.png", None)
        async with EmbeddedRuntime(settings) as backend:
            return await backend.run(photo.id, lambda runtime: detect_parts(Scene(photo, runtime, settings), 0.3))

    found = asyncio.run(detect())
    (fridge,), (door, drawer) = found.objects, sorted(found.parts, key=lambda part: part.category)
    assert (fridge.category, fridge.direction, door.category, drawer.category) == ("fridge", "+x", "door", "drawer")
    assert (HINGES[door.hinge_scores.argmax()], door.object, drawer.handles) == ("left", 0, [])
    assert (Rotation.from_matrix(fridge.rotation) * FACING_CAMERA.inv()).magnitude() < 0.25
    for thing, (_, box, _, _) in zip((fridge, door, drawer, door.handles[0]), FRIDGE, strict=True):
        assert box_iou(thing.box_xyxy, fractions(box)) > 0.7
        assert box_iou(thing.mask.relative_box_xyxy(), fractions(box)) > 0.6


def test_fine_tuning_on_labelme_files_starts_from_a_checkpoint(trained, tmp_path):
    shutil.copy(trained / "fridge.png", tmp_path)
    shape = {"label": "Door", "points": [[26, 16], [86, 144]], "shape_type": "rectangle", "flags": {"right": True}}
    (tmp_path / "fridge.json").write_text(json.dumps({"imagePath": "fridge.png", "shapes": [shape]}))
    assert targets(tmp_path).labels[0, [labels.CLASS, labels.HINGE]].tolist() == [0, HINGES.index("right")]
    start, out = trained / "parts.safetensors", tmp_path / "tuned.safetensors"
    recipe = Recipe(start, steps=2, batch_size=2, frozen=False)
    train_parts([read_pictures(tmp_path)] * 2, read_negatives(tmp_path), out, recipe, tmp_path)
    (before, _), (after, details) = load_head(start, "parts"), load_head(out, "parts")
    assert details["cells"] == 14
    assert not before["adapters.0.up"].any()
    assert after["adapters.0.up"].any()
    assert 0 < (after["parts.layers.1.weight"] - before["parts.layers.1.weight"]).abs().max() < 0.005


def test_mosaics_of_features_keep_their_labels_in_place(tmp_path):
    def store(path, mirrored):
        """Features that are the photo's grey levels."""
        grey = cv2.imread(str(path))[:, :: -1 if mirrored else 1].copy()
        maps = {name: torch.tensor(cv2.resize(grey, (n, n))) for name, n in (("tokens", 40), ("pixels", 320))}
        save_file(maps, stored := tmp_path / f"{mirrored}.safetensors")
        return stored

    pictures = read_pictures(write_coco(tmp_path / "a.json", FRIDGE[1:2]))
    batch = batches.CachedBatches(pictures, 40, SimpleNamespace(store=store), [True])(
        [0] * 40, np.random.default_rng(0)
    )
    tokens, pixels = (tensor[:, 0].float() for tensor in batch.inputs)
    assert max(len(parts.weights) for parts in batch.groups[1]) > 1
    for grey in (tokens, torch.nn.functional.avg_pool2d(pixels, 8)):
        assert grey.numpy()[batch.surfaces > 0.9].mean() > 205  # the door is 220, on black


def test_mirroring_swaps_the_hinge_and_the_facing(tmp_path):
    turned = (Rotation.from_euler("y", 0.5) * FACING_CAMERA).as_quat()
    things = [("oven", (50, 30, 100, 100), 90, {"pose": [0, 0, 2, *turned], "direction": "-y"}), *FRIDGE[1:]]
    objects = targets(write_coco(tmp_path / "a.json", things))
    mirror = labels.mirrored_parts(objects)
    assert objects.labels[:3, labels.CATEGORY].tolist() == [OBJECTS.index("oven")] * 3
    assert (objects.labels[:, labels.HINGE].tolist(), mirror.labels[:, labels.HINGE].tolist()) == (
        [-1, 0, -1, -1],
        [-1, 1, -1, -1],
    )
    assert objects.labels[1, labels.AXES] == pytest.approx([-np.cos(0.5), 0, np.sin(0.5), 0, -1, 0], abs=1e-5)
    assert mirror.labels[1, labels.AXES] == pytest.approx([np.cos(0.5), 0, np.sin(0.5), 0, -1, 0], abs=1e-5)


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3), st.floats(0, 0.9), st.floats(0, 0.9))
def test_a_rotation_survives_being_stated_for_the_view_towards_it(vector, x, y):
    rotation, box = Rotation.from_rotvec(vector), np.array([x, y, x + 0.1, y + 0.1])
    view = towards(box, SIZE_WH, np.array([100, 100, 0, 0]))
    ray = view.apply([0, 0, 1])
    assert ray[:2] / ray[2] == pytest.approx([(x + 0.05) * 2, (y + 0.05) * 1.6])
    axes = (view.inv() * rotation).as_matrix().T[::2].ravel()
    assert rotation_from_axes(axes * 0.4, view) == pytest.approx(rotation.as_matrix(), abs=1e-6)


@pytest.mark.parametrize(
    ("box", "handles", "expected"),
    [
        pytest.param([0.1, 0.1, 0.3, 0.6], [], ("door", None), id="tall"),
        pytest.param([0.1, 0.1, 0.6, 0.3], [], ("drawer", None), id="wide"),
        pytest.param([0.1, 0.1, 0.4, 0.4], [], (None, None), id="square"),
        pytest.param([0.1, 0.8, 0.6, 1.0], [], (None, None), id="wide, but cut by the photo's edge"),
        pytest.param([0.1, 0.1, 0.4, 0.4], [[0.2, 0.2, 0.3, 0.22]], ("drawer", None), id="handle in the middle"),
        pytest.param([0.1, 0.1, 0.4, 0.4], [[0.35, 0.2, 0.37, 0.3]], ("door", "left"), id="handle on the right"),
    ],
)
def test_shape_and_handles_class_a_cabinet_door(box, handles, expected):
    assert guess_part(np.array(box), np.reshape(handles, (-1, 4)), 1, True) == expected


def test_doordetect_labels_are_partial_and_poor_sam_masks_are_dropped(tmp_path):
    sliver = {"mask_source": "sam", "segmentation": [[100, 20, 110, 20, 110, 80, 100, 80]]}
    things = [("door", (10, 10, 60, 140), 200, {"mask_source": "sam"}), ("cabinet door", (100, 20, 60, 60), 90, sliver)]
    path = write_coco(tmp_path / "a.json", things)
    objects = targets(path)
    assert read_pictures(path)[0].trust == (0, 0.5, 0)
    assert [OBJECTS[int(n)] for n in objects.labels[:, labels.CATEGORY]] == ["doorway", "storage"]
    assert objects.labels[:, labels.CLASS].tolist() == [PARTS.index("door"), labels.UNKNOWN]
    assert objects.masks.any((1, 2)).tolist() == [True, False]
    assert objects.boxes_xyxy[1] == pytest.approx(fractions(things[1][1]))
    assert read_pictures(write_coco(path, things, exhaustive=["parts", "handles"]))[0].trust == (0, 1, 1)


@pytest.mark.parametrize(
    ("origin", "axis", "hinge"),
    [([0.8, 0.9, 2], [0, -1, 0], "right"), ([-0.8, 0, 2], [0, 1, 0], "left"), ([3, 0.8, 2], [1, 0, 0], "bottom")],
)
def test_an_opd_axis_gives_the_hinge_side(tmp_path, origin, axis, hinge):
    door = ("door", (60, 40, 80, 80), 200, {"motion": {"type": "rotation", "origin": origin, "axis": axis}})
    path = write_coco(tmp_path / "a.json", [door], camera={"intrinsic": [100, 0, 0, 0, 100, 0, 100, 80, 1]})
    assert HINGES[int(targets(path).labels[0, labels.HINGE])] == hinge


def test_a_folder_of_negatives_needs_no_stated_sizes(tmp_path):
    write_coco(tmp_path / "a.json", FRIDGE)
    (picture,) = read_negatives(tmp_path)
    assert labels.labelled_objects(picture).boxes_xyxy.shape == (0, 4)


def test_bad_labels_are_named(tmp_path):
    with pytest.raises(BadInput, match="no label that we train on"):
        read_pictures(write_coco(tmp_path / "a.json", [("cat", (1, 1, 9, 9), 9, {})]))
    with pytest.raises(BadInput, match=r"annotation 0 .*middle is not one of left"):
        targets(write_coco(tmp_path / "a.json", [("door", (1, 1, 9, 9), 9, {"motion": {"hinge": "middle"}})]))
    (tmp_path / "a.png").unlink()
    with pytest.raises(BadInput, match=r"a\.png, which does not exist"):
        read_pictures(tmp_path / "a.json")


def test_labelme_samples_load_or_name_the_unusable_shape(data, tmp_path):
    folder = data / "formats/labelme"
    assert [region.label for region in read_labelme(folder / "2011_000006.json")[2]].count("sofa") == 1
    photo, size_wh, _ = read_labelme(folder / "apc2016_obj3.json")
    assert open_photo(photo, None).size_wh == size_wh
    with pytest.raises(BadInput, match=r'shape 5 \("line"\) is a line'):
        read_labelme(folder / "primitives.json")
    file = json.loads((folder / "primitives.json").read_text())
    file["shapes"] = [shape for shape in file["shapes"] if shape["shape_type"] in ("circle", "mask")]
    (tmp_path / "a.json").write_text(json.dumps(file))
    circle, mask = read_labelme(tmp_path / "a.json")[2]
    assert circle.bbox_xywh[2] == pytest.approx(2 * np.linalg.norm(np.diff(file["shapes"][0]["points"], axis=0)), abs=2)
    assert mask.bbox_xywh[:2] == pytest.approx(file["shapes"][1]["points"][0], abs=1)


def test_each_source_has_the_same_share_of_an_epoch():
    counts = np.bincount(mixture([range(18), range(2)], range(4)))
    assert counts.tolist() == [1] * 18 + [9, 9] + [1] * 4


@pytest.mark.parametrize(
    ("said", "column", "handle_logit", "expected"),
    [
        pytest.param("door", 16, 2, "drawer", id="a side-hinged door with its handle in the middle"),
        pytest.param("door", 21, 2, "door", id="a door with its handle at one end"),
        pytest.param("drawer", 21, 2, "door", id="a drawer with its handle at one end"),
        pytest.param("drawer", 16, -3, "drawer", id="a faint handle, which is the only one"),
    ],
)
def test_the_handle_has_a_say_in_the_class(said, column, handle_logit, expected):
    outputs = [np.zeros((sum(np.square(dense.level_sides(kind, 16))), dense.CHANNELS[kind])) for kind in dense.KINDS]
    for output, reach in zip(outputs, (1, 6, 0.5), strict=True):
        output[:, dense.SCORE], output[:, dense.SIDES], output[:, dense.MIX] = -9, np.log(reach / dense.REACH), 1
    sure_of = [dense.SCORE, dense.CATEGORY.start, dense.HINGE.start, dense.CLASS.start + PARTS.index(said)]
    outputs[1][16 * 32 + 16, sure_of], outputs[2][16 * 32 + column, dense.SCORE] = 9, handle_logit
    (part,) = assemble([*outputs, np.ones((64, 64, 24))], SIZE_WH, 0.3).parts
    assert (part.category, len(part.handles)) == (expected, 1)


def test_parts_without_an_object_share_one_where_they_touch():
    outputs = [np.zeros((sum(np.square(dense.level_sides(kind, 16))), dense.CHANNELS[kind])) for kind in dense.KINDS]
    for output in outputs:
        output[:, dense.SCORE], output[:, dense.SIDES], output[:, dense.MIX] = -9, np.log(2 / dense.REACH), 1
        output[:, dense.CATEGORY.start : dense.CATEGORY.start + 1] = 9
    outputs[1][[8 * 32 + 4, 8 * 32 + 8, 24 * 32 + 24], dense.SCORE] = 3, 1, 2  # boxes of 4 x 4 places
    outputs[2][[8 * 32 + 9, 30 * 32 + 2], dense.SCORE] = 2
    found = assemble([*outputs, np.ones((64, 64, 24))], SIZE_WH, 0.3)
    assert [(part.object, len(part.handles)) for part in found.parts] == [(0, 0), (1, 0), (0, 1)]
    assert found.objects[0].box_xyxy * 32 == pytest.approx([2.5, 6.5, 10.5, 10.5])
    assert found.objects[0].mask.cells == 16 * 8
