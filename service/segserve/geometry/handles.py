"""Where to grasp: a handle's point and long direction, from what stands out of the panel."""

from dataclasses import dataclass

import cv2
import numpy as np

from segserve.geometry.camera import DepthMap
from segserve.geometry.panels import Panel
from segserve.geometry.shapes import Shape
from segserve.parts.detections import Handle

MIN_STANDOFF_M, USUAL_STANDOFF_M, MAX_STANDOFF_M = 0.008, 0.03, 0.13
HALF_GRIP_M = 0.005  # the camera sees a handle's skin, and a gripper closes on its middle
LOST_M, OVERHANG_M = 0.08, 0.003
MIN_POINTS = 4
ELONGATED = 1.5
SNAP = np.cos(np.radians(30))
MAX_SHARE = 0.15  # of its part, for a handle that is found in depth


@dataclass(frozen=True)
class Grip:
    """`axis` is None for a knob. `measured` is False where the handle had no depth of its own."""

    point: np.ndarray
    axis: np.ndarray | None
    measured: bool


def find_grip(handle: Handle, panel: Panel, depth: DepthMap) -> Grip:
    plane, middle = panel.plane, handle.box_xyxy.reshape(2, 2).mean(0, keepdims=True)
    places = depth.places_in(handle.box_xyxy + np.array([-1, -1, 1, 1]) / np.tile(depth.size_wh, 2), 1000)
    points = depth.points(places)
    heights = plane.heights(points)
    own = Shape(handle.mask).inset(places) > 0 if handle.mask else np.ones(len(places), bool)
    own = own if own.sum() >= MIN_POINTS else np.ones(len(places), bool)
    outline = panel.local(plane.meet(depth.camera.rays(places[own])))[:, :2]

    raised = (heights > max(MIN_STANDOFF_M, 2.5 * plane.noise_m)) & (heights < MAX_STANDOFF_M)
    raised &= panel.beyond(points) < OVERHANG_M  # its box may take in the floor, a worktop or the next handle
    if (raised & own).sum() >= max(MIN_POINTS, raised.sum() / 3):
        raised &= own
    if raised.sum() >= max(MIN_POINTS, 0.08 * own.sum()):
        top = _quantiles(heights[raised], 0.7)
        bar = panel.local(points[raised & (heights > 0.65 * top)])  # without its posts, and pixels that fly
        spot = _quantiles(bar[:, :2], [0.05, 0.95]).mean(0)
        axis = _long_axis(bar[:, :2] if len(bar) > own.sum() / 5 or not handle.mask else outline, panel)
        height = float(_quantiles(bar[:, 2], 0.5))
        along = np.zeros(2) if axis is None else panel.axes[:2] @ axis
        seen = panel.local(plane.meet(depth.camera.rays(places[own]), height))[:, :2] @ along
        ends = bar[:, :2] @ along
        if handle.mask and np.ptp(ends) < np.ptp(seen) - LOST_M:  # depth missed a stretch that the mask holds
            ends = seen
        spot += along * ((ends.min() + ends.max()) / 2 - along @ spot)
        return Grip(panel.centre + np.append(spot, height - HALF_GRIP_M) @ panel.axes, axis, True)

    level = heights[own & (np.abs(heights) < MAX_STANDOFF_M)]
    measured = len(level) >= max(MIN_POINTS, 0.7 * int(own.sum()))  # so it is recessed, or flat
    height = max(0, float(_quantiles(level, 0.75))) if measured else USUAL_STANDOFF_M
    return Grip(plane.meet(depth.camera.rays(middle), height)[0], _long_axis(outline, panel), measured)


def handle_in_depth(shape: Shape, panel: Panel, depth: DepthMap) -> Handle | None:
    """The largest small thing that stands out of a panel on which the network saw no handle."""
    places = depth.places_in(shape.box_xyxy, 4000)
    inside, heights = shape.surely_holds(places), panel.plane.heights(depth.points(places))
    raised = inside & (heights > max(2 * MIN_STANDOFF_M, 4 * panel.plane.noise_m)) & (heights < MAX_STANDOFF_M)
    if not MIN_POINTS <= raised.sum() <= MAX_SHARE * inside.sum():
        return None
    grid = raised.reshape(-1, np.count_nonzero(places[:, 1] == places[0, 1]))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(grid.view(np.uint8))
    blob = places[labels.ravel() == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()]
    if len(blob) < max(MIN_POINTS, raised.sum() / 3):
        return None
    return Handle(np.hstack([blob.min(0) - 0.5 / depth.size_wh, blob.max(0) + 0.5 / depth.size_wh]), 0, None)


def _long_axis(spots: np.ndarray, panel: Panel) -> np.ndarray | None:
    """Of (N, 2) spots on the panel. Handles are mounted square, unless they are clearly not."""
    if len(spots) < MIN_POINTS:
        return None
    centred = spots - spots.mean(0)
    (short, long), directions = np.linalg.eigh(centred.T @ centred)
    if long <= ELONGATED**2 * short:
        return None
    nearest = np.abs(directions[:, 1]).argmax()
    if abs(directions[nearest, 1]) > SNAP:
        return panel.axes[nearest]
    return np.sign(directions[nearest, 1]) * directions[:, 1] @ panel.axes[:2]


def _quantiles(values: np.ndarray, shares: float | list[float]) -> np.ndarray:
    """Along the first axis, without `np.quantile`'s overhead."""
    return np.sort(values, axis=0)[np.rint(np.multiply(shares, len(values) - 1)).astype(int)]
