"""A render's annotations, in the camera's optical frame."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from segserve.masks.rle import Runs
from segserve.parts.detections import OBJECTS, PARTS
from segserve_training.scenes.kit import Part, Piece
from segserve_training.scenes.views import View
from segserve_training.scenes.world import NEAR, World

CATEGORIES = (*OBJECTS, *PARTS, "handle")
# Below these a thing is too small or too hidden to judge: pixels, and the share of a part's front that shows.
MIN_PART_AREA, MIN_PART_SIDE, MIN_PART_SHOWN, MIN_HANDLE_AREA = 150, 7, 0.2, 10

Record = dict[str, Any]


def annotate(world: World, view: View, owners: np.ndarray) -> list[Record]:
    """One record for each thing in view, parents first. Its `id` is the thing's number in the world."""
    columns, tops, bottoms, values = _runs(owners)
    records: list[Record] = []

    def add(thing: Any, category: str, parent: Record | None = None) -> Record | None:
        family = world.family(thing)
        wanted = np.zeros(len(world.things) + 1, bool)
        wanted[family] = True
        if not (own := np.flatnonzero(wanted[values])).size:
            return None
        mask = Runs(columns[own], tops[own], bottoms[own], view.size_wh)
        record = {"id": family[0], "category_id": CATEGORIES.index(category) + 1, "bbox": list(mask.bbox_xywh)}
        record |= {"area": mask.area, "segmentation": mask.to_coco(), "iscrowd": 1}
        records.append(record | ({"parent": parent["id"]} if parent else {}))
        return records[-1]

    for piece in world.pieces:
        if not (whole := add(piece, piece.category)):
            continue
        whole |= _placement(world, view, piece)
        for part in piece.parts:
            if not (panel := add(part, part.category, whole)):
                continue
            panel |= _articulation(world, view, part) | {"iscrowd": int(_is_unclear(world, view, part, panel))}
            whole["iscrowd"] &= panel["iscrowd"]
            for handle in part.handles:
                if grip := add(handle, "handle", panel):
                    grip["iscrowd"] = int(panel["iscrowd"] or grip["area"] < MIN_HANDLE_AREA)
                    grip["point"] = _rounded(view.to_camera(world.locate(handle.body, handle.point)))
                    grip["axis"] = _rounded(world.rotation(handle.body)[:, 0] @ view.rotation)
    return records


def _runs(owners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The column, top, bottom and owner of every vertical run that has an owner."""
    height, pixels = len(owners), cv2.transpose(owners).ravel()
    begins = np.append(True, pixels[1:] != pixels[:-1])
    begins[::height] = True
    starts = np.flatnonzero(begins)
    lengths, owned = np.diff(starts, append=pixels.size), pixels[starts] > 0
    columns, tops = np.divmod(starts[owned], height)
    return columns, tops, tops + lengths[owned], pixels[starts[owned]].astype(np.intp)


def _placement(world: World, view: View, piece: Piece) -> Record:
    middle, size = world.boxes[piece]
    turn = Rotation.from_matrix(view.rotation.T @ world.rotation(piece.body))
    pose, diagonal = _rounded([*view.to_camera(middle), *turn.as_quat()]), round(float(np.linalg.norm(size)), 5)
    return {"pose": pose, "direction": piece.direction, "size": _rounded(size), "diagonal": diagonal}


def _articulation(world: World, view: View, part: Part) -> Record:
    joint = world.data.joint(part.body.name)
    motion = {
        "type": "rotation" if part.hinge else "translation",
        "hinge": part.hinge,
        "axis": _rounded(joint.xaxis @ view.rotation),
        "origin": _rounded(view.to_camera(joint.xanchor if part.hinge else world.locate(part.body))),
        "opening": round(float(joint.qpos[0]), 5),
        "range": [0.0, part.travel],
    }
    return {"normal": _rounded(-world.rotation(part.body)[:, 1] @ view.rotation), "motion": motion}


def _is_unclear(world: World, view: View, part: Part, record: Record) -> bool:
    if record["area"] < MIN_PART_AREA or record["area"] < MIN_PART_SIDE * max(record["bbox"][2:]):
        return True
    (left, right), (low, high) = part.spans
    outline = np.array([(left, 0, low), (right, 0, low), (right, 0, high), (left, 0, high)])
    corners = view.to_camera(world.locate(part.body, outline))
    whole = cv2.contourArea((corners[:, :2] / corners[:, 2:].clip(NEAR) * view.focal).astype(np.float32))
    return bool(record["area"] < MIN_PART_SHOWN * min(whole, view.size_wh[0] * view.size_wh[1] / 2))


def _rounded(values: Iterable[float]) -> list[float]:
    return [round(float(value), 5) for value in values]
