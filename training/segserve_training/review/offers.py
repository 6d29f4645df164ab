"""Which of many candidate outlines to show next for a place that the reviewer marked."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import expit

from segserve.parts.detections import PARTS
from segserve_training.review.records import Review
from segserve_training.review.things import Size, Thing, box_ring, is_near, overlaps

PASSES, SPREAD = 0.78, 0.03  # the IoU with a plausible outline at which another is as likely right as wrong
OTHER_CLASS = 0.3  # how likely, beside the class that the network gave
# After this many refusals a find is taken for no part at all, unless the reviewer has said that one is missing there.
MAX_REFUSALS, MAX_IF_DOUBTFUL = 3, 2
DOUBTFUL = 0.5  # score
CLICK_SIDE = 4
CLOSE, CLOSE_SPREAD = 0.5, 0.05  # the IoU under which a reviewer calls a part missing, rather than only badly outlined
CARELESS = 0.25  # how likely a reviewer is to do the other thing
SHALLOWEST = 0.25  # the depth that a click at the very edge counts for


def refusals(history: Sequence[Review]) -> list[Thing]:
    return [review.proposal[index] for review in history if review.marks for index in review.marks.flawed]


def marked_places(history: Sequence[Review], size_wh: Size) -> list[Thing]:
    """Where the last review wants a part: its clicks, as specks, and the flawed parts that seem to be parts.

    An offer that was so far off that its place is clicked again is no further place.
    """
    flawed, clicks = refusals(history[-1:]), _clicks(history[-1:])
    was_missed = is_near(flawed, _clicks(history), size_wh).any(1)
    tries = is_near(flawed, refusals(history), size_wh).sum(1)
    is_likely = tries < [MAX_REFUSALS if (thing.score or 0) >= DOUBTFUL else MAX_IF_DOUBTFUL for thing in flawed]
    is_wanted = (was_missed | is_likely) & ~(is_near(flawed, clicks, size_wh).any(1) & (len(history) > 1))
    return clicks + [thing for thing, is_part in zip(flawed, is_wanted, strict=True) if is_part]


def _clicks(history: Sequence[Review]) -> list[Thing]:
    points = (np.subtract(point, CLICK_SIDE / 2) for r in history if r.marks for point in r.marks.missing)
    return [Thing(label="door", rings=[box_ring([*point.clip(0), CLICK_SIDE, CLICK_SIDE])]) for point in points]


def beliefs(candidates: Sequence[Thing], history: Sequence[Review], size_wh: Size) -> np.ndarray:
    """(N, 2) how likely each candidate, in each class, is a true part, given all that the reviewer has said."""

    def classes(things: Sequence[Thing]) -> np.ndarray:
        return np.array([thing.label for thing in things], str)[:, None] == PARTS

    refused = refusals(history)
    chances = np.array([thing.score or 0 for thing in candidates]) * _fit_to_clicks(candidates, history, size_wh)
    spared = (1 - _would_pass(candidates, refused, size_wh)[:, :, None] * classes(refused)).prod(1)
    return chances[:, None] * np.where(classes(candidates), 1, OTHER_CLASS) * spared


def likeliest(candidates: Sequence[Thing], history: Sequence[Review], size_wh: Size) -> list[Thing]:
    """In that order."""
    return [candidates[n] for n in np.argsort(-beliefs(candidates, history, size_wh).sum(1), kind="stable")]


def _would_pass(candidates: Sequence[Thing], things: Sequence[Thing], size_wh: Size) -> np.ndarray:
    return expit((overlaps(candidates, things, size_wh) - PASSES) / SPREAD)


def _fit_to_clicks(candidates: Sequence[Thing], history: Sequence[Review], size_wh: Size) -> np.ndarray:
    """(N,) a part is clicked as missing when no outline is close to it, and well inside it rather than at its edge."""
    fit = np.ones(len(candidates))
    for review in (review for review in history if review.marks):
        best = overlaps(candidates, refusals([review]), size_wh).max(1, initial=0)
        is_clicked = is_near(candidates, _clicks([review]), size_wh).any(1)
        was_close = expit((best - CLOSE) / CLOSE_SPREAD)
        fit *= np.where(is_clicked, 1 - (1 - CARELESS) * was_close, CARELESS + (1 - CARELESS) * was_close)
    points = list({point for review in history if review.marks for point in review.marks.missing})
    return fit * [_depth(thing, points) ** 2 for thing in candidates]


def _depth(thing: Thing, points: Sequence[tuple[float, float]]) -> float:
    """How far inside it those points are that are in it, up to 1 for a third of a square's side."""
    rings = thing.contours
    depths = [depth for ring in rings for point in points if (depth := cv2.pointPolygonTest(ring, point, True)) > -1]
    deep = 1.3 * max(cv2.contourArea(ring) / (cv2.arcLength(ring, True) + 1) for ring in rings) + 1e-6
    return float(np.clip(np.mean(depths or [deep]) / deep, SHALLOWEST, 1))


def best_offers(
    candidates: Sequence[Thing], places: Sequence[Thing], history: Sequence[Review], size_wh: Size
) -> list[Thing]:
    """The offer for a place is the candidate that would pass under the most belief."""
    chances, agreement = beliefs(candidates, history, size_wh), _would_pass(candidates, candidates, size_wh)
    offers: list[Thing] = []
    clicks = [place for place in places if place.score is None]
    is_free = is_near(candidates, clicks, size_wh).sum(1) < 2  # two clicks are two parts
    for place, near in zip(places, is_near(candidates, places, size_wh).T, strict=True):
        if (near & is_free).any() and overlaps([place], offers, size_wh, of_a=True).sum() < 0.5:
            support = agreement @ (chances * (near & is_free)[:, None]) * (near & is_free)[:, None]
            index, label = np.unravel_index(support.argmax(), support.shape)
            best = candidates[index]
            hinge = best.hinge if best.label == PARTS[label] else None
            offers.append(best.model_copy(update={"label": PARTS[label], "hinge": hinge}))
            is_free &= ~is_near(candidates, offers[-1:], size_wh)[:, 0]
    return offers
