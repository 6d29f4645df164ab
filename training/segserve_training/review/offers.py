"""Which of many candidate outlines to show next for a place that the reviewer marked."""

from collections.abc import Sequence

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


def refusals(history: Sequence[Review]) -> list[Thing]:
    return [review.proposal[index] for review in history if review.marks for index in review.marks.flawed]


def marked_places(history: Sequence[Review], size_wh: Size) -> list[Thing]:
    """Where the last review wants a part: its clicks, as specks, and the flawed parts that seem to be parts."""
    flawed, clicks = refusals(history[-1:]), _clicks(history[-1:])
    was_missed = is_near(flawed, _clicks(history), size_wh).any(1)
    tries = is_near(flawed, refusals(history), size_wh).sum(1)
    is_likely = tries < [MAX_REFUSALS if (thing.score or 0) >= DOUBTFUL else MAX_IF_DOUBTFUL for thing in flawed]
    return clicks + [thing for thing, is_part in zip(flawed, was_missed | is_likely, strict=True) if is_part]


def _clicks(history: Sequence[Review]) -> list[Thing]:
    points = (np.subtract(point, CLICK_SIDE / 2) for r in history if r.marks for point in r.marks.missing)
    return [Thing(label="door", rings=[box_ring([*point.clip(0), CLICK_SIDE, CLICK_SIDE])]) for point in points]


def best_offers(
    candidates: Sequence[Thing], places: Sequence[Thing], refused: Sequence[Thing], size_wh: Size
) -> list[Thing]:
    """Each candidate, in each class, is a guess at the truth, and a refusal speaks against the guesses that are like
    it. The offer for a place is the candidate that would pass under the most belief that is left."""

    def would_pass(things: Sequence[Thing]) -> np.ndarray:
        return expit((overlaps(candidates, things, size_wh) - PASSES) / SPREAD)

    def classes(things: Sequence[Thing]) -> np.ndarray:
        return np.array([thing.label for thing in things], str)[:, None] == PARTS

    scores = np.array([thing.score or 0 for thing in candidates])
    beliefs = scores[:, None] * np.where(classes(candidates), 1, OTHER_CLASS)
    beliefs *= (1 - would_pass(refused)[:, :, None] * classes(refused)).prod(1)
    agreement = would_pass(candidates)
    offers: list[Thing] = []
    clicks = [place for place in places if place.score is None]
    is_free = is_near(candidates, clicks, size_wh).sum(1) < 2  # two clicks are two parts
    for place, near in zip(places, is_near(candidates, places, size_wh).T, strict=True):
        if (near & is_free).any() and overlaps([place], offers, size_wh, of_a=True).sum() < 0.5:
            support = agreement @ (beliefs * (near & is_free)[:, None]) * (near & is_free)[:, None]
            index, label = np.unravel_index(support.argmax(), support.shape)
            best = candidates[index]
            hinge = best.hinge if best.label == PARTS[label] else None
            offers.append(best.model_copy(update={"label": PARTS[label], "hinge": hinge}))
            is_free &= ~is_near(candidates, offers[-1:], size_wh)[:, 0]
    return offers
