"""The layout of the parts network's dense outputs, and the things that they describe.

There is one (L, C) output for each kind of thing. A handle's channels end at `MIX`, an object's at `AXES`.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit

from segserve.masks.crops import MaskCrop
from segserve.priors.owis import anchor_points, mask_in_box

KINDS = ("objects", "parts", "handles")
OUTPUTS = [*KINDS, "prototypes"]
FACES = ("+x", "+z", "-z")  # the object's frame is turned about z until a side that opens is +x

SCORE = 0
SIDES = slice(1, 5)  # logarithms of the distances to the box's left, top, right and bottom, in units of `REACH` places
MIX = slice(5, 29)
CATEGORY = slice(29, 36)
FACE = slice(36, 39)
AXES = slice(39, 45)  # as `poses` describes them
CLASS = slice(45, 47)
HINGE = slice(47, 51)
CHANNELS = {"objects": AXES.stop, "parts": HINGE.stop, "handles": MIX.stop}
REACH = 3
MAX_LOG_DISTANCE = 4
CANDIDATES = 1500  # before suppression


def level_sides(kind: str, cells: int) -> tuple[int, int, int]:
    """The sides of the three grids of places, for a backbone with this many cells a side."""
    return (cells, cells // 2, -(-cells // 4)) if kind == "objects" else (2 * cells, cells, cells // 2)


def reaches(sides: tuple[int, ...]) -> np.ndarray:
    """(L, 1) the unit of each place's distances, as a fraction of the photo."""
    return np.repeat(REACH / np.array(sides, np.float32), np.square(sides))[:, None]


@dataclass(frozen=True)
class Thing:
    """`channels` is the output at the place that found it."""

    score: float
    box_xyxy: np.ndarray
    mask: MaskCrop
    channels: np.ndarray


def find_things(
    kind: str, output: np.ndarray, prototypes: np.ndarray, min_score: float, max_iou: float, count: int
) -> list[Thing]:
    """The best distinct things of one kind, best first. `prototypes` is (S, S, K), with four of its cells to DINO's."""
    scores, sides = expit(output[:, SCORE]), level_sides(kind, len(prototypes) // 4)
    places = np.argsort(-scores, kind="stable")[:CANDIDATES]
    distances = np.exp(output[places, SIDES].clip(max=MAX_LOG_DISTANCE)) * reaches(sides)[places]
    boxes = (np.tile(anchor_points(sides)[places], 2) + distances * [-1, -1, 1, 1]).clip(0, 1)
    boxes_xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])

    def thing(place: int, box: np.ndarray) -> Thing:
        mix = output[place, MIX]
        mask, _ = mask_in_box(lambda rows, columns: prototypes[rows, columns] @ mix, box, len(prototypes))
        return Thing(float(scores[place]), box, mask, output[place])

    return [
        thing(places[n], boxes[n]) for n in cv2.dnn.NMSBoxes(boxes_xywh, scores[places], min_score, max_iou)[:count]
    ]
