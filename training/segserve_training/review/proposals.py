"""What to show for a photo: the network's finds, in the light of what the reviewer has already said about it."""

from collections.abc import Sequence

import numpy as np

from segserve.options import PartsOptions
from segserve_training.review.records import Review
from segserve_training.review.things import Size, Thing, overlaps

MIN_SCORE: float = PartsOptions.model_fields["min_score"].default
FAINTEST = 0.005  # of the finds that are candidates for a marked place
FAINTEST_HANDLE = 0.03
TAKEN = 0.5  # this share of a thing inside another is a claim to the same place


def shown(review: Review, size_wh: Size) -> dict[int, Thing]:
    """The proposal by index, after the coarse review: an object that does not open goes, and its parts with it."""
    things, dismissed = dict(enumerate(review.proposal)), []
    for index, answer in review.directions.items():
        if answer == "none":
            dismissed.append(things.pop(index))
        elif answer:
            things[index] = things[index].model_copy(update={"direction": answer, "kept": True})
    if not dismissed:
        return things
    others = {index: thing for index, thing in things.items() if not thing.is_object}
    gone = _within(list(others.values()), dismissed, size_wh)
    gone &= ~_within(list(others.values()), [thing for thing in things.values() if thing.is_object], size_wh)
    lost = {index for index, is_gone in zip(others, gone, strict=True) if is_gone}
    return {index: thing for index, thing in things.items() if index not in lost}


def passed(review: Review, size_wh: Size) -> list[Thing]:
    """What the reviewer has said is right, in this review or before it."""
    flawed = review.marks.flawed if review.marks else []
    return [
        thing.model_copy(update={"kept": True})
        for index, thing in shown(review, size_wh).items()
        if index not in flawed and (thing.kept or (thing.is_part and review.marks))
    ]


def propose(
    found: Sequence[Thing], history: Sequence[Review], size_wh: Size, offers: list[Thing] | None
) -> list[Thing]:
    """What was passed stays. It is joined by the `offers` for marked places or, without marks, by the likely finds."""
    kept = passed(history[-1], size_wh) if history else []
    parts = [thing for thing in kept if thing.is_part]
    parts += _new_parts([t for t in found if t.is_part], parts, history, size_wh) if offers is None else offers
    objects = [thing for thing in kept if thing.is_object]
    others = [thing for thing in found if thing.is_object]
    orphans = [part for part, held in zip(parts, _within(parts, objects, size_wh), strict=True) if not held]
    holds = (overlaps(orphans, others, size_wh, of_a=True) > TAKEN).any(0)
    objects += [thing for thing, needed in zip(others, holds, strict=True) if needed]
    return [*objects, *parts, *_handles([thing for thing in found if thing.label == "handle"], parts, size_wh)]


def _new_parts(found: list[Thing], kept: list[Thing], history: Sequence[Review], size_wh: Size) -> list[Thing]:
    dismissed = [r.proposal[index] for r in history for index, answer in r.directions.items() if answer == "none"]
    parts: list[Thing] = []
    for thing in found:
        if (thing.score or 0) >= MIN_SCORE and not _within([thing], kept + dismissed + parts, size_wh)[0]:
            parts.append(thing)
    return parts


def _handles(found: list[Thing], parts: list[Thing], size_wh: Size) -> list[Thing]:
    """Each part's best handle, and any other that is likely."""
    scores = np.array([handle.score or 0 for handle in found])[:, None]
    claims = (overlaps(found, parts, size_wh, of_a=True) > TAKEN / 2) * scores
    wanted = ((claims >= claims.max(0, initial=FAINTEST_HANDLE)) | (claims >= MIN_SCORE)).any(1)
    return [handle for handle, is_wanted in zip(found, wanted, strict=True) if is_wanted]


def _within(things: Sequence[Thing], others: Sequence[Thing], size_wh: Size) -> np.ndarray:
    """(N,) whether each thing lies mostly in the others."""
    return overlaps(things, others, size_wh, of_a=True).sum(1) > TAKEN
