"""The poses that a gripper passes through while it opens a part."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from segserve.geometry.panels import cross

STEP_RADIANS, STEP_M = np.radians(3), 0.02


def grasp(handle_axis: np.ndarray, normal: np.ndarray) -> Rotation:
    """+z into the panel, and +x along the handle."""
    return Rotation.from_matrix(np.column_stack([handle_axis, cross(handle_axis, normal), -normal]))


def slide(point: np.ndarray, turn: Rotation, axis: np.ndarray, metres: float) -> np.ndarray:
    """(N, 7) poses, starting at `point` and `turn`."""
    positions = point + _steps(metres, STEP_M) * axis
    return np.hstack([positions, np.tile(turn.as_quat(), (len(positions), 1))])


def swing(point: np.ndarray, turn: Rotation, axis: np.ndarray, origin: np.ndarray, radians: float) -> np.ndarray:
    """(N, 7) poses, starting at `point` and `turn`."""
    turns = Rotation.from_rotvec(_steps(radians, STEP_RADIANS) * axis)
    return np.hstack([origin + turns.apply(point - origin), (turns * turn).as_quat()])


def _steps(total: float, step: float) -> np.ndarray:
    return np.linspace(0, total, math.ceil(total / step - 1e-9) + 1)[:, None]
