"""A compliant gripper that follows a path while it holds a handle, in MuJoCo's dynamics."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from segserve_training.scenes.kit import Part
from segserve_training.scenes.views import View
from segserve_training.scenes.world import World

# isort: split
import mujoco  # after the scenes, which choose its backend

MAX_MISS_M, MAX_TILT = 0.03, math.radians(30)  # from the handle's centre line, and from the panel's normal
STIFFNESS_N_M, STIFFNESS_NM_RAD = 800.0, 8.0
MAX_FORCE_N, MAX_TORQUE_NM = 40.0, 4.0
SPEED_M_S, SPEED_RAD_S, SETTLE_S = 0.1, 0.4, 0.5
OPEN_ANGLE, OPEN_SHARE = math.radians(60), 2 / 3
OPENED = "opened"


@dataclass(frozen=True)
class Attempt:
    """`outcome` is `OPENED` or the cause of failure; `opening` is the joint's position at the end."""

    outcome: str
    opening: float = 0.0


def pull(world: World, view: View, part: Part, path: np.ndarray) -> Attempt:
    """Grasps the closed part at the first of these (N, 7) poses in the camera's frame, and follows the others.

    The hand is rigid on the handle, and a spring in position and orientation joins it to the commanded pose.
    """
    world.set_openings({})
    positions = view.position + path[:, :3] @ view.rotation.T
    turns = Rotation.from_matrix(view.rotation) * Rotation.from_quat(path[:, 3:])
    if _miss(world, part, positions[0]) > MAX_MISS_M:
        return Attempt("off the handle")
    panel = world.rotation(part.body)
    if turns[0].apply((0, 0, 1)) @ panel[:, 1] < math.cos(MAX_TILT):
        return Attempt("gripper askew")
    grasp = (positions[0] - world.locate(part.body)) @ panel
    body, joint = world.data.body(part.body.name), world.data.joint(part.body.name)
    goal = OPEN_ANGLE if part.hinge else OPEN_SHARE * part.travel
    for position, wanted in zip(*_commands(positions, turns, panel, world.model.opt.timestep), strict=True):
        mujoco.mj_step1(world.model, world.data)
        if joint.qpos[0] >= goal:
            return Attempt(OPENED, joint.qpos[0])
        now = body.xmat.reshape(3, 3)
        hand = body.xpos + now @ grasp
        force = STIFFNESS_N_M * (position - hand)
        torque = STIFFNESS_NM_RAD * Rotation.from_matrix(wanted @ now.T).as_rotvec()
        if np.linalg.norm(force) > MAX_FORCE_N:
            return Attempt("grip lost to force", joint.qpos[0])
        if np.linalg.norm(torque) > MAX_TORQUE_NM:
            return Attempt("grip lost to torque", joint.qpos[0])
        body.xfrc_applied = [*force, *(torque + np.cross(hand - body.xipos, force))]
        mujoco.mj_step2(world.model, world.data)
    return Attempt("path too short", joint.qpos[0])


def _miss(world: World, part: Part, point: np.ndarray) -> float:
    """The distance to the nearest handle on the part's front."""
    distances = [math.inf]
    for handle in part.handles:
        axes = world.rotation(handle.body)
        if axes[:, 1] @ world.rotation(part.body)[:, 1] > 0:
            along, *across = (point - world.locate(handle.body, handle.point)) @ axes
            distances.append(math.hypot(max(abs(along) - handle.length / 2, 0), *across))
    return min(distances)


def _commands(positions: np.ndarray, turns: Rotation, panel: np.ndarray, step_s: float) -> tuple[np.ndarray, ...]:
    """At each time step: where the hand should be, and the orientation that this asks of the panel."""
    if len(positions) < 2:
        return positions, panel[None]
    moving = np.linalg.norm(np.diff(positions, axis=0), axis=1) / SPEED_M_S
    turning = (turns[1:] * turns[:-1].inv()).magnitude() / SPEED_RAD_S
    arrivals = np.append(0, np.maximum(moving, turning).clip(step_s).cumsum())
    times = np.arange(0, arrivals[-1] + SETTLE_S, step_s).clip(max=arrivals[-1])
    places = np.stack([np.interp(times, arrivals, values) for values in positions.T], 1)
    return places, (Slerp(arrivals, turns)(times) * turns[0].inv()).as_matrix() @ panel
