"""Reads the dense outputs of our OWIS head: boxes with objectness, and masks as mixes of prototypes.

The head has two branches. KNOWN learns the labelled objects; ANY learns those and the pseudo annotations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from segserve.masks.boxes import box_iou
from segserve.masks.crops import MaskCrop, to_steps

KNOWN, ANY = 0, 1
CELLS = 36  # DINO's patches along each side
LEVEL_SIDES = (2 * CELLS, CELLS, CELLS // 2)
CANDIDATES = 600  # of each branch, before suppression
EDGE_SLOPE = 6  # logits a cell, with which a mask fades at its box


@cache
def anchor_points(sides: tuple[int, ...] = LEVEL_SIDES) -> np.ndarray:
    """(L, 2) x and y of every place at which the head predicts, as fractions of the photo."""
    centres = [(np.arange(side) + 0.5) / side for side in sides]
    return np.concatenate([np.stack(np.meshgrid(c, c), -1).reshape(-1, 2) for c in centres]).astype(np.float32)


@cache
def _corner_tables() -> tuple[np.ndarray, np.ndarray]:
    """(L, 4) each, since numpy is slow to broadcast over a short last axis."""
    anchors = np.tile(anchor_points(), 2)
    return anchors, np.tile(np.array([-1, -1, 1, 1], np.float32), (len(anchors), 1))


@dataclass(frozen=True)
class DenseBoxes:
    """`scores` is (2, L) and `boxes_xyxy` (2, L, 4), in fractions of the photo; the first axis is the branch."""

    scores: np.ndarray
    boxes_xyxy: np.ndarray

    @classmethod
    def from_outputs(cls, logits: np.ndarray, distances: np.ndarray) -> "DenseBoxes":
        anchors, outwards = _corner_tables()
        return cls(0.5 + 0.5 * np.tanh(logits / 2), (anchors + distances * outwards).clip(0, 1))

    @cached_property
    def _tops(self) -> list[np.ndarray]:
        tops = []
        for scores in self.scores:
            places = np.flatnonzero(scores >= np.sort(scores)[-CANDIDATES:][0])
            tops.append(places[np.argsort(-scores[places], kind="stable")[:CANDIDATES]])
        return tops

    def top(self, branch: int) -> np.ndarray:
        return self._tops[branch]

    def select(self, weights: tuple[float, float], max_iou: float, min_score: float, count: int) -> np.ndarray:
        """(N, 2) branch and place of the best distinct boxes, where each branch's scores count by its weight."""
        picks = np.column_stack([np.repeat([KNOWN, ANY], len(self.top(KNOWN))), np.concatenate(self._tops)])
        boxes, scores = self.boxes_xyxy[*picks.T].astype(float), self.scores[*picks.T] * np.take(weights, picks[:, 0])
        boxes[:, 2:] -= boxes[:, :2]
        return picks[np.array(cv2.dnn.NMSBoxes(boxes, scores, min_score, max_iou), int)[:count]]

    def support(self, branch: int, boxes_xyxy: np.ndarray) -> np.ndarray:
        """(N,) how strongly a branch believes in each of these boxes, wherever they came from."""
        top = self.top(branch)
        overlaps = box_iou(boxes_xyxy[:, None].astype(np.float32), np.asfortranarray(self.boxes_xyxy[branch, top]))
        return (overlaps * overlaps * overlaps * self.scores[branch, top]).max(1)


def mask_in_box(
    logits_at: Callable[[slice, slice], np.ndarray], box_xyxy: np.ndarray, side: int
) -> tuple[MaskCrop, float]:
    """Cut a mask to its box, on a grid of `side` cells. Also returns how sure its own cells are, from 0.5 to 1."""
    x0, y0, x1, y1 = (box_xyxy * side).tolist()
    left, top = max(math.floor(x0) - 1, 0), max(math.floor(y0) - 1, 0)
    right, bottom = min(math.ceil(x1) + 1, side), min(math.ceil(y1) + 1, side)
    x, y = np.arange(left, right, dtype=np.float32) + 0.5, np.arange(top, bottom, dtype=np.float32) + 0.5
    logits = logits_at(slice(top, bottom), slice(left, right))
    inside = logits[logits > 0]
    sureness = 0.5 + 0.5 * float(np.tanh(inside / 2).mean()) if inside.size else 0.5
    within = np.minimum(np.minimum(x - x0, x1 - x), np.minimum(y - y0, y1 - y)[:, None])
    steps = to_steps(np.minimum(logits, within * EDGE_SLOPE)).astype(np.int8)
    return MaskCrop(steps, (left, top), (side, side)), sureness
