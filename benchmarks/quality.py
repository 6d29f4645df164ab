"""Mask quality through HTTP, beside SAM's automatic mode. Finished photos are kept, so a second run is quick."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.automatic_mode import LOOSE, AutomaticMode
from benchmarks.processes import Gateway
from benchmarks.report import print_table
from segserve import Client
from segserve.batch import Batch, Task
from segserve_training.coco import Annotation, Dataset
from segserve_training.metrics import score_detections

OURS = {
    "`/v1/segment`, default prior": ("segment", {"min_score": 0}),
    "The same, `quality=fast`": ("segment", {"min_score": 0, "quality": "fast"}),
    "`/v1/instances`": ("instances", {"min_score": 0}),
}
# LVIS's names for COCO's classes, where they differ.
LVIS_SYNONYMS = {
    *("baby", "car_(automobile)", "bus_(vehicle)", "train_(railroad_vehicle)", "fireplug", "necktie", "ski", "ball"),
    *("soccer_ball", "tennis_ball", "baseball", "basketball", "football_(american)", "wineglass", "orange_(fruit)"),
    *("doughnut", "sofa", "flowerpot", "television_set", "monitor_(computer_equipment) computer_monitor", "mug"),
    *("laptop_computer", "mouse_(computer_equipment)", "remote_control", "computer_keyboard", "cellular_telephone"),
    *("microwave_oven", "hair_dryer", "glass_(drink_container)", "water_bottle", "wine_bottle", "beer_bottle"),
}


def every(dataset: Dataset, step: int) -> Dataset:
    images = dataset.coco.images[::step]
    ids = {image.id for image in images}
    annotations = [annotation for annotation in dataset.coco.annotations if annotation.image_id in ids]
    return replace(dataset, coco=dataset.coco.model_copy(update={"images": images, "annotations": annotations}))


def main(
    data: Annotated[Path, typer.Argument(help="The folder with coco/dev.json, coco/dev_lvis.json and doors/dev.json.")],
    runs: Annotated[Path, typer.Option(help="Where finished photos are kept; empty it after any change.")] = Path(
        "runs"
    ),
    coco_step: Annotated[int, typer.Option(help="Use each n-th COCO photo.")] = 1,
    lvis_step: Annotated[int, typer.Option(help="Use each n-th LVIS photo.")] = 1,
    doors_step: Annotated[int, typer.Option(help="Use each n-th door photo.")] = 4,
    grid: Annotated[bool, typer.Option(help="Also run the grid, which takes most of the time.")] = True,
    models: Path | None = None,
) -> None:
    coco, lvis, doors = (Dataset.read(data / f"{name}.json") for name in ("coco/dev", "coco/dev_lvis", "doors/dev"))
    names = {category.name.replace(" ", "_") for category in coco.coco.categories} | LVIS_SYNONYMS
    coco, lvis, doors = every(coco, coco_step), every(lvis, lvis_step), every(doors, doors_step)
    scorers = [
        partial(score_detections, coco),
        partial(
            score_detections, lvis, ignored_ids={c.id for c in lvis.coco.categories if c.name in names}, free=False
        ),
        partial(score_detections, doors, boxes=True),
    ]
    with Gateway(models=models) as gateway, Client(gateway.url) as client:

        def masks_of(dataset: Dataset, journal: str, method: str, options: dict[str, Any]) -> dict[int, list[Any]]:
            def work(path: Path) -> list[Any]:
                masks = getattr(client, method)(path, **options).masks
                return [mask.to_coco() | {"confidence": mask.confidence, "stability": mask.stability} for mask in masks]

            tasks = [
                Task(path, [method, options], partial(work, path)) for path in map(dataset.path, dataset.coco.images)
            ]
            return dict(zip((i.id for i in dataset.coco.images), Batch(runs / journal).run(tasks, method), strict=True))

        grids = [masks_of(dataset, "grid.journal", "segment", LOOSE) for dataset in (coco, lvis, doors) if grid]
        rows = {}
        for name, (method, options) in OURS.items():
            datasets = (coco,) if "fast" in name else (coco, lvis, doors)
            results = [masks_of(dataset, "ours.journal", method, options) for dataset in datasets]
            rows[name] = [[Annotation(image_id=n, **mask) for n, masks in r.items() for mask in masks] for r in results]
    modes = [AutomaticMode(masks) for masks in grids]
    for figure in ("f1", "ar100") if grid else ():
        limits = modes[0].tune(lambda found, figure=figure: getattr(scorers[0](found).overall, figure))
        rows[f"32 x 32 grid, tuned for {figure.upper()}"] = [mode.detections(limits) for mode in modes]
        print(figure, limits)

    def cells(detections: list[list[Annotation]]) -> list[Any]:
        known, *others = (score(found).overall for score, found in zip(scorers, detections, strict=False))
        return [known.ap, known.ar100, known.f1, *([f"{s.ar100:.1f} / {s.recall50:.1f}" for s in others] or ["", ""])]

    header = ["", "AP", "AR100", "F1", "LVIS, not COCO: AR100 / found", "Door boxes: AR100 / found"]
    print_table(header, [(name, *cells(detections)) for name, detections in rows.items()])


if __name__ == "__main__":
    typer.run(main)
