"""The simulated gripper opens parts along true paths, and fails along wrong ones."""

import math
from functools import cache
from itertools import count

import numpy as np
import pytest
from benchmarks.closed_loop import attempt, trials
from benchmarks.gripper import OPENED, pull
from scipy.spatial.transform import Rotation

from segserve.part_results import Parts
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.views import View
from segserve_training.scenes.world import World

KINDS = {
    "cabinet door": lambda piece, part: piece.category == "storage" and part.hinge == "left",
    "drawer": lambda piece, part: not part.hinge,
    "oven door": lambda piece, part: piece.category == "oven" and part.hinge,
    "room door": lambda piece, part: piece.category == "doorway" and part.height > 1.9,
    "lid": lambda piece, part: piece.direction == "+z",
}


@cache
def example(kind):
    for seed in count():
        world = World(Dice(seed), "unseen")
        for piece in world.pieces:
            for part in piece.parts:
                if part.handles and KINDS[kind](piece, part):
                    camera = Rotation.from_rotvec((-1.7, 0.2, 0.3)).as_matrix()
                    return world, View(np.array([0.3, -2, 1.2]), camera, 500, (640, 480), part), part


def path_of(world, view, part, sign=1, shift=0.0, offset=(0, 0, 0), share=1.0, slide=False, turn=True):
    """The true path, or one with the hinge shifted by panel widths or the grasp offset in the panel's frame."""
    world.set_openings({})
    joint, handle, panel = world.data.joint(part.body.name), part.handles[0], world.rotation(part.body)
    start = world.locate(handle.body, handle.point) + panel @ offset
    hand = Rotation.from_matrix(world.rotation(handle.body) @ [[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    steps = np.linspace(0, sign * share, 16)[:, None]
    if part.hinge and not slide:
        swing, origin = Rotation.from_rotvec(steps * math.pi / 2 * joint.xaxis), joint.xanchor.copy()
        origin += shift * part.free_side * part.width * panel[:, 0]
        points = origin + swing.apply(start - origin)
    else:
        swing, points = Rotation.identity(16), start - steps * (0.4 if slide else part.travel) * panel[:, 1]
    hands = Rotation.from_matrix(view.rotation.T) * (swing if turn else Rotation.identity(16)) * hand
    return np.hstack([view.to_camera(points), hands.as_quat()])


@pytest.mark.parametrize("kind", KINDS)
def test_the_true_path_opens(kind):
    world, view, part = example(kind)
    result = pull(world, view, part, path_of(world, view, part))
    assert result.outcome == OPENED
    assert result.opening == pytest.approx(math.radians(60) if part.hinge else part.travel * 2 / 3, rel=0.02)


@pytest.mark.parametrize(
    ("kind", "flaw", "outcome"),
    [
        pytest.param("room door", {"shift": 0.02, "offset": (0, 0, 0.02)}, OPENED, id="small errors"),
        pytest.param("room door", {"shift": 0.3}, "grip lost to force", id="hinge line far off"),
        pytest.param("cabinet door", {"shift": 1, "sign": -1}, "grip lost", id="wrong hinge"),
        pytest.param("cabinet door", {"sign": -1}, "grip lost to force", id="door's wrong sign"),
        pytest.param("drawer", {"sign": -1}, "grip lost to force", id="drawer's wrong sign"),
        pytest.param("oven door", {"slide": True}, "grip lost", id="door taken for a drawer"),
        pytest.param("room door", {"turn": False}, "grip lost to torque", id="wrist does not turn"),
        pytest.param("drawer", {"offset": (0, 0, 0.035)}, "off the handle", id="beside the handle"),
        pytest.param("drawer", {"share": 0.5}, "path too short", id="stops early"),
    ],
)
def test_flawed_paths(kind, flaw, outcome):
    world, view, part = example(kind)
    assert pull(world, view, part, path_of(world, view, part, **flaw)).outcome.startswith(outcome)


def test_a_gripper_that_faces_away_cannot_grasp():
    world, view, part = example("drawer")
    path = path_of(world, view, part)
    path[:, 3:] = (Rotation.from_quat(path[:, 3:]) * Rotation.from_rotvec((math.pi, 0, 0))).as_quat()
    assert pull(world, view, part, path).outcome == "gripper askew"


def test_replies_are_matched_to_the_target():
    trial = next(trials(0))
    label, (width, height) = trial.label, trial.view.size_wh
    found = {key: label[key] for key in ("bbox", "area", "segmentation")} | {"score": 1, "object": 0, "handles": []}
    found |= {"category": trial.view.target.category, "motion": {"type": label["motion"]["type"]}}
    path = path_of(trial.world, trial.view, trial.view.target).tolist()

    def outcome(*parts):
        image = {"id": "x", "width": width, "height": height}
        return attempt(
            trial, Parts.model_validate({"image": image, "objects": [], "parts": parts, "models": {}})
        ).outcome

    assert outcome() == "not found"
    assert outcome(found | {"unknown": {"path": "no depth"}}) == "no path (no depth)"
    assert outcome(found | {"path": path}) == OPENED
