"""An object's parts as panels. Those that lie in one plane are fitted together, which steadies small, far ones."""

import contextlib
from collections.abc import Sequence

import numpy as np

from segserve.geometry.bodies import Member, opening_face
from segserve.geometry.camera import DepthMap
from segserve.geometry.panels import find_panel
from segserve.geometry.planes import FACING, Plane, Unmeasurable, fit_plane
from segserve.geometry.shapes import Shape
from segserve.geometry.surfaces import Patches
from segserve.parts.detections import FoundObject, FoundPart

SAMPLES = 200  # of a part's rim, and as many of its middle
RIM_CELLS = 3  # the frame of a glazed door
TRUSTED = 0.4  # of the best part's score; a weaker part does not shape the object


def find_members(
    parts: Sequence[FoundPart], owner: FoundObject, depth: DepthMap, patches: Patches
) -> list[Member | str]:
    """For each part, its panel or the reason why it has none. `parts` are best first."""
    shapes, facing = [Shape(part.mask) for part in parts], owner.rotation @ opening_face(owner)
    samples = [depth.points(_places(shape, depth)) for shape in shapes]
    trusted = [own for own, part in zip(samples, parts, strict=True) if is_trusted(part, parts[0])]
    shared, on_shared = None, [False] * len(parts)
    if len(trusted) > 1:
        with contextlib.suppress(Unmeasurable):
            shared = fit_plane(_thinned(np.vstack(trusted), 3 * SAMPLES), facing)
            on_shared = [shared.holds(own) for own in samples]
    members: list[Member | str] = []
    for part, shape, own, shares in zip(parts, shapes, samples, on_shared, strict=True):
        is_drawer = part.category == "drawer"
        try:
            plane = shared if shared and shares else _drawer_front(own, facing) if is_drawer else fit_plane(own)
            members.append(Member(find_panel(shape, plane, depth, patches, owner.rotation[:, 2]), shape, is_drawer))
        except Unmeasurable as error:
            members.append(str(error))
    return members


def is_trusted(part: FoundPart, best: FoundPart) -> bool:
    return part.score >= TRUSTED * best.score


def _drawer_front(samples: np.ndarray, facing: np.ndarray) -> Plane:
    """The mask of an open drawer may be mostly its box. The front is then among the foremost points."""
    measured = samples[np.isfinite(samples[:, 2])]
    with contextlib.suppress(Unmeasurable):
        if (plane := fit_plane(samples, facing)).normal @ facing > FACING:
            return plane
    with contextlib.suppress(Unmeasurable):
        foremost = measured[np.argsort(-measured @ facing)[: len(measured) // 3]]
        if (plane := fit_plane(foremost, facing)).normal @ facing > FACING:
            return plane
    return fit_plane(samples, facing)


def _places(shape: Shape, depth: DepthMap) -> np.ndarray:
    """The rim counts as much as the middle, which may be glass or a bowl."""
    places = depth.places_in(shape.box_xyxy, 6 * SAMPLES)
    inset = shape.inset(places) - shape.margin
    groups = places[(inset > 0) & (inset < RIM_CELLS)], places[inset >= RIM_CELLS]
    return np.vstack([_thinned(group, SAMPLES) for group in groups])


def _thinned(rows: np.ndarray, count: int) -> np.ndarray:
    """Golden-ratio steps, which do not fall into line with the columns of a grid."""
    return rows if len(rows) <= count else rows[(np.arange(count) * 0.6180339887 % 1 * len(rows)).astype(int)]
