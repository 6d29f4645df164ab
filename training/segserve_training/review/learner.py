"""Predicts and retrains with the head alone. The backbone looks at each photo once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from segserve.parts.assembly import assemble
from segserve.parts.dense import OUTPUTS
from segserve_export.heads import load_head
from segserve_training.loop import Plan, train
from segserve_training.optimisers import muon_and_adam
from segserve_training.owis.features import load_features
from segserve_training.parts.batches import Batch, CachedBatches
from segserve_training.parts.losses import parts_losses
from segserve_training.parts.sources import Picture
from segserve_training.parts.training import Recipe, Trainee, run_identity
from segserve_training.review.photos import Tracker
from segserve_training.review.things import Thing, found_things

BATCH_SIZE = 8
RATE = 2e-4
MAX_REPEATS = 12  # of one picture in a run, so that a handful of them is not learned by heart


class Learner:
    """All of a workspace's models share the backbone of `start`."""

    def __init__(self, start: Path, cache: Path) -> None:
        self._trainee = Trainee(Recipe(init=start, frozen=True), cache)
        self._loaded: Path | None = start

    def scene(self, photo: Path) -> np.ndarray:
        """A unit vector that is alike for views of one scene: the mean of DINO's last tokens."""
        mean = self._features(photo)[0].chunk(3, -1)[-1].float().mean((0, 1))
        return (mean / mean.norm()).numpy()

    @torch.no_grad()
    def predict(self, model: Path, photo: Path, size_wh: tuple[int, int], min_score: float) -> list[Thing]:
        self._load(model).eval()
        outputs = self._trainee.run([tensor[None].permute(0, 3, 1, 2) for tensor in self._features(photo)])
        arrays = [output[0].float().cpu().numpy() for output in outputs[: len(OUTPUTS)]]
        return found_things(assemble(arrays, size_wh, min_score), size_wh)

    def retrain(
        self, model: Path, out: Path, shares: Sequence[tuple[Sequence[Picture], float]], steps: int, track: Tracker
    ) -> None:
        """Each set of pictures fills its share of the batches. The first set is also seen mirrored."""
        pictures, order = _draw(shares, steps * BATCH_SIZE)
        mirror = [any(picture is other for other in shares[0][0]) for picture in pictures]
        trainee, head = self._trainee, self._load(model)
        batches = CachedBatches(pictures, trainee.cells, trainee.features, mirror)
        identity = run_identity(pictures, model.name, order.tolist())
        plan = Plan(len(order), 1, min(BATCH_SIZE, len(order)), 0, out.with_suffix(f".{identity[:8]}.resume"), identity)
        ticks = iter(track(range(plan.steps), "Training"))

        def losses(batch: Batch) -> dict[str, Tensor]:
            next(ticks)
            head.eval()  # a few rooms must not replace the statistics that it normalises all others with
            return parts_losses(trainee.run(batch.inputs), batch, trainee.coarse)

        self._loaded = None
        optimisers = muon_and_adam(head, RATE, 0)
        train(head, optimisers, losses, plan, prepare=lambda at, rng: batches(order[at].tolist(), rng))
        trainee.save(out, len(pictures), plan)

    def _features(self, photo: Path) -> list[Tensor]:
        return load_features(self._trainee.features.store(photo, False))

    def _load(self, model: Path) -> nn.Module:
        if model != self._loaded:
            self._trainee.load(load_head(model, "parts")[0])
            self._loaded = model
        return self._trainee.head


def _draw(shares: Sequence[tuple[Sequence[Picture], float]], count: int) -> tuple[list[Picture], np.ndarray]:
    """The pictures that a run of about `count` views sees, and those views as indices into them."""
    total, rng = sum(share for pictures, share in shares if pictures), np.random.default_rng(0)
    chosen: list[Picture] = []
    order = []
    for pictures, share in shares:
        if views := min(round(count * share / total), MAX_REPEATS * len(pictures)):
            some = rng.permutation(len(pictures))[:views]
            order.append(len(chosen) + np.arange(views) % len(some))
            chosen += [pictures[n] for n in some]
    return chosen, np.concatenate(order)
