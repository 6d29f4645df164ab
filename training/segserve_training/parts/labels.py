"""A picture's annotations as training targets. What a label leaves out is unknown, and gives no loss."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from segserve.errors import BadInput
from segserve.masks.rle import decode_rle
from segserve.parts.dense import FACES
from segserve.parts.detections import DIRECTIONS, HINGES, OBJECTS, PARTS
from segserve.parts.poses import towards
from segserve_training.coco import Annotation, Image
from segserve_training.dense.augment import mirrored
from segserve_training.dense.objects import BOX_SIDE, MASK_SIDE, Objects, objects_of
from segserve_training.parts.guesses import guess_part, holders
from segserve_training.parts.opd import stated_intrinsics
from segserve_training.parts.sources import HANDLE, IGNORE, OBJECT, PART, VOCABULARY, Picture

# Columns of `Objects.labels`. The first five hold an index, or UNKNOWN; unknown axes are zero.
KIND, CATEGORY, FACE, CLASS, HINGE = range(5)
AXES = slice(5, 11)
UNKNOWN = -1
MIRRORED_HINGES = np.array([1, 0, 2, 3, UNKNOWN])
MIN_PANEL_FILL, MIN_PANEL_SOLIDITY, MIN_FILL = 0.6, 0.8, 0.15  # of SAM's masks


def labelled_objects(picture: Picture) -> Objects[np.ndarray]:
    """Every kind together. A region to ignore has an unknown kind, and counts for all."""
    names, annotations = [name for name, _ in picture.annotations], [a for _, a in picture.annotations]
    # A mask of SAM's may be poor, so the box that a person drew stays.
    drawn = [_as_drawn(name, annotation) for name, annotation in picture.annotations]
    objects = objects_of(drawn, picture.image, np.arange(len(drawn))[:, None])
    kept = objects.labels[:, 0].astype(int).tolist()
    names, annotations = [names[n] for n in kept], [annotations[n] for n in kept]
    labels = np.zeros((len(kept), AXES.stop), np.float32)
    for n, (name, annotation) in enumerate(zip(names, annotations, strict=True)):
        kind, part, category = VOCABULARY.get(name, (UNKNOWN, None, None))
        labels[n, : AXES.start] = kind, _index(OBJECTS, category), UNKNOWN, _index(PARTS, part), UNKNOWN
        try:
            if kind == OBJECT and getattr(annotation, "pose", None) and getattr(annotation, "direction", None):
                labels[n, FACE], labels[n, AXES] = _facing(annotation, objects.boxes_xyxy[n], picture.image)
            elif kind == PART and (motion := getattr(annotation, "motion", None)):
                labels[n, HINGE] = _hinge(motion, objects.boxes_xyxy[n], picture.image)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BadInput(f"annotation {annotation.id} has an unusable pose, direction or motion ({error})") from None
        if is_by_sam(annotation) and kind != UNKNOWN:
            objects.masks[n] = _checked_mask(annotation, picture.image, kind)
    _inherit_from_objects(labels, objects.boxes_xyxy, annotations)
    _fill_with_guesses(labels, objects.boxes_xyxy, picture.image)
    return replace(objects, labels=labels)


def mirrored_parts(objects: Objects[np.ndarray]) -> Objects[np.ndarray]:
    labels = objects.labels.copy()
    labels[:, HINGE] = MIRRORED_HINGES[labels[:, HINGE].astype(int)]
    labels[:, AXES] *= [-1, 1, 1, -1, 1, 1]
    return replace(mirrored(objects), labels=labels)


def _index(names: tuple[str, ...], name: str | None) -> int:
    if name is not None and name not in names:
        raise ValueError(f"{name} is not one of {', '.join(names)}")
    return UNKNOWN if name is None else names.index(name)


def is_by_sam(annotation: Annotation) -> bool:
    return bool((annotation.model_extra or {}).get("mask_source") == "sam" and annotation.bbox)


def _as_drawn(name: str, annotation: Annotation) -> Annotation:
    if name == IGNORE:
        return annotation.model_copy(update={"iscrowd": 1})
    is_box = annotation.bbox and (annotation.iscrowd or is_by_sam(annotation))
    return annotation.model_copy(update={"segmentation": None}) if is_box else annotation


def _checked_mask(annotation: Annotation, image: Image, kind: int) -> np.ndarray:
    small = cv2.resize(mended_mask(annotation, image, kind)[0], (BOX_SIDE, BOX_SIDE), interpolation=cv2.INTER_AREA)
    return np.pad(small, (MASK_SIDE - BOX_SIDE) // 2)


def mended_mask(annotation: Annotation, image: Image, kind: int) -> tuple[np.ndarray, tuple[int, int]]:
    """SAM's mask within the drawn box, as 0 and 255, and that box's corner. It is blank if it is implausible.

    Panels get back the handles that SAM omits.
    """
    rle = annotation.rle(image)
    x0, y0, x1, y1 = np.reshape(annotation.bbox, (2, 2)).cumsum(0).ravel().round().astype(int).clip(0).tolist()
    inside = decode_rle(rle)[y0:y1, x0:x1] if rle else np.zeros((0, 0), bool)
    if not inside.any():
        return np.zeros((1, 1), np.uint8), (x0, y0)
    mask = np.ascontiguousarray(inside).view(np.uint8) * 255
    if kind == PART:
        cv2.fillConvexPoly(mask, cv2.convexHull(cv2.findNonZero(mask)), 255)
        plausible = mask.mean() > 255 * MIN_PANEL_FILL and inside.sum() > MIN_PANEL_SOLIDITY * np.count_nonzero(mask)
    else:
        plausible = inside.mean() > MIN_FILL
    return mask * bool(plausible), (x0, y0)


def _facing(annotation: Any, box_xyxy: np.ndarray, image: Image) -> tuple[int, np.ndarray]:
    """An object's index in `FACES`, and its axes."""
    axis, backwards = divmod(_index(DIRECTIONS, annotation.direction), 2)
    view = towards(box_xyxy, image.size_wh, _intrinsics(image))
    axes = (view.inv() * Rotation.from_quat(annotation.pose[3:])).as_matrix().T
    if axis == 2:
        return FACES.index(annotation.direction), axes[::2].ravel()
    return FACES.index("+x"), np.hstack([axes[axis] * (-1) ** backwards, axes[2]])


def _intrinsics(image: Image) -> np.ndarray | None:
    return np.array(stated) if (stated := stated_intrinsics(image)) else None


def _hinge(motion: dict[str, Any], box_xyxy: np.ndarray, image: Image) -> int:
    """The stated side or, for OPD, the side of the box along which the axis runs in the picture."""
    if "hinge" in motion or motion.get("type") != "rotation" or (intrinsics := _intrinsics(image)) is None:
        return _index(HINGES, motion.get("hinge"))
    origin, axis = (np.reshape(motion.get(f"current_{key}") or motion[key], 3) for key in ("origin", "axis"))
    if origin[2] <= 0:  # behind the camera, or in OPDSynth's frame
        return UNKNOWN
    start, end = (point[:2] / point[2] * intrinsics[:2] + intrinsics[2:] for point in (origin, origin + 0.01 * axis))
    along, offset = end - start, start - box_xyxy.reshape(2, 2).mean(0) * image.size_wh
    across = offset - along * (offset @ along) / max(along @ along, 1e-12)
    return int(across[0] > 0) if abs(along[1]) > abs(along[0]) else 2 + int(across[1] > 0)


def _inherit_from_objects(labels: np.ndarray, boxes_xyxy: np.ndarray, annotations: list[Annotation]) -> None:
    """A part learns its object's category and facing too. Without a `parent`, that is the object around it."""
    objects, parts = (np.flatnonzero(labels[:, KIND] == kind) for kind in (OBJECT, PART))
    by_id = {annotations[n].id: n for n in objects}
    for part, around in zip(parts, holders(boxes_xyxy[parts], boxes_xyxy[objects]), strict=True):
        parent = by_id.get(getattr(annotations[part], "parent", -1), objects[around] if around >= 0 else None)
        if parent is not None:
            labels[part, [CATEGORY, FACE]], labels[part, AXES] = labels[parent, [CATEGORY, FACE]], labels[parent, AXES]


def _fill_with_guesses(labels: np.ndarray, boxes_xyxy: np.ndarray, image: Image) -> None:
    handles, parts = (np.flatnonzero(labels[:, KIND] == kind) for kind in (HANDLE, PART))
    owners = holders(boxes_xyxy[handles], boxes_xyxy[parts])
    for n, part in enumerate(parts):
        if labels[part, HINGE] == UNKNOWN and labels[part, CLASS] != PARTS.index("drawer"):
            is_storage, aspect = labels[part, CATEGORY] == OBJECTS.index("storage"), image.size_wh[0] / image.size_wh[1]
            name, hinge = guess_part(boxes_xyxy[part], boxes_xyxy[handles[owners == n]], aspect, is_storage)
            labels[part, HINGE] = _index(HINGES, hinge)
            if labels[part, CLASS] == UNKNOWN:
                labels[part, CLASS] = _index(PARTS, name)
