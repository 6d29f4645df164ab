"""The outliner's part in the review: it redraws each find before it is shown, and searches the marked places."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segserve.parts.detections import PARTS
from segserve_training.outliner.examples import SQUARE, spoilt
from segserve_training.outliner.outlining import Guess, Outliner
from segserve_training.outliner.views import Rings, half_sides, halvings, spread
from segserve_training.review.things import Size, Thing, is_near, overlaps
from segserve_training.review.variations import continued, stretched, widened

WORTH_A_LOOK = 0.15  # score; the outliner's opinion can lift such a find to where it is shown
USUAL_IOU = 0.65  # an expectation that leaves a find's score as it is
SHARPNESS = 4  # the power of an IoU that stands for the chance to pass
STARTS = 16  # rough outlines for a place, in each try
NEIGHBOURS = 2
SECOND_LOOKS, KEPT_GUESSES = 4, 16  # of a place
SAME_IOU = 0.88
VARIED = 4  # how much less likely a variation is than its guess


@dataclass(frozen=True)
class Mender:
    """For one photo."""

    outliner: Outliner
    pixels: np.ndarray

    @property
    def size_wh(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @cached_property
    def _pyramid(self) -> list[np.ndarray]:
        return halvings(self.pixels)

    def redrawn(self, found: Sequence[Thing]) -> list[Thing]:
        """Each likely part takes the outline that its own and the outliner's agree with most. The best come first."""
        parts, redrawn = [thing for thing in found if thing.is_part and (thing.score or 0) >= WORTH_A_LOOK], []
        for part, guesses in zip(parts, self.outliner(self._pyramid, [part.contours for part in parts]), strict=True):
            if guesses:
                outlines, score = [part, *(part.outlined(guess.rings) for guess in guesses)], part.score or 0
                votes = [score, *(guess.iou**SHARPNESS for guess in guesses)]
                best = outlines[(overlaps(outlines, outlines, self.size_wh) ** SHARPNESS @ votes).argmax()]
                redrawn.append(best.model_copy(update={"score": min(1, score * guesses[0].iou / USUAL_IOU)}))
        return [thing for thing in found if not thing.is_part] + _best_first(redrawn)

    def search(self, place: Thing, finds: Sequence[Thing], kept: Sequence[Thing], seed: int) -> list[Thing]:
        """Candidates for a place, from variations on the finds there and on the shapes of the kept parts nearby."""
        rng, centre = np.random.default_rng(seed), spread(place.contours)[0]
        shapes: list[Rings] = [find.contours for find in finds]
        nearest = sorted(kept, key=lambda part: np.linalg.norm(spread(part.contours)[0] - centre))[:NEIGHBOURS]
        shapes += [_moved(part.contours, centre) for part in nearest]
        if not shapes:
            return []
        starts = [*shapes]
        while len(starts) < STARTS:
            rings = shapes[rng.integers(len(shapes))]
            starts.append(spoilt(_share_of(rings, centre, rng) if rng.random() < 0.5 else rings, self.size_wh, rng))
        model = finds[0] if finds else nearest[0]
        first = self._best(starts, place, model, kept)
        second = self._best([thing.contours for thing in first[:SECOND_LOOKS]], place, model, kept)
        guesses = self._distinct(first + second)
        return guesses + [varied for guess in guesses[:2] for varied in self._varied(guess, widened(guess.contours))]

    def variations(self, thing: Thing) -> list[Thing]:
        rings = thing.contours
        return self._varied(thing, [*stretched(rings), *continued(rings, self.pixels)])

    def _varied(self, thing: Thing, outlines: Iterable[Rings]) -> list[Thing]:
        thing = thing.model_copy(update={"score": (thing.score or 0) / VARIED})
        return [thing.outlined([ring.clip(0, self.size_wh) for ring in rings]) for rings in outlines]

    def _distinct(self, things: list[Thing]) -> list[Thing]:
        kept: list[Thing] = []
        for thing in _best_first(things):
            if len(kept) < KEPT_GUESSES and overlaps([thing], kept, self.size_wh).max(initial=0) < SAME_IOU:
                kept.append(thing)
        return kept

    def _best(self, starts: Sequence[Rings], place: Thing, model: Thing, kept: Sequence[Thing]) -> list[Thing]:
        things = [_as_thing(guess, model) for guesses in self.outliner(self._pyramid, starts) for guess in guesses]
        is_free = overlaps(things, kept, self.size_wh, of_a=True).sum(1) < 0.5
        usable = np.flatnonzero(is_near(things, [place], self.size_wh)[:, 0] & is_free)
        return _best_first([things[n] for n in usable])


def _best_first(things: Sequence[Thing]) -> list[Thing]:
    return sorted(things, key=lambda thing: -(thing.score or 0))


def _moved(rings: Rings, centre: np.ndarray) -> Rings:
    return [(ring + centre - spread(rings)[0]).astype(np.float32) for ring in rings]


def _share_of(rings: Rings, centre: np.ndarray, rng: np.random.Generator) -> Rings:
    """A parallelogram around `centre` that is a fraction or a multiple of the outline, which may span two parts."""
    sides = half_sides(spread(rings)[1]) * rng.choice([1 / 3, 1 / 2, 1, 1, 2], 2)
    return [((SQUARE + rng.uniform(-0.5, 0.5, 2)) @ sides.T + centre).astype(np.float32)]


def _as_thing(guess: Guess, model: Thing) -> Thing:
    label = PARTS[guess.classes.argmax()]
    fields = {"label": label, "score": guess.iou**SHARPNESS, "hinge": model.hinge if label == model.label else None}
    return model.outlined(guess.rings).model_copy(update=fields | {"kept": False})
