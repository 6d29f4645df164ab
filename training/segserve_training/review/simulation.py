"""A reviewer that judges from ground truth, so that the loop can be measured without people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from segserve.masks.rle import decode_rle, to_rle
from segserve.parts.detections import DIRECTIONS
from segserve_training.parts.sources import IGNORE, PART, VOCABULARY, Picture
from segserve_training.review.choosing import request_annotations
from segserve_training.review.decisions import MIN_AREA, Annotating, Decision, Facing, Judgement, decide
from segserve_training.review.photos import photo_id
from segserve_training.review.proposals import TAKEN, shown
from segserve_training.review.records import Drawing, Marks, Photo, Review
from segserve_training.review.scoring import BY_OBJECT, class_name
from segserve_training.review.things import Size, Thing, box_ring, overlaps, traced
from segserve_training.review.workspace import Workspace

# The times that Wang et al. (ECCV 2024) measured. A check and an annotation are of one part.
DIRECTION_S, CHECK_S, CLICK_S, ANNOTATION_S = 1.4, 2.4, 0.6, 14.8
PERFECT_IOU, FOUND_IOU = 0.75, 0.5


@dataclass(frozen=True)
class Truth:
    """`by_box`: the masks are not a person's, so parts are judged by their boxes."""

    size_wh: Size
    things: list[Thing]
    complete: bool
    by_box: bool

    @classmethod
    def of(cls, picture: Picture) -> "Truth":
        things, by_box = [], False
        for name, annotation in picture.annotations:
            fields, rle = annotation.model_extra or {}, annotation.rle(picture.image)
            is_part = name != IGNORE and VOCABULARY[name][0] == PART
            if annotation.iscrowd and not is_part and name != IGNORE:
                continue
            is_box = not rle or name == "handle" or fields.get("mask_source") == "sam"
            rings = [] if is_box or not rle else traced(decode_rle(rle))
            by_box |= is_part and is_box
            thing = {"rings": rings or [box_ring(annotation.bbox)], "box_only": not rings}
            thing |= {"hinge": (fields.get("motion") or {}).get("hinge"), "direction": fields.get("direction")}
            thing |= {"rotation": fields["pose"][3:]} if fields.get("pose") else {}
            things.append(Thing(label=IGNORE if annotation.iscrowd else name, **thing))
        return cls(picture.image.size_wh, things, picture.trust[PART] == 1, by_box)

    def at(self, size_wh: Size) -> list[Thing]:
        return [thing.scaled(self.size_wh, size_wh) for thing in self.things]


def read_truths(pictures: Sequence[Picture]) -> dict[str, Truth]:
    """By photo id."""
    return {photo_id(p.photo.read_bytes() if isinstance(p.photo, Path) else p.photo): Truth.of(p) for p in pictures}


def judge(parts: Mapping[int, Thing], truth: Truth, size_wh: Size) -> tuple[str, Marks]:
    """The verdict on the parts shown, and what is wrong with them.

    Perfect: each true part has a find of its own, with its class and an IoU of at least 0.75, and no find is extra.
    A find is not extra if it lies on what is to be ignored, or if the labels are incomplete and it is on no true part.
    Bad: under half of the true parts are found, at IoU 0.5 and in any class.
    """
    things, finds = truth.at(size_wh), list(parts.values())
    true = [thing for thing in things if thing.is_part]
    if truth.by_box:
        finds = [find.outlined([box_ring(find.bbox_xywh)]) for find in finds]
    by_object, ious = any(thing.label in BY_OBJECT for thing in true), overlaps(finds, true, size_wh)
    alike = [[class_name(find, by_object) == thing.label for thing in true] for find in finds]
    fits = (ious >= PERFECT_IOU) & np.reshape(alike, ious.shape).astype(bool)
    rows, columns = linear_sum_assignment(fits, maximize=True)
    matched = np.isin(np.arange(len(finds)), rows[fits[rows, columns]])
    ignored = overlaps(finds, [thing for thing in things if thing.label == IGNORE], size_wh, of_a=True).sum(1) > TAKEN
    on_true = (ious >= FOUND_IOU).any(1)
    right = matched | (~on_true & (ignored | (not truth.complete)))
    found = (ious >= FOUND_IOU).any(0)
    marks = Marks(flawed=[index for index, is_right in zip(parts, right, strict=True) if not is_right])
    marks.missing = [_middle(thing, size_wh) for thing, is_found in zip(true, found, strict=True) if not is_found]
    if right.all() and matched.sum() == len(true):
        return "perfect", marks
    return "bad" if 2 * found.sum() < len(true) else "fair", marks


def _middle(thing: Thing, size_wh: Size) -> tuple[float, float]:
    """The pixel that is furthest inside it."""
    mask = np.pad(decode_rle(to_rle(thing.polygons, size_wh)), 1).astype(np.uint8, order="C")
    x, y = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, 3))[3]
    return x - 0.5, y - 0.5


def direction_of(thing: Thing, truth: Truth, size_wh: Size) -> str | None:
    """The face of a found object that points most nearly as the true one; "none" where nothing opens."""
    things = truth.at(size_wh)
    if (
        truth.complete
        and not overlaps([t for t in things if t.is_part], [thing], size_wh, of_a=True).max(initial=0) > TAKEN
    ):
        return "none"
    true = [other for other in things if other.is_object and other.rotation and other.direction]
    if not true:
        return thing.direction
    nearest = true[overlaps([thing], true, size_wh)[0].argmax()]
    return DIRECTIONS[np.argmax(thing.faces @ nearest.faces[DIRECTIONS.index(nearest.direction or "")])]


@dataclass(frozen=True)
class SimulatedReviewer:
    """With `marking` it also clicks each flawed or missing part; without, it presses one key a photo."""

    workspace: Workspace
    truths: Mapping[str, Truth]
    marking: bool = True

    def review(self, annotations: int) -> None:
        """The current iteration: coarse, fine, and then this many annotations."""
        workspace, number = self.workspace, self.workspace.iteration.number
        for review in workspace.select(Review, "iteration = ? AND annotation IS NULL", number):
            self._look(workspace.photo(review.photo), review)
        request_annotations(workspace, annotations)
        for review in workspace.select(Review, "iteration = ? AND requested AND annotation IS NULL", number):
            self._annotate(workspace.photo(review.photo), review)

    def _look(self, photo: Photo, review: Review) -> None:
        truth = self.truths[photo.id]
        for index in [index for index, answer in review.directions.items() if answer is None]:
            direction = direction_of(thing := review.proposal[index], truth, photo.size_wh)
            seconds = DIRECTION_S + CLICK_S * (direction != thing.direction)
            review = self._say(review, Facing, seconds, index=index, direction=direction)
        if review.verdict is None:
            parts = {index: thing for index, thing in shown(review, photo.size_wh).items() if thing.is_part}
            verdict, marks = judge(parts, truth, photo.size_wh)
            is_marked = self.marking and verdict != "perfect"
            clicks = 1 + is_marked * (len(marks.flawed) + len(marks.missing))
            seconds = CHECK_S * max(1, sum(not part.kept for part in parts.values())) + CLICK_S * clicks
            self._say(review, Judgement, seconds, verdict=verdict, marks=marks if is_marked else None)

    def _annotate(self, photo: Photo, review: Review) -> None:
        """It draws every part anew and boxes each handle. The objects stay as they were proposed."""
        truth = self.truths[photo.id]
        things = [thing for thing in truth.at(photo.size_wh) if not thing.is_object and thing.area >= MIN_AREA]
        seconds = sum(ANNOTATION_S if thing.is_part else 2 * CLICK_S for thing in things) + CLICK_S
        things += [thing for thing in shown(review, photo.size_wh).values() if thing.is_object]
        self._say(review, Annotating, seconds, drawing=Drawing(things=things, complete=truth.complete))

    def _say(self, review: Review, kind: type[Decision], seconds: float, **fields: object) -> Review:
        seen = {"iteration": review.iteration, "revision": review.revision, "seconds": seconds}
        return decide(self.workspace, review.photo, kind.model_validate(seen | fields))
