"""Detections and depth -> the reply's fields for each object and part, besides their masks."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from segserve.geometry import paths
from segserve.geometry.bodies import Body, Member, find_body
from segserve.geometry.camera import DepthMap
from segserve.geometry.fronts import find_members, is_trusted
from segserve.geometry.handles import Grip, find_grip, handle_in_depth
from segserve.geometry.hinges import shape_odds, side_odds
from segserve.geometry.joints import Joint, door_joint, drawer_joint
from segserve.geometry.surfaces import Patches, find_patches
from segserve.parts.detections import HINGES, Detections, FoundObject, FoundPart, Handle

MAX_PARTS, MAX_HANDLES = 48, 4  # that are measured in one photo, and on one part
NO_DEPTH = "no depth"
Fields = dict[str, Any]


def measure(found: Detections, depth: DepthMap | None, size_wh: tuple[int, int]) -> tuple[list[Fields], list[Fields]]:
    """The fields of `found.objects` and of `found.parts`."""
    if depth is None or not found.parts:
        parts = [_flat_part(part, found.objects[part.object], NO_DEPTH, size_wh) for part in found.parts]
        return [_object(thing, None, NO_DEPTH) for thing in found.objects], parts
    patches = find_patches(depth)
    members: list[Member | str] = [f"only the {MAX_PARTS} best parts of a photo are measured"] * len(found.parts)
    bodies = {}
    for index, thing in enumerate(found.objects):
        own = {number: part for number, part in enumerate(found.parts[:MAX_PARTS]) if part.object == index}
        measured = []
        for number, member in zip(own, find_members(list(own.values()), thing, depth, patches), strict=True):
            members[number] = member
            measured += [(own[number], member)] if isinstance(member, Member) else []
        if trusted := [member for part, member in measured if is_trusted(part, measured[0][0])]:
            bodies[index] = find_body(thing, trusted, depth, patches)
    parts = [
        _solid_part(part, member, bodies[part.object], depth, patches, size_wh)
        if isinstance(member, Member)
        else _flat_part(part, found.objects[part.object], member, size_wh)
        for part, member in zip(found.parts, members, strict=True)
    ]
    unmeasured = "none of its parts could be measured"
    return [_object(thing, bodies.get(index), unmeasured) for index, thing in enumerate(found.objects)], parts


def _object(found: FoundObject, body: Body | None, reason: str) -> Fields:
    fields: Fields = {"category": found.category, "score": found.score, "direction": found.direction}
    if body is None:
        return fields | {"unknown": dict.fromkeys(("pose", "size"), reason)}
    centre, size, deep = body.box()
    rule = "only its front is in view, so it is given its category's usual depth"
    pose = np.hstack([centre, Rotation.from_matrix(body.rotation).as_quat()])
    assumed = {} if deep else dict.fromkeys(("pose", "size"), rule)
    return fields | {"pose": _listed(pose), "size": _listed(size), "assumed": assumed}


def _flat_part(part: FoundPart, owner: FoundObject, reason: str, size_wh: tuple[int, int]) -> Fields:
    """What the photo alone says."""
    odds = side_odds(part, owner.category) + shape_odds((part.box_xyxy[2:] - part.box_xyxy[:2]) * size_wh)
    hinge = HINGES[odds.argmax()] if part.category == "door" else None
    swing = None if owner.category == "doorway" and hinge else "pull"
    missing = ["normal", "corners", "path", *(f"motion.{name}" for name in ("axis", "origin", "opening", "range"))]
    missing += ["handles.point", "handles.axis"] * bool(part.handles) + ["motion.swing"] * (swing is None)
    fields = _common(part, hinge, swing, dict.fromkeys(missing, reason))
    return fields | {"handles": [_handle(handle, size_wh) for handle in part.handles]}


def _solid_part(
    part: FoundPart, member: Member, body: Body, depth: DepthMap, patches: Patches, size_wh: tuple[int, int]
) -> Fields:
    if not part.handles and (handle := handle_in_depth(member.shape, member.panel, depth)):
        part = replace(part, handles=[handle])
    grips = [find_grip(handle, member.panel, depth) for handle in part.handles[:MAX_HANDLES]]
    if member.is_drawer:
        joint = drawer_joint(member.panel, body)
    else:
        joint = door_joint(part, member.panel, grips[0].point if grips else None, body, patches)
    limit = max(joint.limit, joint.opening)
    knob_axis = joint.panel.axes[int(joint.hinge in ("left", "right"))]
    axes = [knob_axis if grip.axis is None else grip.axis for grip in grips]
    handles = [_handle(handle, size_wh) for handle in part.handles]
    for number, (grip, axis) in enumerate(zip(grips, axes, strict=True)):
        handles[number] |= {"point": _listed(grip.point), "axis": _listed(axis)}
        if not grip.measured:
            rule = "the handle has no depth of its own, so it is put at the usual distance from the panel"
            joint.assumed |= dict.fromkeys([f"handles[{number}].point", *["path"] * (number == 0)], rule)
    if len(handles) > MAX_HANDLES:
        reason = f"only the {MAX_HANDLES} best handles of a part are measured"
        joint.unknown |= dict.fromkeys(("handles.point", "handles.axis"), reason)
    path = None
    if not grips or joint.unknown.keys() & {"motion.axis", "motion.origin"}:
        joint.unknown["path"] = next(iter(joint.unknown.values())) if grips else "no handle was found"
        joint.assumed.pop("path", None)
    else:
        path = _path(joint, grips[0], axes[0], member.panel.normal, limit - joint.opening)
    fields = _common(part, joint.hinge, joint.swing, joint.unknown)
    fields["motion"] |= {"axis": _listed(joint.axis), "origin": _listed(joint.origin)}
    fields["motion"] |= {"opening": _listed(joint.opening), "range": _listed([0, limit])}
    shape = {"normal": _listed(joint.panel.normal), "corners": _listed(joint.panel.corners)}
    return fields | shape | {"handles": handles, "path": _listed(path), "assumed": joint.assumed}


def _path(joint: Joint, grip: Grip, handle_axis: np.ndarray, normal: np.ndarray, rest: float) -> np.ndarray:
    assert joint.axis is not None and joint.origin is not None
    turn = paths.grasp(handle_axis, normal)
    if joint.hinge is None:
        return paths.slide(grip.point, turn, joint.axis, rest)
    return paths.swing(grip.point, turn, joint.axis, joint.origin, rest)


def _common(part: FoundPart, hinge: str | None, swing: str | None, unknown: dict[str, str]) -> Fields:
    motion = {"type": "rotation" if hinge else "translation", "hinge": hinge, "swing": swing}
    unknown = unknown if hinge else unknown | {"motion.hinge": "a drawer has no hinge"}
    return {"category": part.category, "object": part.object, "score": part.score, "motion": motion, "unknown": unknown}


def _handle(handle: Handle, size_wh: tuple[int, int]) -> Fields:
    low, high = handle.box_xyxy.reshape(2, 2).clip(0, 1) * size_wh
    return {"bbox": np.hstack([low, high - low]).round(2).tolist(), "score": handle.score}


def _listed(values: Any) -> Any:
    return None if values is None else np.round(np.asarray(values, float), 7).tolist()
