"""Opens simulated doors and drawers of unseen styles along the paths that the service returns (docs/scenes.md)."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from pycocotools import mask as coco_mask

from benchmarks.gripper import OPENED, Attempt, pull
from benchmarks.processes import Gateway
from benchmarks.report import print_table
from segserve import Client
from segserve.part_results import Parts
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.labels import annotate
from segserve_training.scenes.sensors import photograph, sense_depth
from segserve_training.scenes.stage import stage
from segserve_training.scenes.views import View, choose_view
from segserve_training.scenes.world import World

MIN_IOU = 0.5


@dataclass(frozen=True)
class Trial:
    """The part to open is the view's target, and `label` its annotation."""

    world: World
    view: View
    label: dict[str, Any]
    photo: bytes
    depth_mm: np.ndarray

    @property
    def kind(self) -> str:
        part = self.view.target
        return next(f"{piece.category} {part.category}" for piece in self.world.pieces if part in piece.parts)


def trials(seed: int) -> Iterator[Trial]:
    """One closed part from each world, if the labels count it and one of its handles as visible."""
    for number in count():
        dice = Dice(f"closed loop {seed} {number}")
        world = World(dice, "unseen")
        view = choose_view(world, dice, closed=True)
        render = stage().render(world, view, world.palette.backdrop(world.indoors))
        labels = {label["id"]: label for label in annotate(world, view, render.owners) if not label["iscrowd"]}
        part, *handles = world.family(view.target)
        if labels.keys() & handles:
            photo = photograph(render.colour, render.depth_m, dice)
            yield Trial(world, view, labels[part], photo, sense_depth(render.depth_m, dice))


def attempt(trial: Trial, reply: Parts) -> Attempt:
    """Follows the path of the returned part that best covers the target."""
    masks = [part.model_dump()["segmentation"] for part in reply.parts]
    overlaps = np.ravel(coco_mask.iou(masks, [trial.label["segmentation"]], [0]))
    if overlaps.max(initial=0) < MIN_IOU:
        return Attempt("not found")
    found = reply.parts[overlaps.argmax()]
    if not found.path:
        return Attempt(f"no path ({found.unknown.get('path')})")
    return pull(trial.world, trial.view, trial.view.target, np.array(found.path))


def main(
    parts: Annotated[int, typer.Option(min=1)] = 100,
    seed: int = 0,
    models: Path | None = None,
    failures: Annotated[Path | None, typer.Option(help="A folder for the overlays of failed attempts.")] = None,
) -> None:
    outcomes: dict[str, list[str]] = defaultdict(list)
    with Gateway(models=models) as gateway, Client(gateway.url) as client:
        for number, trial in enumerate(islice(trials(seed), parts)):
            reply = client.parts(trial.photo, trial.depth_mm, trial.view.intrinsics)
            outcome = attempt(trial, reply).outcome
            outcomes[trial.kind].append(outcome)
            if failures and outcome != OPENED:
                failures.mkdir(parents=True, exist_ok=True)
                reply.draw(trial.photo).save(failures / f"{number:03d}.png")
                print(f"{number:03d}: {trial.kind} at {trial.label['bbox']}: {outcome}")
    everything = [outcome for results in outcomes.values() for outcome in results]
    rows = [*sorted(outcomes.items()), ("all", everything)]
    print_table(
        ["Part", "Tried", "Opened", "%"],
        [(kind, len(tried), tried.count(OPENED), 100 * tried.count(OPENED) / len(tried)) for kind, tried in rows],
    )
    print_table(["Cause of failure", "Parts"], Counter(o for o in everything if o != OPENED).most_common())


if __name__ == "__main__":
    typer.run(main)
