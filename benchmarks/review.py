"""The review loop from end to end, with a reviewer that judges from ground truth.

python -m benchmarks.review pool.json test.json --workspace DIR
"""

import argparse
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from benchmarks.report import print_table
from segserve.settings import FEATURE_CACHE, Settings
from segserve_training.parts.sources import Picture, read_pictures
from segserve_training.review import scoring
from segserve_training.review.choosing import usual_count
from segserve_training.review.iterations import Loop, Options
from segserve_training.review.outlines import Sam
from segserve_training.review.records import Review
from segserve_training.review.report import iteration_rows
from segserve_training.review.simulation import SimulatedReviewer, Truth, read_truths
from segserve_training.review.workspace import Workspace

COLUMNS = {
    "Iteration": "{iteration}",
    "Train": "{train}",
    "Pool": "{pool}",
    "Directions right / wrong": "{directions_right} / {directions_wrong}",
    "Perfect": "{perfect}",
    "Annotated photos / parts": "{annotated} / {annotations}",
    "Hours": "{review_hours:.2f}",
    "Validation mAP50, new / served": "{score:.1f} / {score_to_beat:.1f}",
    "Machine, s": "{machine_seconds:.0f}",
}


def run(loop: Loop, reviewer: SimulatedReviewer, iterations: int, retrainings: int, share: float | None) -> None:
    """The first iterations annotate a few photos and retrain. So does the last, which annotates all that are left."""
    workspace = loop.workspace
    loop.advance()
    while pool := len(workspace.pool()):
        number = workspace.iteration.number
        count = round(share * len(reviewer.truths)) if share else usual_count(workspace)
        reviewer.review(pool if number >= iterations else count * (number < retrainings))
        print(f"Iteration {number} leaves {len(workspace.pool())} of {pool}", flush=True)
        loop.finish_review(number, retrain=number < retrainings or not workspace.pool())
        loop.advance()


def some_pictures(path: Path, count: int | None) -> list[Picture]:
    pictures = read_pictures(path)
    return pictures[:: max(1, len(pictures) // (count or len(pictures)))][:count]


def map50(loop: Loop, model: int, pictures: Sequence[Picture]) -> float | None:
    path = loop.workspace.model_path(model)
    cases = []
    for picture in pictures:
        truth = Truth.of(picture)
        found = loop.learner.predict(path, picture.photo, truth.size_wh, scoring.MIN_SCORE)
        cases.append((truth.size_wh, truth.things, found))
    return scoring.parts_map50(cases)


def print_iterations(workspace: Workspace) -> None:
    rows = [{key: value or 0 for key, value in row.items()} for row in iteration_rows(workspace)]
    print_table(list(COLUMNS), [[text.format_map(row) for text in COLUMNS.values()] for row in rows])
    annotated, hours = (sum(row[key] for row in rows) for key in ("annotated", "review_hours"))
    share = 100 * annotated / rows[0]["pool"]
    print(f"\nAnnotated {annotated} ({share:.1f}%), in {hours:.2f} hours estimated from the paper's times")
    perfect = {review.photo for review in workspace.select(Review, "verdict = 'perfect'")}
    marked = [(r.photo, r.marks) for r in workspace.select(Review, "marks IS NOT NULL") if r.photo in perfect]
    flawed, missing = {photo for photo, _ in marked}, {photo for photo, marks in marked if marks and marks.missing}
    print(f"Of {len(perfect)} perfect photos, {len(flawed)} had flaws marked first, {len(missing)} a missing part")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", type=Path, help="A COCO file.")
    parser.add_argument("tests", type=Path, nargs="+", help="COCO files of other photos, to score the models on.")
    parser.add_argument("--workspace", type=Path, required=True, help="An unfinished run in it goes on.")
    parser.add_argument("--count", type=int, help="Take this many photos of the pool, evenly spaced.")
    parser.add_argument("--test-count", type=int, help="And this many of each test set.")
    parser.add_argument("--init", type=Path, help="The checkpoint to start from, if not the shipped one.")
    parser.add_argument("--models", type=Path, default=Settings().models, help="For SAM.")
    parser.add_argument("--export", action="store_true", help="Export promoted models to that repository.")
    parser.add_argument("--cache", type=Path, default=FEATURE_CACHE)
    parser.add_argument("--rehearse", type=Path, help="A COCO file to mix into each retraining.")
    parser.add_argument("--iterations", type=int, default=8)
    parser.add_argument("--retrainings", type=int, default=2)
    parser.add_argument("--share", type=float, help="Of the photos, to annotate in each iteration but the last.")
    parser.add_argument("--steps", type=int, default=Options.steps)
    parser.add_argument("--no-coarse", action="store_true", help="Skip the review of directions.")
    parser.add_argument("--no-marks", action="store_true", help="One key a photo: flawed parts are not marked.")
    given = parser.parse_args()

    pictures = some_pictures(given.pool, given.count)
    (photos := given.workspace / "pool").mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        shutil.copyfile(picture.photo, photos / f"{number:06d}{picture.photo.suffix}")
    rehearsed = read_pictures(given.rehearse) if given.rehearse else []
    options = Options(
        given.init,
        given.models if given.export else None,
        given.cache,
        not given.no_coarse,
        steps=given.steps,
        rehearsed=rehearsed,
    )
    with Workspace(given.workspace / "workspace") as workspace, closing(Sam(given.models)) as sam:
        loop = Loop(workspace, photos, options, sam)
        run(
            loop,
            SimulatedReviewer(workspace, read_truths(pictures), not given.no_marks),
            given.iterations,
            given.retrainings,
            given.share,
        )
        print_iterations(workspace)
        models, rows = (0, loop.served, loop.newest), []
        for path in given.tests:
            test = some_pictures(path, given.test_count)
            scores = {model: map50(loop, model, test) for model in set(models)}
            rows.append([path.name, *(scores[model] for model in models)])
        print_table(["mAP50 of parts", "Start", f"Promoted ({models[1]})", f"Last ({models[2]})"], rows)


if __name__ == "__main__":
    main()
