from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rooms import FIRST_PART, GRID, Front, Room
from segserve.geometry.measure import MAX_PARTS
from segserve.masks.crops import MaskCrop
from segserve.parts.detections import HINGES, Detections, Handle

DOOR, ROOM_DOOR = (0, 0, 0.5, 0.7), (0, 0, 0.85, 2)
DRAWERS = [(0, 0.205 * n, 0.6, 0.205 * n + 0.2) for n in range(3)]


def degrees(a, b):
    return np.degrees(np.arccos(np.clip(np.dot(a, b), -1, 1)))


def check(room, result, number=0, sign=1):
    """The joint is the true one, and a gripper on the path stays on the moving handle."""
    front, part = room.fronts[number], result.parts[number]
    motion, axis, path = part.motion, room.to_camera @ front.axis * sign, np.array(part.path)
    assert motion.hinge == front.hinge
    assert degrees(motion.axis, axis) < 5
    assert motion.opening == pytest.approx(abs(front.opening), abs=0.09 if front.hinge else 0.02)
    if front.hinge:
        assert np.linalg.norm(np.cross(motion.origin - room.point(front.origin), axis)) < 0.05
    openings = front.opening + sign * np.linspace(0, motion.range[1] - motion.opening, len(path))
    truth = room.point(np.array([front.move(front.grip, opening) for opening in openings]))
    errors = np.linalg.norm(path[:, :3] - truth, axis=1)
    assert errors[0] < 0.03
    assert errors.max() < 0.08
    for pose, opening in ((path[0], openings[0]), (path[-1], openings[-1])):
        inward, along = (
            room.to_camera @ (front.move(front.grip + step, opening) - front.move(front.grip, opening))
            for step in ([-1, 0, 0], np.eye(3)[front.half.argmax()])
        )
        x, _, z = Rotation.from_quat(pose[3:]).as_matrix().T
        assert degrees(z, inward) < 6 or np.dot(part.normal, z) > 0.99
        assert abs(x @ along) > 0.99


def explains_every_null(result):
    assert "NaN" not in result.model_dump_json() and "nan" not in repr(result.model_dump(exclude={"segmentation"}))
    for part in result.parts:
        fields = part.model_dump()
        nulls = {name for name, value in fields.items() if value is None}
        nulls |= {f"motion.{name}" for name, value in fields["motion"].items() if value is None}
        nulls |= {f"handles.{name}" for handle in fields["handles"] for name, value in handle.items() if value is None}
        assert nulls == part.unknown.keys()
    for thing in result.objects:
        assert (thing.pose is None) == ("pose" in thing.unknown)


@settings(max_examples=25)
@given(st.sampled_from([*HINGES, None]), st.integers(-45, 45), st.integers(0, 35), st.integers(-25, 25))
def test_a_closed_part_opens_about_its_true_joint_from_any_view(hinge, azimuth, elevation, roll):
    room = Room([Front(DOOR, hinge)], azimuth=azimuth, elevation=elevation, roll=roll, distance=1.4)
    result = room.measure()
    check(room, result)
    explains_every_null(result)


@pytest.mark.parametrize(
    ("front", "view"),
    [
        pytest.param(Front(DOOR, "left", 0.3), {}, id="ajar"),
        pytest.param(Front(DOOR, "right", 1.0), {"azimuth": 35}, id="half open"),
        pytest.param(Front(DOOR, "bottom", 0.6), {"elevation": 5}, id="flap"),
        pytest.param(Front(DOOR, "top", 0.4), {"elevation": 0}, id="lifted"),
        pytest.param(Front(DOOR, "left", glazed=True), {}, id="glass"),
        pytest.param(Front((0, 0, 0.5, 0.5), "left", round=True), {"roll": 15}, id="round"),
        pytest.param(Front(DOOR, "right", standoff=-0.006), {}, id="flat handle"),
        pytest.param(Front(DOOR, "top"), {"elevation": -50, "azimuth": 0}, id="steep view"),
        pytest.param(Front(DOOR, "left"), {"aim": (0, 0.6)}, id="cut below"),
        pytest.param(Front(DOOR, "left"), {"extras": [((0.3, 0, 0), (0.4, 0.3, 0.3))]}, id="occluded corner"),
        pytest.param(Front(DOOR, "left"), {"noise": 0}, id="perfect depth"),
    ],
)
def test_hard_doors(front, view):
    room = Room([front], **view)
    check(room, room.measure())


def test_standing_ajar_outweighs_the_network_and_a_door_may_show_its_back():
    room = Room([Front(DOOR, "left", 0.5)])
    found = room.detections({"left": 0.03, "right": 0.95, "top": 0.01, "bottom": 0.01})
    found.parts[0].handles.clear()
    assert room.measure(found).parts[0].motion.hinge == "left"
    room = Room([Front(DOOR, "left", 1.3)], azimuth=55, distance=2)
    motion = room.measure().parts[0].motion
    assert (motion.hinge, motion.opening) == ("left", pytest.approx(1.3, abs=0.1))
    assert degrees(motion.axis, room.to_camera @ room.fronts[0].axis) < 5


@pytest.mark.parametrize(
    "fronts",
    [
        pytest.param([Front(DRAWERS[0]), Front(DRAWERS[1]), Front(DRAWERS[2], opening=0.15)], id="one drawer out"),
        pytest.param([Front(DOOR, opening=0.2)], id="the only drawer out"),
        pytest.param([Front(DOOR, "left", 0.3), Front((0.505, 0, 1, 0.7), "right")], id="one of two doors"),
    ],
)
def test_openings_are_measured_against_the_rest_of_the_object(fronts):
    room = Room(fronts, azimuth=35, elevation=20)
    result = room.measure()
    for number in range(len(fronts)):
        check(room, result, number)
    pose = np.array(result.objects[0].pose)
    assert np.linalg.norm(pose[:3] - room.point(room.middle)) < 0.07
    assert (Rotation.from_quat(pose[3:]) * Rotation.from_matrix(room.to_camera).inv()).magnitude() < 0.07


@pytest.mark.parametrize(
    ("level", "opening", "swing"),
    [(0, 0, "pull"), (-0.1, 0, "push"), (-0.04, 0, None), (0, 0.5, "pull"), (-0.1, -0.5, "push")],
)
def test_a_room_door_swings_as_the_evidence_says(level, opening, swing):
    room = Room([Front(ROOM_DOOR, "left", opening, level=level)], "doorway", -10, 5, distance=2.7, noise=0.001)
    result = room.measure()
    (part,) = result.parts
    explains_every_null(result)
    assert part.motion.swing == swing
    assert ("motion.axis" in part.assumed) == bool(swing and not opening)
    if swing:
        check(room, result, sign=1 if swing == "pull" else -1)
    else:
        assert "pushed or pulled" in part.unknown["path"]
        assert part.motion.origin and part.handles[0].point


def test_a_low_doorway_is_a_hatch_however_deep_it_is_set():
    (part,) = Room([Front(DOOR, "left", level=-0.08)], "doorway", -10, 5, noise=0.001).measure().parts
    assert part.motion.swing == "pull"
    assert "hatch" in part.assumed["motion.axis"]


def test_a_hinge_outside_the_photo_has_no_origin():
    result = Room([Front(DOOR, "left")], azimuth=0, aim=(1, 0)).measure()
    explains_every_null(result)
    assert result.parts[0].motion.axis
    assert "outside the photo" in result.parts[0].unknown["motion.origin"]


def test_handles_that_depth_or_the_network_misses():
    room = Room([Front(DOOR, "left")], noise=0.001)
    found = room.detections()
    found.parts[0].handles.clear()
    check(room, result := room.measure(found))
    assert result.parts[0].handles[0].score == 0
    room.depth[room.labels == FIRST_PART + 1] = np.nan
    assert room.measure(found).parts[0].unknown["path"] == "no handle was found"
    check(room, result := room.measure())
    assert {"handles[0].point", "path"} <= result.parts[0].assumed.keys()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda depth, rng: None, "no depth"),
        (lambda depth, rng: depth * 0, "too sparse"),
        (lambda depth, rng: depth * (rng.random(depth.shape) < 0.02), "too sparse"),
        (lambda depth, rng: depth + rng.normal(0, 0.12, depth.shape), "nois"),
        (lambda depth, rng: rng.uniform(0.5, 4, depth.shape), "nois"),
    ],
)
def test_useless_depth_leaves_the_flat_answer(spoil, reason):
    room = Room([Front(DOOR, "right")])
    room.depth = spoil(room.depth, room.rng)
    result = room.measure()
    explains_every_null(result)
    assert result.parts[0].motion.hinge == "right"
    assert reason in result.parts[0].unknown["normal"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("category", ["storage", "doorway"])
def test_arbitrary_detections_give_a_complete_reply_with_bounded_work(category):
    room = Room([Front(DOOR, "left", 0.4)], category)
    found, rng, parts = room.detections(), room.rng, []
    for number in range(2 * MAX_PARTS):
        grid, (x, y), size = (
            np.full((GRID, GRID), -9, np.int8),
            rng.integers(0, GRID, 2),
            rng.choice([1, 3, 30, 200], 2),
        )
        window = grid[y : y + size[0], x : x + size[1]]
        window[:] = rng.integers(-2 * (number % 3), 9, window.shape)
        window[0, 0] = 0
        mask = MaskCrop.from_grid(grid, (GRID, GRID))
        boxes = np.sort(rng.random((number % 7, 2, 2)).round(1), axis=1).reshape(-1, 4)
        handles = [Handle(box, 0.1, mask) for box in boxes]
        kind = ("door", "drawer")[number % 2]
        parts.append(
            replace(found.parts[0], category=kind, mask=mask, box_xyxy=mask.relative_box_xyxy(), handles=handles)
        )
    result = room.measure(Detections(found.objects, parts))
    explains_every_null(result)
    assert any(part.path for part in result.parts)
    assert "best parts" in result.parts[-1].unknown["normal"]
