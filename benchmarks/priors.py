"""Compares the priors, and repeats the paper's ablations on the live pipeline."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from benchmarks.quality import every
from benchmarks.report import print_table
from segserve import Segmenter
from segserve.batch import track
from segserve.options import SegmentOptions
from segserve.pipelines.segment import segment
from segserve.priors import PRIORS
from segserve.priors.base import Scene
from segserve.priors.gt import GroundTruthPrior
from segserve_training.annotate import Merge, merge_finds
from segserve_training.coco import Annotation, Dataset, centroids
from segserve_training.detections import to_detections
from segserve_training.metrics import score_detections

ABLATIONS = {
    "Defaults": {},
    **{f"S = {count}": {"samples": count} for count in (10, 100)},
    **{f"N = {radius}": {"prune_radius": radius} for radius in (0, 40)},
    **{f"Confidence {least}": {"min_confidence": least} for least in (0, 0.9)},
    **{f"NMS {iou}": {"nms_iou": iou} for iou in (0.2, 0.95)},
    "1 mask a point": {"masks_per_prompt": 1},
    **{f"Seed {seed}": {"seed": seed} for seed in (1, 2)},
    "The paper's floor, confidence and NMS": {"floor": 0.5, "min_confidence": 0.9, "nms_iou": 0.95},
}


def main(
    table: Literal["priors", "ablations"],
    truth: Annotated[Path, typer.Argument(help="A COCO file with masks.")],
    step: Annotated[int, typer.Option(help="Use each n-th photo.")] = 1,
    grid_samples: int = 1024,
    models: Path | None = None,
) -> None:
    dataset = every(Dataset.read(truth), step)
    known, voc = dataset.by_image(), dataset.voc_category_ids()
    live, pseudo, seconds = defaultdict(list), defaultdict(list), defaultdict(list)
    with Segmenter(**({"models": models} if models else {})) as segmenter:
        service = segmenter.service
        names = [name for name in PRIORS if name != "deepgaze" or name in segmenter.models()["models"]]
        runs: dict[str, Any] = {name: {"prior": name} for name in names} | {"gt": {"prior": "grid"}}
        runs["grid"]["samples"] = grid_samples
        if table == "ablations":
            runs = {name: {"prior": "dino", **options} for name, options in ABLATIONS.items()}
        for image in track(dataset.coco.images, "Segmenting"):
            photo = segmenter.wait(service.open(dataset.path(image)))
            segmenter.prompt(photo.pixels, [{"points": [[0, 0]]}])  # so that no run's time has the encoder in it
            for name, options in runs.items():
                prior = GroundTruthPrior(centroids(known[image.id], image)) if name == "gt" else None
                start = time.perf_counter()
                scene = Scene(photo, service.backend, service.settings)
                result = segmenter.wait(segment(scene, "", SegmentOptions(min_score=0, **options), prior))
                seconds[name].append(time.perf_counter() - start)
                live[name] += to_detections(result, image.id)
                found = {"finds": [mask.to_coco() for mask in result.masks], "box_masks": []}
                for keep in (3, 10):
                    _, finds = merge_finds(image, known[image.id], found, Merge(keep, known_ids=voc))
                    pseudo[name, keep] += [Annotation(image_id=image.id, **find) for find in finds]
    rows = []
    for name in runs:
        report = score_detections(dataset, live[name])
        recalls = [score_detections(dataset, pseudo[name, keep], voc).overall.recall50 for keep in (3, 10)]
        figures = [report.masks_per_photo, report.overall.ap, report.overall.ar100, report.overall.f1]
        rows.append([name, *recalls, *figures, round(1000 * np.median(seconds[name]))])
    print_table(["", "Recall, 3 masks", "Recall, 10 masks", "Masks", "AP", "AR100", "F1", "ms"], rows)


if __name__ == "__main__":
    typer.run(main)
