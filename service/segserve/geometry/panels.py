"""A part's front as a rectangle in space."""

from dataclasses import dataclass, replace

import numpy as np

from segserve.geometry.camera import DepthMap
from segserve.geometry.planes import Plane
from segserve.geometry.shapes import Shape
from segserve.geometry.surfaces import Patches, square_angle

# From the middle to each of `HINGES`, in a panel's right and up.
SIDES = np.array([[-1, 0], [1, 0], [0, 1], [0, -1]])
MAX_THICKNESS_M = 0.12
FLUSH_M, FLUSH_SHARE = 0.03, 0.75
OCCLUDER_M = 0.12  # a frame or a worktop stands out less than this
MIN_SIZE_M = 0.01


@dataclass(frozen=True)
class Panel:
    """A rectangle on `plane`.

    Attributes:
        axes: (3, 3), whose rows are right, up and the normal, as seen facing it.
        cut: for each of `HINGES`, whether that edge is beyond the photo.
        hidden: for each of `HINGES`, whether something in front covers that edge.
        flush: whether its surroundings lie in its plane.
    """

    plane: Plane
    axes: np.ndarray
    centre: np.ndarray
    size_wh: np.ndarray
    cut: np.ndarray
    hidden: np.ndarray
    flush: bool

    @property
    def normal(self) -> np.ndarray:
        return self.axes[2]

    @property
    def corners(self) -> np.ndarray:
        """Clockwise from the top left."""
        return self.at(np.array([[-1, 1], [1, 1], [1, -1], [-1, -1]]))

    def at(self, spots: np.ndarray) -> np.ndarray:
        """(..., 2) spots, from -1 to 1 along right and up -> (..., 3) points."""
        return self.centre + (spots * self.size_wh / 2) @ self.axes[:2]

    def local(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) points as metres right of, above and in front of the middle."""
        return (points - self.centre) @ self.axes.T

    def beyond(self, points: np.ndarray) -> np.ndarray:
        """(N,) how far points are outside the rectangle, sideways; negative within it."""
        return (np.abs(self.local(points)[:, :2]) - self.size_wh / 2).max(1)

    def from_behind(self, along: int) -> "Panel":
        """The same rectangle, if the camera sees its back: it has turned about right (`along` = 0) or up (1)."""
        signs, order = ([1, -1, -1], [0, 1, 3, 2]) if along == 0 else ([-1, 1, -1], [1, 0, 2, 3])
        return replace(self, axes=self.axes * np.c_[signs], cut=self.cut[order], hidden=self.hidden[order])


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.cross` of two vectors, in a tenth of its time."""
    (ax, ay, az), (bx, by, bz) = a.tolist(), b.tolist()
    return np.array([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def find_panel(shape: Shape, plane: Plane, depth: DepthMap, patches: Patches, up: np.ndarray) -> Panel:
    """`up` is a rough guess of the object's."""
    places = shape.outline()
    rays = depth.camera.rays(places)
    points = plane.meet(rays)
    at_border = ((places < shape.cell_wh) | (places > 1 - shape.cell_wh)).any(1)
    span = min(3, max(1, len(places) // 24))
    steps = np.roll(points, -span, 0) - np.roll(points, span, 0)
    real = ~(at_border | np.roll(at_border, span) | np.roll(at_border, -span))
    axes = _axes(plane.normal, steps[real], points.mean(0), patches, up)
    axes = _upright(axes, points.mean(0), up)

    outward = (places - places.mean(0)) / shape.cell_wh
    outward *= shape.cell_wh / np.abs(outward).max(1, keepdims=True).clip(1e-9)
    within, around = depth.points(places - outward), plane.heights(depth.points(places + 2 * outward))
    sunk = -plane.heights(within)
    on_edge = (sunk > 3 * plane.noise_m) & (sunk < MAX_THICKNESS_M)  # the mask takes in a thick door's side
    points[on_edge] = rays[on_edge] * within[on_edge, 2:]
    reaches = points @ axes[:2].T @ SIDES.T
    limits = _limits(reaches)
    size_wh = np.maximum(limits[::2] + limits[1::2], MIN_SIZE_M)
    centre = np.array([(limits[1] - limits[0]) / 2, (limits[2] - limits[3]) / 2, plane.level]) @ axes

    outermost = reaches > limits - np.minimum(0.02, size_wh.repeat(2) / 4)
    along = np.abs(steps @ axes[:2].T @ SIDES.T) < 0.4 * np.linalg.norm(steps, axis=1, keepdims=True)
    seen = outermost & along & real[:, None]
    cut = (outermost & at_border[:, None]).any(0) & (seen.sum(0) < 2)
    hidden = (outermost & (around > OCCLUDER_M)[:, None]).sum(0) > 0.7 * outermost.sum(0)
    around = around[real & np.isfinite(around)]
    flush = len(around) > len(places) / 2 and (np.abs(around) < FLUSH_M).mean() > FLUSH_SHARE
    return Panel(plane, axes, centre, size_wh, cut, hidden, bool(flush))


def _axes(normal: np.ndarray, steps: np.ndarray, middle: np.ndarray, patches: Patches, up: np.ndarray) -> np.ndarray:
    """Axes along the outline's straight runs. Floors, walls and the carcass vote too, and decide for a round door."""
    first = cross(np.eye(3)[np.abs(normal).argmin()], normal)
    first /= np.linalg.norm(first)
    second = cross(normal, first)
    edges, lengths = np.arctan2(steps @ second, steps @ first), np.linalg.norm(steps, axis=1)
    lengths /= max(lengths.sum(), 1e-9)
    squareness = abs(lengths @ np.exp(4j * edges))
    faces, square = patches.angles_about(first, second, normal)
    nearness = 1 / (1 + ((patches.points[square] - middle) ** 2).sum(1))
    weights = [lengths * squareness, 0.6 * nearness / (nearness.sum() + 10), [0.03]]
    angle = square_angle(np.hstack([edges, faces[square], np.arctan2(up @ second, up @ first)]), np.hstack(weights))
    right = np.cos(angle) * first + np.sin(angle) * second
    return np.array([right, cross(normal, right), normal])


def _upright(axes: np.ndarray, middle: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Of the four quarter turns, the one whose up is the object's and the picture's. A lid has only the second."""
    ups = SIDES @ axes[:2]
    seen = ups[:, :2] - ups[:, 2:] * middle[:2] / middle[2]
    best = ups[(ups @ up - seen[:, 1] / np.linalg.norm(seen, axis=1).clip(1e-9)).argmax()]
    return np.array([cross(best, axes[2]), best, axes[2]])


def _limits(reaches: np.ndarray) -> np.ndarray:
    """How far the rectangle reaches towards each side, without the outermost of that side's points."""
    ordered = np.sort(reaches, axis=0)[::-1]
    size_wh = np.maximum(ordered[0, ::2] + ordered[0, 1::2], MIN_SIZE_M)
    shares = size_wh[::-1].repeat(2) / (2 * size_wh.sum())
    return ordered[(0.25 * shares * len(ordered)).astype(int), range(4)]
