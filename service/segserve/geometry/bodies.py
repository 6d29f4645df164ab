"""The fixed part of an object, against which its doors and drawers are open or closed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from segserve.geometry.camera import DepthMap
from segserve.geometry.panels import Panel
from segserve.geometry.shapes import Shape
from segserve.geometry.surfaces import Patches, square_angle
from segserve.parts.detections import DIRECTIONS, FoundObject

PARALLEL = np.cos(np.radians(7))
# A patch of the carcass has one vote. A door may be ajar and a neighbour askew, so they have few, however large.
DOOR_VOTES, NEIGHBOUR_VOTES = 3, 8
NEIGHBOURHOOD_M, WALL_M = 0.3, 0.6
MIN_VOTES = 3
SURE = np.radians(2)
USUAL_DEPTH_M = {"microwave": 0.35, "doorway": 0.12, "storage": 0.45}
APPLIANCE_DEPTH_M = 0.6
_QUARTER_TURNS = Rotation.create_group("O").as_matrix().round()


@dataclass(frozen=True)
class Member:
    """One of an object's measured parts."""

    panel: Panel
    shape: Shape
    is_drawer: bool


@dataclass(frozen=True)
class Body:
    """An object's frame, and what is visible of it.

    Attributes:
        rotation: (3, 3), from the object's frame to the camera's.
        front: the normal of the face that opens.
        seen: whether anything but a single door says how the object stands.
        points: (N, 3) of the object, without its parts.
    """

    category: str
    rotation: np.ndarray
    front: np.ndarray
    seen: bool
    points: np.ndarray
    members: Sequence[Member]

    def box(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """The centre, the size, and whether the size from front to back was seen rather than taken as usual."""
        usual = USUAL_DEPTH_M.get(self.category, APPLIANCE_DEPTH_M)
        closed = [member.panel for member in self.members if member.panel.normal @ self.front > PARALLEL]
        corners = np.vstack([member.panel.corners for member in self.members])
        front_level = min([panel.centre @ self.front for panel in closed] or corners @ self.front)
        if len(self.points) > 10 and all(member.is_drawer for member in self.members):  # they may all be out
            front_level = min(front_level, np.sort(self.points @ self.front)[-1 - len(self.points) // 50] + 0.02)
        behind = front_level - self.points @ self.front
        points = self.points[(behind > -0.1) & (behind < 2 * usual)] @ self.rotation
        corners = (corners - np.outer(corners @ self.front - front_level, self.front)) @ self.rotation
        if len(points) > 10:
            corners = np.vstack([corners, np.sort(points, axis=0)[[len(points) // 50, -1 - len(points) // 50]]])
        low, high = corners.min(0), corners.max(0)
        centre, size = self.rotation @ (low + high) / 2, high - low
        axis = np.abs(self.front @ self.rotation).argmax()
        if deep := bool(size[axis] > usual / 2):
            return centre, size, deep
        centre -= self.front * (usual - size[axis]) / 2
        size[axis] = usual
        return centre, size, deep


def opening_face(found: FoundObject) -> np.ndarray:
    """The normal of the face that opens, in the object's own frame."""
    axis, backwards = divmod(DIRECTIONS.index(found.direction), 2)
    return np.eye(3)[axis] * (-1) ** backwards


def find_body(found: FoundObject, members: Sequence[Member], depth: DepthMap, patches: Patches) -> Body:
    """The network's rough rotation only chooses among the quarter turns of the measured one."""
    shape, panels = Shape(found.mask), [member.panel for member in members]
    weights, on_door = _votes(found, shape, members, patches)
    normals, doubts = np.array([p.normal for p in panels]), np.array([p.plane.doubt for p in panels])
    square = [m.panel for m in members if m.is_drawer or sum(p.plane is m.panel.plane for p in panels) > 1]
    surest = min(square or panels, key=lambda panel: (panel.plane.doubt, -panel.size_wh.prod()))
    # Drawers, and doors that lie in one plane, cannot be ajar.
    axes = surest.axes if square and surest.plane.doubt < SURE else _square_frame(surest.axes, patches, weights)
    face = opening_face(found)
    rotations = axes.T @ _QUARTER_TURNS
    fronts = rotations @ face
    likeness = (rotations * found.rotation).sum((1, 2)) / 2 + 0.7 * (fronts @ normals.T > PARALLEL).any(1)
    rotation = rotations[(likeness - (fronts @ panels[0].centre > 0)).argmax()]
    front = rotation @ face
    if (parallel := normals @ front > PARALLEL).any():  # panels are measured better than patches
        weighted = (doubts[parallel] + np.radians(0.3)) ** -2 @ normals[parallel]
        if parallel.sum() > 1 or weighted @ front > np.cos(np.radians(3)) * np.linalg.norm(weighted):
            rotation = Rotation.align_vectors(weighted, front)[0].as_matrix() @ rotation
    upright = np.abs(patches.normals @ panels[0].axes[1]) < 0.5  # floors and tops say nothing of a door's swing
    seen = parallel.sum() > 1 or weights[~on_door & (upright | (face[2] != 0))].sum() >= MIN_VOTES

    places = depth.places_in(shape.box_xyxy, 2000)
    places = places[shape.surely_holds(places)]
    for member in members:
        places = places[member.shape.inset(places) == 0]
    return Body(found.category, rotation, rotation @ face, bool(seen), depth.measured(places), members)


def _votes(
    found: FoundObject, shape: Shape, members: Sequence[Member], patches: Patches
) -> tuple[np.ndarray, np.ndarray]:
    """How much each patch says about the object's frame, and whether it is on one of its doors."""
    in_wall = found.category == "doorway"
    near, on_door = np.zeros((2, len(patches.places)), bool)
    for member in members:
        heights, outside = np.abs(member.panel.plane.heights(patches.points)), member.panel.beyond(patches.points)
        near |= np.maximum(outside, heights) < (WALL_M if in_wall else NEIGHBOURHOOD_M)
        if not member.is_drawer:
            on_door |= (member.shape.inset(patches.places) > 0) | ((heights < 0.01) & (outside < 0.03))
    own = shape.surely_holds(patches.places) | (near & in_wall)
    level, weights = np.abs(patches.normals @ found.rotation[:, 2]) > 0.7, own.astype(float)
    for group in (near & ~own & ~on_door & kind for kind in (level, ~level)):  # or the floor would drown the rest
        weights[group] = min(0.3, NEIGHBOUR_VOTES / max(group.sum(), 1))
    doors = sum(not member.is_drawer for member in members)
    return np.where(on_door, min(0.3, DOOR_VOTES * doors / max(on_door.sum(), 1)), weights), on_door


def _square_frame(axes: np.ndarray, patches: Patches, weights: np.ndarray) -> np.ndarray:
    """A panel's axes, turned about its up or its right if that squares them with more of the patches."""
    voting = weights > 0
    patches = Patches(patches.places[voting], patches.points[voting], patches.normals[voting])
    right, up, normal = axes
    frames = [axes]
    for hinge, across in ((up, right), (-right, up)):
        angles, square = patches.angles_about(normal, across, hinge)
        turn = Rotation.from_rotvec(hinge * square_angle(angles[square], weights[voting][square]))
        frames.append(axes @ turn.as_matrix().T)
    support = (np.abs(np.array(frames) @ patches.normals.T).max(1) > PARALLEL) @ weights[voting]
    support[0] += MIN_VOTES / 2
    return frames[support.argmax()]
