"""A panel and its object -> the joint: its signed axis, its origin, and how far it is open."""

from dataclasses import dataclass, field

import numpy as np

from segserve.geometry import hinges
from segserve.geometry.bodies import PARALLEL, WALL_M, Body
from segserve.geometry.panels import SIDES, Panel
from segserve.geometry.surfaces import Patches
from segserve.parts.detections import HINGES, FoundPart

DOOR_RANGE, DRAWER_RANGE_M = np.pi / 2, 0.4
CLOSED = np.radians(3)
LEVEL_M = 0.012  # fronts that differ by less are flush
FRONT_M, CARCASS_M = 0.02, 0.05  # how far a closed front usually stands out of its carcass, and how far at most
ROOM_DOOR_M = 0.04  # its thickness
ROOM_DOOR_HEIGHT_M = 1.0  # a lower door is a hatch, which is pulled like a cabinet's
FLUSH_WITH_WALL_M, DEEP_IN_WALL_M = 0.025, 0.055
FRAME_M, CASING_M = 0.2, 0.015  # how far a frame reaches from its door, and stands out of its wall
SAME_FACE = np.cos(np.radians(15))


@dataclass
class Joint:
    """`unknown` and `assumed` are the reply's."""

    panel: Panel
    hinge: str | None = None
    swing: str | None = "pull"
    axis: np.ndarray | None = None
    origin: np.ndarray | None = None
    opening: float = 0
    limit: float = DOOR_RANGE
    unknown: dict[str, str] = field(default_factory=dict)
    assumed: dict[str, str] = field(default_factory=dict)


def drawer_joint(panel: Panel, body: Body) -> Joint:
    axis = body.front if panel.normal @ body.front > SAME_FACE else panel.normal
    joint = Joint(panel, axis=axis, origin=panel.centre, limit=DRAWER_RANGE_M)
    joint.assumed["motion.range"] = f"a photo does not show a drawer's travel; {DRAWER_RANGE_M} m is usual"
    others = [m.panel for m in body.members if m.panel is not panel and m.panel.normal @ axis > PARALLEL]
    proud = np.array([(panel.centre - other.centre) @ axis for other in others])
    outside = panel.beyond(body.points)
    around = body.points[(outside > -0.01) & (outside < 0.3)]
    for other in others:  # the box of another open drawer is no carcass
        around = around[other.beyond(around) > 0]
    carcass = np.sort((panel.centre - around) @ axis)[len(around) // 20] if len(around) >= 10 else None
    if panel.flush:
        return joint
    if len(others) and (carcass is None or carcass - proud.max() < CARCASS_M or np.ptp([0, *proud]) < LEVEL_M):
        joint.opening = max(proud.max(), 0) if proud.max() > LEVEL_M else 0
    elif carcass is not None:
        joint.opening = carcass - FRONT_M if carcass > CARCASS_M else 0
    else:
        joint.assumed["motion.opening"] = "nothing else of its object is in view, so it is taken to be closed"
    return joint


def door_joint(part: FoundPart, panel: Panel, handle: np.ndarray | None, body: Body, patches: Patches) -> Joint:
    """`handle` is the first handle's point."""
    is_small = panel.size_wh[1] < ROOM_DOOR_HEIGHT_M and not (panel.cut[2:].any() or panel.hidden[2:].any())
    in_wall = body.category == "doorway" and not is_small
    front = panel.normal if _lies_with_its_neighbours(panel, body) else body.front
    wall = _wall_level(panel, front, patches, body) if in_wall else None
    views = [panel] if panel.normal @ front > 0.9 else [panel, panel.from_behind(1), panel.from_behind(0)]
    odds = np.empty((len(views), len(HINGES)))
    for row, view in zip(odds, views, strict=True):
        spot = None if handle is None else view.local(handle)[:2] / (view.size_wh / 2)
        row[:] = hinges.side_odds(part, body.category, spot) + hinges.ajar_odds(view, front, in_wall)
        if not (view.cut[:2].any() or view.hidden[:2].any()):
            row += hinges.shape_odds(view.size_wh)
        if wall is not None:  # the hinge stays in the wall
            row -= hinges.AJAR_ODDS * np.clip((np.abs(view.at(SIDES) @ front - wall) - 0.12) / 0.15, 0, 1)
    odds[1:2, 2:] = odds[2:, :2] = -np.inf
    best, side = divmod(int(odds.argmax()), len(HINGES))
    panel = views[best]

    angle = float(hinges.openings(panel, front)[side])
    ajar = abs(angle) > hinges.slack(panel) * (1.5 if in_wall else 1)
    joint = Joint(panel, HINGES[side], axis=hinges.pull_axes(panel)[side], origin=panel.at(SIDES[side]))
    joint.assumed["motion.range"] = "a photo does not show a door's stop; a right angle is usual"
    joint.opening = ajar * (abs(angle) if in_wall else max(angle, 0))
    if not (body.seen or panel.flush or ajar):
        joint.assumed["motion.opening"] = "nothing else of its object is in view, so it is taken to be closed"
    if in_wall:
        _swing(joint, angle if ajar else None, None if wall is None else wall - panel.centre @ front)
    elif body.category == "doorway" and not ajar:
        rule = "the door is too low to walk through, and such a hatch usually opens with a pull"
        joint.assumed |= dict.fromkeys(("motion.swing", "motion.axis"), rule)
    if panel.cut[side] and side < 2 and not (ajar or in_wall) and (width := _twin_width(panel, side, body)):
        joint.origin = panel.at(SIDES[side] * (2 * width / panel.size_wh[0] - 1))
        joint.assumed["motion.origin"] = "the hinged edge is outside the photo, so the door is as wide as its twin"
    elif panel.cut[side]:
        joint.origin, joint.unknown["motion.origin"] = None, "the hinged edge is outside the photo"
    elif panel.hidden[side]:
        joint.assumed["motion.origin"] = "something covers the hinged edge, so this is the last of the panel in view"
    return joint


def _lies_with_its_neighbours(panel: Panel, body: Body) -> bool:
    """Such a door is closed, even on another face of its object."""
    return panel.flush or any(
        other.normal @ panel.normal > np.cos(CLOSED) and np.abs(panel.plane.heights(other.corners)).max() < FRONT_M
        for other in (member.panel for member in body.members)
        if other is not panel and panel.beyond(other.centre[None])[0] > 0
    )


def _twin_width(panel: Panel, side: int, body: Body) -> float | None:
    """Of a whole door as high as this one, that meets its free edge and is no narrower than what is in view."""
    for member in body.members:
        other, (x, y, z) = member.panel, panel.local(member.panel.centre)
        gap = -SIDES[side, 0] * x - (panel.size_wh[0] + other.size_wh[0]) / 2
        whole = not (member.is_drawer or other.cut[:2].any() or other.hidden[:2].any())
        level = abs(y) < 0.2 * other.size_wh[1] and abs(z) < FRONT_M
        if whole and level and abs(gap) < 0.04 and other.size_wh[0] > panel.size_wh[0] - 0.02:
            return float(other.size_wh[0])
    return None


def _wall_level(panel: Panel, front: np.ndarray, patches: Patches, body: Body) -> float | None:
    """Along `front`, of the wall beside and above a room door, beyond its casing; failing that, of its frame."""
    outside, heights = panel.beyond(patches.points), np.abs(panel.plane.heights(patches.points))
    near = (outside > 0.08) & (np.maximum(outside, heights) < WALL_M) & (patches.normals @ front > SAME_FACE)
    if near.sum() >= 6:
        return float(np.median(patches.points[near] @ front))
    frame = body.points[(panel.beyond(body.points) < FRAME_M) & (np.abs(panel.plane.heights(body.points)) < FRAME_M)]
    return float(np.quantile(frame @ front, 0.8)) - CASING_M if len(frame) >= 30 else None


def _swing(joint: Joint, angle: float | None, recess: float | None) -> None:
    """A room door hangs flush with the side of the wall that it opens to."""
    assert joint.axis is not None and joint.origin is not None
    if angle is not None:
        joint.swing = "pull" if angle > 0 else "push"
    elif recess is not None and not FLUSH_WITH_WALL_M < recess < DEEP_IN_WALL_M:
        joint.swing, how = ("pull", "flush with") if recess <= FLUSH_WITH_WALL_M else ("push", "set deep in")
        rule = f"the door is closed, and one that is {how} its wall usually opens with a {joint.swing}"
        joint.assumed |= dict.fromkeys(("motion.swing", "motion.axis"), rule)
    else:
        joint.swing = joint.axis = None
        reason = "one view cannot tell whether this closed room door is pushed or pulled"
        joint.unknown |= dict.fromkeys(("motion.swing", "motion.axis"), reason)
        return
    if joint.swing == "push":
        joint.axis, joint.origin = -joint.axis, joint.origin - ROOM_DOOR_M * joint.panel.normal
