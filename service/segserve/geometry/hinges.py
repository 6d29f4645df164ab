"""Which edge a door turns about. The network, the handle and the way that it stands ajar each add log-odds."""

import numpy as np

from segserve.geometry.panels import SIDES, Panel
from segserve.parts.detections import FoundPart

LEAST_BELIEF = 0.01  # that the network may leave a side
HANDLE_ODDS = 6  # from a handle on the hinge to one across the panel
FAR_ENOUGH = 0.8  # of the panel
CENTRED_ODDS, TALL_ODDS = 3, 4
SURE_HANDLE = 0.4
SLACK, CLEARLY = np.radians(2.5), np.radians(7)  # the second is beyond the slack
PATCH_M = 0.3
AJAR_ODDS = 7
WIDE_OPEN = np.radians(95)


def side_odds(part: FoundPart, category: str, handle_spot: np.ndarray | None = None) -> np.ndarray:
    """(4,) for `HINGES`. `handle_spot` is from -1 to 1 along the panel's right and up; by default, the box's."""
    odds = np.log(np.maximum(part.hinge_scores, LEAST_BELIEF))
    if category == "doorway":
        odds[2:] = -np.inf
    if not part.handles:
        return odds
    if handle_spot is None:
        (low, high), middle = part.box_xyxy.reshape(2, 2), part.handles[0].box_xyxy.reshape(2, 2).mean(0)
        handle_spot = (2 * middle - low - high) / np.maximum(high - low, 1e-9) * [1, -1]
    trust = np.clip(part.handles[0].score / SURE_HANDLE, 0.4, 1)
    across = HANDLE_ODDS * np.clip((1 - SIDES @ handle_spot) / 2, 0, FAR_ENOUGH)
    sideways = CENTRED_ODDS * np.clip(4 * abs(handle_spot[0]) - 1.5, -1, 1)  # a flap's handle is in the middle
    return odds + trust * (across + sideways * np.abs(SIDES[:, 0]))


def shape_odds(size_wh: np.ndarray) -> np.ndarray:
    """(4,) against a flap that is much taller than it is wide."""
    return -TALL_ODDS * np.clip(2.5 * (size_wh[1] / max(size_wh[0], 1e-9) - 1.25), 0, 1) * np.abs(SIDES[:, 1])


def slack(panel: Panel) -> float:
    """A smaller angle between a panel and its object may be noise, in the panel or in the object's patches."""
    return SLACK + panel.plane.doubt + panel.plane.noise_m / PATCH_M


def pull_axes(panel: Panel) -> np.ndarray:
    """(4, 3) for each of `HINGES`, the axis about which the panel turns towards its front."""
    right, up, _ = panel.axes
    return np.array([-up, up, -right, right])


def openings(panel: Panel, front: np.ndarray) -> np.ndarray:
    """(4,) for each of `HINGES`, how far the panel has been pulled from `front`; negative if it was pushed."""
    return np.arctan2(-(SIDES @ panel.axes[:2]) @ front, panel.normal @ front)


def ajar_odds(panel: Panel, front: np.ndarray, may_push: bool) -> np.ndarray:
    """(4,) against the hinges that cannot have brought the panel to where it is."""
    angles = openings(panel, front)
    misfit = np.abs(np.arcsin((pull_axes(panel) @ front).clip(-1, 1)))
    if not may_push:
        misfit = np.maximum(misfit, -angles)
    too_wide = np.maximum(np.abs(angles) - WIDE_OPEN, 0) / CLEARLY
    return -AJAR_ODDS * np.clip((misfit - slack(panel)) / CLEARLY, 0, 1) - too_wide
