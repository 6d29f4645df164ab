"""The synthetic scenes' labels against the rendered pixels and MuJoCo's own joints."""

import json
import sys

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from segserve.errors import BadInput
from segserve.masks.rle import decode_rle
from segserve.parts.detections import OBJECTS
from segserve_training.parts.labels import labelled_objects
from segserve_training.parts.sources import read_pictures
from segserve_training.scenes import write_scenes
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.kit import Kit, Part, Piece
from segserve_training.scenes.labels import annotate
from segserve_training.scenes.sensors import sense_depth
from segserve_training.scenes.stage import stage
from segserve_training.scenes.styles import UNSEEN_HANDLES, UNSEEN_PANELS
from segserve_training.scenes.views import choose_view
from segserve_training.scenes.world import World
from support import run


@pytest.fixture(scope="module")
def shots():
    made = []
    for seed in range(24):
        world = World(dice := Dice(seed), ("train", "unseen")[seed % 2])
        view = choose_view(world, dice)
        render = stage().render(world, view, world.palette.backdrop(world.indoors))
        made.append((world, view, render, {label["id"]: label for label in annotate(world, view, render.owners)}))
    return made


def labelled(shots, kind):
    """Each thing that is clearly in view, with the 3D points of its own pixels."""
    for world, view, render, labels in shots:
        for number, label in labels.items():
            if isinstance(thing := world.things[number - 1], kind) and not label["iscrowd"]:
                rows, columns = np.nonzero(decode_rle(label["segmentation"]))
                fx, fy, cx, cy = view.intrinsics
                rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(len(rows))], 1)
                yield world, view, thing, label, rays * render.depth_m[rows, columns, None]


def test_every_pixel_of_an_objects_mask_lies_in_its_box(shots):
    """One pixel that anti-aliasing had given to the wrong thing would lie outside."""
    checked = 0
    for world, _, piece, label, points in labelled(shots, Piece):
        assert np.linalg.norm(label["size"]) == pytest.approx(label["diagonal"], abs=1e-4)
        assert label["size"][0] == pytest.approx(piece.width, abs=0.07)
        if not any(world.data.joint(part.body.name).qpos[0] for part in piece.parts):
            local = Rotation.from_quat(label["pose"][3:]).inv().apply(points - label["pose"][:3])
            assert (np.abs(local) < np.divide(label["size"], 2) + 0.002).all()
            checked += 1
    assert checked > 20


def test_depth_lies_on_the_labelled_plane(shots):
    shares = []
    for world, view, part, label, points in labelled(shots, Part):
        middle = view.to_camera(world.locate(part.body))
        if middle @ label["normal"] < -0.5 * np.linalg.norm(middle):  # it faces the camera
            heights = (points - middle) @ label["normal"]
            assert heights.max() < 0.11
            shares.append(np.mean(np.abs(heights) < 0.0002))
    assert len(shares) > 50
    assert np.median(shares) > 0.4  # the rest are mouldings and handles
    assert np.mean(np.array(shares) > 0.05) > 0.9


def test_masks_nest_and_handles_are_where_their_pixels_are(shots):
    checked = 0
    for _, _, _, labels in shots:
        for label in labels.values():
            mask = decode_rle(label["segmentation"])
            assert (mask.sum(), list(cv2.boundingRect(mask.astype(np.uint8, order="C")))) == (
                label["area"],
                label["bbox"],
            )
            if "parent" in label:
                assert decode_rle(labels[label["parent"]]["segmentation"])[mask].all()
    for _, _, handle, label, points in labelled(shots, object):
        if "point" in label:
            offsets = points - label["point"]
            along = offsets @ label["axis"]
            assert np.abs(along).max() < handle.length + 0.06
            assert np.median(np.linalg.norm(offsets - np.outer(along, label["axis"]), axis=1)) < 0.12
            checked += 1
    assert checked > 50


def test_moving_the_real_joint_matches_the_labelled_motion(shots):
    seen = set()
    for world, view, part, label, _ in list(labelled(shots, Part)):
        state = {other: world.data.joint(other.body.name).qpos[0] for other in world.parts}
        motion, probes = label["motion"], np.array([(0.1, 0, 0.2), (-0.3, 0.1, 0), (0, 0, 0)])
        before = view.to_camera(world.locate(part.body, probes))
        world.set_openings({part: motion["opening"] + 0.1})
        after = view.to_camera(world.locate(part.body, probes))
        world.set_openings(state)
        step, origin = 0.1 * np.array(motion["axis"]), motion["origin"]
        expected = origin + Rotation.from_rotvec(step).apply(before - origin) if part.hinge else before + step
        np.testing.assert_allclose(after, expected, atol=1e-4)
        if part.height < 1.9 and len(part.handles) < 2:  # only room doors are pushed
            assert (after[2] - before[2]) @ label["normal"] > 0
        if part.hinge in ("left", "right"):
            right = np.cross((0, 0, 1) @ view.rotation, label["normal"])
            assert (origin - before[2]) @ right == pytest.approx(part.width / 2 * -part.free_side, abs=1e-3)
        seen.add(motion["hinge"])
    assert seen >= {None, "left", "right", "bottom"}


def test_all_kinds_occur_and_handles_are_far_from_their_hinges():
    worlds = [World(Dice(seed), "train") for seed in range(60)]
    assert {piece.category for world in worlds for piece in world.pieces} == set(OBJECTS)
    doors = [part for world in worlds for part in world.parts if part.free_side and part.handles]
    assert len(doors) > 100
    assert np.mean([door.handles[0].body.position[0] * door.free_side > 0 for door in doors]) > 0.98


def test_unseen_styles_are_disjoint_from_training():
    designs = {}
    for styles in ("train", "unseen"):
        kit = Kit(Dice(0), styles, (), toy=False)
        designs[styles] = {(style.panel, style.handle) for style in (kit.style() for _ in range(400))}
    assert not {name for pair in designs["train"] for name in pair} & (UNSEEN_PANELS | UNSEEN_HANDLES)
    assert all(panel in UNSEEN_PANELS or handle in UNSEEN_HANDLES for panel, handle in designs["unseen"])


def test_depth_noise_is_like_a_sensors():
    depth = np.tile(np.repeat(np.float32([1, 3, 0, 9]), 160), (480, 1))
    sensed = sense_depth(depth, Dice(0))
    near, far = (band[band > 0] for band in (sensed[:, :150], sensed[:, 170:310]))
    assert (near.mean(), far.mean()) == pytest.approx((1000, 3000), abs=3)
    assert 0.5 < near.std() < 3 and 6 < far.std() / near.std() < 12
    assert np.diff(np.unique(far)).min() > 5  # quantised
    assert 0.8 * 480 * 150 < near.size < 480 * 150  # holes
    edge = sensed[:, 159:161]
    assert (edge == 0).mean() > 0.3 and ((edge > 1200) & (edge < 2800)).any()
    assert not sensed[:, 320:].any()


def test_files_do_not_depend_on_the_workers_and_training_reads_them(tmp_path):
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos" / "one.png"), np.full((40, 60, 3), 99, np.uint8))
    for name, workers in (("a", 1), ("b", 2)):
        write_scenes(tmp_path / f"{name}.json", 5, "train", 3, workers, True, tmp_path / "photos")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    files = sorted((tmp_path / "a").iterdir())
    assert len(files) == 10
    assert all(file.read_bytes() == (tmp_path / "b" / file.name).read_bytes() for file in files)
    coco = json.loads((tmp_path / "a.json").read_text())
    images = {annotation["id"]: annotation["image_id"] for annotation in coco["annotations"]}
    assert len(images) == len(coco["annotations"])
    assert all(images[a["parent"]] == a["image_id"] for a in coco["annotations"] if "parent" in a)
    for image in coco["images"]:
        depth = cv2.imread(str(tmp_path / "a" / image["depth_file_name"]), cv2.IMREAD_UNCHANGED)
        assert (depth.dtype, depth.shape) == (np.uint16, (image["height"], image["width"]))
    assert all(len(labelled_objects(picture).labels) for picture in read_pictures(tmp_path / "a.json"))


@pytest.mark.parametrize(
    ("field", "value"), [("count", 0), ("styles", "rococo"), ("workers", 0), ("backgrounds", "empty folder")]
)
def test_bad_arguments_are_named(tmp_path, field, value):
    with pytest.raises(BadInput) as caught:
        write_scenes(tmp_path / "x.json", **{"count": 1, field: tmp_path if field == "backgrounds" else value})
    assert caught.value.field == field


def test_torch_can_be_used_after_the_renderer_is_loaded():
    run(sys.executable, "-c", "import segserve_training.scenes, torch._dynamo")
