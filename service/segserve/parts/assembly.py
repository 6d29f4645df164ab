"""Joins what the network's three branches find: handles to their parts, and parts to their objects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from segserve.masks.boxes import box_area, box_overlap
from segserve.masks.crops import MaskCrop
from segserve.parts.dense import AXES, CATEGORY, CLASS, FACE, FACES, HINGE, Thing, find_things
from segserve.parts.detections import OBJECTS, PARTS, Detections, FoundObject, FoundPart, Handle
from segserve.parts.layout import handle_offset
from segserve.parts.poses import rotation_from_axes, towards

MAX_THINGS = 100  # of each kind
MIN_OBJECT_SCORE = 0.15
HANDLE_LENIENCE = 0.5  # a handle on a part needs this share of the part's least score
ONLY_HANDLE_LENIENCE = 0.1  # and the best one of a part this share, since nearly every part has one
CENTRED, ASIDE = 0.1, 0.3  # the handles' distance from the middle, as a share of the part's width
LEAST_BELIEF = 0.05  # that the network, which is too sure of itself, may leave a class
NARROW = 1.0  # width over height; many upright kitchen doors do have their handle in the middle
UNUSUAL = 0.02  # how often a side-hinged door has its handle in the middle, or a drawer at one end
MIN_HELD = 0.3  # of a box, by its parent's
TOUCHING = 0.1  # parts that are this share of their shorter side apart belong together


def assemble(outputs: Sequence[np.ndarray], size_wh: tuple[int, int], min_score: float) -> Detections:
    """`outputs` are the network's, in the order of `OUTPUTS` and without a batch axis."""
    of_objects, of_parts, of_handles, prototypes = outputs
    parts = [
        _doubting_category(part) for part in find_things("parts", of_parts, prototypes, min_score, 0.5, MAX_THINGS)
    ]
    parts = sorted((part for part in parts if part.score >= min_score and part.mask.cells), key=lambda p: -p.score)
    if not parts:
        return Detections([], [])
    handles = find_things("handles", of_handles, prototypes, min_score * ONLY_HANDLE_LENIENCE, 0.35, 2 * MAX_THINGS)
    objects = [o for o in find_things("objects", of_objects, prototypes, MIN_OBJECT_SCORE, 0.6, 30) if o.mask.cells]

    alike = _categories(parts)[:, None] == _categories(objects)
    owners = _parents(parts, objects, alike)
    orphans = np.flatnonzero(owners < 0)
    for group in _touching_groups([parts[n] for n in orphans]):
        owners[orphans[group]] = len(objects)
        objects.append(_union([parts[n] for n in orphans[group]]))
    used = list(dict.fromkeys(owners.tolist()))

    holders = _parents(handles, parts)
    found = []
    for n, part in enumerate(parts):
        own = [handles[h] for h in np.flatnonzero(holders == n)]
        own = [handle for handle in own if handle.score >= min_score * HANDLE_LENIENCE] or own[:1]
        found.append(_part(part, used.index(owners[n]), own, size_wh))
    return Detections([_object(objects[n], size_wh) for n in used], found)


def _doubting_category(part: Thing) -> Thing:
    return replace(part, score=part.score * float(softmax(part.channels[CATEGORY]).max()) ** 0.5)


def _categories(things: Sequence[Thing]) -> np.ndarray:
    return np.array([thing.channels[CATEGORY].argmax() for thing in things], int)


def _boxes(things: Sequence[Thing]) -> np.ndarray:
    return np.reshape([thing.box_xyxy for thing in things], (-1, 4))


def _parents(children: Sequence[Thing], parents: Sequence[Thing], allowed: np.ndarray | bool = True) -> np.ndarray:
    """(N,) the likeliest parent of each child, by its score and how much of the child it covers; -1 for none."""
    if not parents:
        return np.full(len(children), -1)
    held = box_overlap(_boxes(children)[:, None], _boxes(parents)) / box_area(_boxes(children))[:, None].clip(1e-12)
    claims = np.zeros_like(held)
    for child, parent in np.argwhere((held > MIN_HELD) & allowed).tolist():
        mask = children[child].mask
        covered = mask.shared_cells(parents[parent].mask) / max(mask.cells, 1)
        claims[child, parent] = parents[parent].score * (held[child, parent] + covered) ** 2
    return np.where(claims.any(1), claims.argmax(1), -1)


def _touching_groups(parts: Sequence[Thing]) -> list[np.ndarray]:
    boxes, categories = _boxes(parts), _categories(parts)
    grown = boxes + TOUCHING * (boxes[:, 2:] - boxes[:, :2]).min(1, keepdims=True) * [-1, -1, 1, 1]
    links = (box_overlap(grown[:, None], grown) > 0) & (categories[:, None] == categories)
    count, groups = connected_components(links, directed=False)
    return [np.flatnonzero(groups == group) for group in range(count)]


def _union(parts: Sequence[Thing]) -> Thing:
    """The object that these parts stand for where the coarse stage found none. The first, and best, describes it."""
    grid = np.full(parts[0].mask.grid_wh[::-1], -128, np.int8)
    for part in parts:
        np.maximum(grid[part.mask.slices], part.mask.logits, out=grid[part.mask.slices])
    boxes, (width, height) = _boxes(parts), parts[0].mask.extent_wh
    mask = MaskCrop.from_grid(grid[: int(height), : int(width)], (width, height))
    return replace(parts[0], box_xyxy=np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)]), mask=mask)


def _object(thing: Thing, size_wh: tuple[int, int]) -> FoundObject:
    rotation = rotation_from_axes(thing.channels[AXES], towards(thing.box_xyxy, size_wh))
    category, face = OBJECTS[thing.channels[CATEGORY].argmax()], FACES[thing.channels[FACE].argmax()]
    return FoundObject(category, thing.score, thing.box_xyxy, thing.mask, rotation, face)


def _part(thing: Thing, owner: int, handles: Sequence[Thing], size_wh: tuple[int, int]) -> FoundPart:
    grips = [Handle(handle.box_xyxy, handle.score, handle.mask if handle.mask.cells else None) for handle in handles]
    hinge_scores = softmax(thing.channels[HINGE])
    beliefs = softmax(thing.channels[CLASS]).clip(LEAST_BELIEF)
    category = PARTS[np.argmax(beliefs * _handle_evidence(thing, handles, hinge_scores, size_wh))]
    return FoundPart(category, thing.score, thing.box_xyxy, thing.mask, owner, hinge_scores, grips)


def _handle_evidence(
    part: Thing, handles: Sequence[Thing], hinge_scores: np.ndarray, size_wh: tuple[int, int]
) -> tuple[float, float]:
    """How well a door and a drawer explain where a cabinet's handles are. The network underrates that."""
    offset = handle_offset(part.box_xyxy, _boxes([handle for handle in handles if handle.score > handles[0].score / 2]))
    if offset is None or OBJECTS[part.channels[CATEGORY].argmax()] != "storage":
        return 1, 1
    width, height = (part.box_xyxy[2:] - part.box_xyxy[:2]) * size_wh
    if abs(offset) < CENTRED and width > NARROW * height:
        return UNUSUAL + float(hinge_scores[2:].sum()), 1
    return 1, UNUSUAL if abs(offset) > ASIDE else 1
