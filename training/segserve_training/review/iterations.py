"""The machine's half of the loop. Each step starts from the workspace alone, so it can be run again after a kill."""

import filecmp
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from segserve.errors import BadInput
from segserve.files import replacing
from segserve.images import read_upright
from segserve.runtime.manifest import Release
from segserve_export.checkpoints import weights_hash
from segserve_export.heads import SHIPPED, load_head
from segserve_export.networks.parts import load_parts
from segserve_export.repository import export
from segserve_training.outliner.examples import Batches
from segserve_training.outliner.outlining import Outliner
from segserve_training.outliner.training import train_outliner
from segserve_training.parts.sources import Picture
from segserve_training.review import scoring
from segserve_training.review.labelled import labels_of, training_sets
from segserve_training.review.learner import Learner
from segserve_training.review.mending import WORTH_A_LOOK, Mender
from segserve_training.review.offers import best_offers, likeliest, marked_places
from segserve_training.review.outlines import Sam
from segserve_training.review.photos import Tracker, scan
from segserve_training.review.proposals import FAINTEST, passed, propose
from segserve_training.review.records import Iteration, Photo, Review, Spares
from segserve_training.review.retries import Retrier, cut_back
from segserve_training.review.things import Size, Thing
from segserve_training.review.workspace import Conflict, Workspace

MAX_SPARES = 200
MASKS_A_STEP = 2  # of the outliner, so that it does not learn a handful by heart
ANNOTATED_SHARE, ACCEPTED_SHARE, REHEARSED_SHARE = 0.2, 0.8, 0.3  # of the batches, in proportion


@dataclass(frozen=True)
class Options:
    """How the loop runs.

    Attributes:
        init: the checkpoint that a new workspace starts from; None is the shipped one.
        models: the model repository that promoted models are exported to; None exports nothing.
        cache: for the backbone's features.
        confidence: a photo with no part that scores as much is bad without a look.
        rehearsed: labelled pictures of other rooms, to mix into each retraining.
        outliner: its checkpoint, from which each retraining adapts it anew.
    """

    init: Path | None
    models: Path | None
    cache: Path
    coarse: bool = True
    confidence: float = 0.75
    steps: int = 60
    rehearsed: Sequence[Picture] = ()
    outliner: Path = SHIPPED / "outliner.safetensors"


def _shipped_if_served(models: Path | None) -> Path:
    """Or a promotion would replace a network of the user's own, and without having been compared with it."""
    shipped, served = SHIPPED / "parts.safetensors", Release(models).models.get("parts") if models else None
    if served and served.checkpoint != weights_hash(load_parts(str(shipped)).head):
        advice = "name the checkpoint to start from, or first run `segserve export --parts default`"
        raise BadInput(f"{models} serves {served.label}, not this version's {shipped}: {advice}", "--init")
    return shipped


@dataclass
class Loop:
    workspace: Workspace
    photos: Path
    options: Options
    sam: Sam | None = None
    track: Tracker = field(default=lambda items, _: items)
    skipped: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._outliner = Outliner(self.options.outliner)
        start, init = self.workspace.model_path(0), self.options.init
        if not start.exists():
            init = init or _shipped_if_served(self.options.models)
            load_head(init, "parts")
            with replacing(start) as draft:
                shutil.copyfile(init, draft)
        elif init and not filecmp.cmp(init, start, shallow=False):
            raise BadInput("this workspace began with another checkpoint: leave this out, or name a new one", "--init")

    @cached_property
    def learner(self) -> Learner:
        return Learner(self.workspace.model_path(0), self.options.cache)

    @property
    def served(self) -> int:
        """The iteration whose model was promoted last."""
        return self.workspace.value("SELECT max(number) FROM iterations WHERE promoted") or 0

    @property
    def newest(self) -> int:
        """The iteration whose model makes the proposals, promoted or not: a person checks each of them."""
        return self.workspace.value("SELECT max(number) FROM iterations WHERE retrained") or 0

    def finish_review(self, number: int, retrain: bool = True) -> None:
        """End an iteration's review. `advance` does the rest."""
        with self.workspace.transaction():
            iteration = self.workspace.iteration
            if (iteration.number, iteration.state) != (number, "review"):
                raise Conflict(f"the review of iteration {number} is already over")
            if not retrain:
                self.workspace.save(iteration.model_copy(update={"state": "done"}))
                return self.workspace.save(Iteration(number=number + 1))
            if not any(training_sets(self.workspace)):
                raise BadInput("there is nothing to learn from yet: only validation photos, if any, have labels")
            self.workspace.save(iteration.model_copy(update={"state": "training"}))

    def advance(self) -> None:
        """Do all that needs no person: retrain if the review is over, take in new photos, and predict."""
        if self.workspace.iteration.state == "training":
            self._timed(self._retrain)
        self._timed(self._predict)

    def _timed(self, step: Callable[[int], None]) -> None:
        number, start = self.workspace.iteration.number, time.monotonic()
        try:
            step(number)
        finally:
            spent = time.monotonic() - start
            self.workspace.sql("UPDATE iterations SET seconds = seconds + ? WHERE number = ?", spent, number)

    def _predict(self, number: int) -> None:
        workspace = self.workspace
        if (adapted := workspace.outliner_path(self.newest)).exists():
            self._outliner = Outliner(adapted)
        self.skipped = scan(workspace, self.photos, self.track)
        done = {row[0] for row in workspace.sql("SELECT photo FROM reviews WHERE iteration = ?", number)}
        for photo in self.track([photo for photo in workspace.pool() if photo.id not in done], "Predicting"):
            if not photo.scene:
                scene = self.learner.scene(workspace.copy_path(photo.id))
                workspace.save(photo.model_copy(update={"scene": scene.tobytes()}))
            workspace.save(self._review(photo, number))
        workspace.sql("UPDATE iterations SET state = 'review' WHERE state = 'predicting'")

    def _review(self, photo: Photo, number: int) -> Review:
        history = self.workspace.history(photo.id)
        path, offers = self.workspace.copy_path(photo.id), None
        mender = Mender(self._outliner, np.asarray(read_upright(path)[0]))
        if history and history[-1].marks:
            found = self._find(path, photo.size_wh)
            offers = self._offers(photo, Retrier(path, found, self._find, mender, self.sam), history)
        else:
            found = mender.redrawn(self._find(path, photo.size_wh, WORTH_A_LOOK))
        review = Review(iteration=number, photo=photo.id, proposal=propose(found, history, photo.size_wh, offers))
        if self.options.coarse and not history:
            review.directions = {index: None for index, thing in enumerate(review.proposal) if thing.is_object}
        # Only once: an empty room never becomes confident, and a person must see it to say so.
        scores = [thing.score or 0 for thing in review.proposal if thing.is_part]
        if not history and max(scores, default=0) < self.options.confidence:
            review.verdict, review.automatic = "bad", True
        return review

    def _find(self, picture: Path, size_wh: Size, min_score: float = FAINTEST) -> list[Thing]:
        return self.learner.predict(self.workspace.model_path(self.newest), picture, size_wh, min_score)

    def _offers(self, photo: Photo, retrier: Retrier, history: list[Review]) -> list[Thing]:
        size_wh = photo.size_wh
        places, tries = marked_places(history, size_wh), sum(bool(review.marks) for review in history) - 1
        if not places:
            return []
        kept = [thing for thing in passed(history[-1], size_wh) if thing.is_part]
        spares = [thing for row in self.workspace.select(Spares, "photo = ?", photo.id) for thing in row.things]
        spares = likeliest(spares, history, size_wh)[:MAX_SPARES]
        spares = cut_back([*spares, *retrier.outlines(places, kept, spares, tries)], kept, size_wh)
        self.workspace.save(Spares(photo=photo.id, things=spares))
        return best_offers(spares, places, history, size_wh)

    def _retrain(self, number: int) -> None:
        workspace, model = self.workspace, self.workspace.model_path(number)
        if not model.exists():
            annotated, accepted = training_sets(workspace)
            self._adapt_outliner(annotated, workspace.outliner_path(number))
            shares = [(annotated, ANNOTATED_SHARE), (accepted, ACCEPTED_SHARE)]
            shares += [(list(self.options.rehearsed), REHEARSED_SHARE)]
            self.learner.retrain(workspace.model_path(self.newest), model, shares, self.options.steps, self.track)
        iteration = workspace.iteration
        iteration.score_to_beat, _ = self._validate(self.served)
        iteration.score, iteration.validated_on = self._validate(number)
        iteration.promoted = iteration.score is not None and iteration.score >= (iteration.score_to_beat or 0)
        if iteration.promoted and self.options.models:
            for repository in self.track([self.options.models], "Exporting"):
                iteration.release = export(repository, {"parts": str(model)}, fill=False).number
        with workspace.transaction():
            workspace.save(iteration.model_copy(update={"state": "done", "retrained": True}))
            workspace.save(Iteration(number=number + 1))

    def _adapt_outliner(self, annotated: list[Picture], out: Path) -> None:
        """From drawn masks alone: accepted ones are its own, and would confirm its habits."""
        batches = Batches(annotated)
        steps = min(self.options.steps, sum(map(len, batches.outlines)) // MASKS_A_STEP)
        if steps and not out.exists():
            ticks = iter(self.track(range(steps), "Adapting the outliner"))
            train_outliner(batches, out, steps, init=self.options.outliner, on_step=lambda: next(ticks))

    def _validate(self, number: int) -> tuple[float | None, int]:
        """A model's score, and the number of photos behind it."""
        workspace, cases = self.workspace, []
        for photo, review in self.track([pair for pair in workspace.latest() if pair[0].validation], "Validating"):
            if labels := labels_of(photo, review):
                paths = workspace.model_path(number), workspace.copy_path(photo.id)
                cases.append(
                    (photo.size_wh, labels.things, self.learner.predict(*paths, photo.size_wh, scoring.MIN_SCORE))
                )
        return scoring.parts_map50(cases), len(cases)
