"""The paper's experiment: heads that see only VOC's classes, or pseudo annotations, scored on the other classes."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.quality import every
from benchmarks.report import print_table
from segserve import Segmenter
from segserve.batch import Batch
from segserve.options import SegmentOptions
from segserve.settings import FEATURE_CACHE
from segserve_export.repository import export
from segserve_export.sources import PARTS
from segserve_training.annotate import Merge, Search, annotate
from segserve_training.coco import Dataset
from segserve_training.detections import detect
from segserve_training.metrics import score_detections
from segserve_training.owis.head import Recipe, train_owis

SEARCH = Search(SegmentOptions(prior="dino", samples=64, quality="fast", min_score=0))
# Whether VOC's labels are known, and how many pseudo annotations a photo keeps.
ROWS = {"VOC and pseudo": (True, 10), "VOC only": (True, 0), "Pseudo only": (False, 10)}


def main(
    data: Annotated[Path, typer.Argument(help="The folder with coco/train.json, train_boxes.json and dev.json.")],
    runs: Annotated[Path, typer.Option(help="Where finished steps are kept.")] = Path("runs/open_world"),
    epochs: float = 4,
    fine_tune: Annotated[bool, typer.Option(help="Adapt DINO too, which wants a GPU.")] = False,
    boxes_step: Annotated[int, typer.Option(help="Train on each n-th photo of train_boxes.json.")] = 1,
    step: Annotated[int, typer.Option(help="Score each n-th photo.")] = 1,
    cache: Path = FEATURE_CACHE,
) -> None:
    masked, boxed, dev = (Dataset.read(data / f"coco/{name}.json") for name in ("train", "train_boxes", "dev"))
    sources, dev = (masked, every(boxed, boxes_step)), every(dev, step)
    models, rows = runs / "models", []
    if not models.exists():
        export(models, {part: PARTS[part].default for part in ("sam", "dino")}, fill=False)
    for name, (voc, keep) in ROWS.items():
        head = runs / f"{name.replace(' ', '-').lower()}.safetensors"
        if not head.exists():
            files = [head.with_suffix(f".{number}.json") for number in range(len(sources))]
            with Segmenter(models=models) as segmenter:
                for source, file in zip(sources, files, strict=True):
                    merge = Merge(keep, known_ids=source.voc_category_ids() if voc else set())
                    annotate(segmenter, source, source.coco.images, SEARCH, merge, Batch(runs / "journal"), file)
            recipe = Recipe(epochs, fine_tune, merged=True)
            train_owis(list(map(Dataset.read, files)), head, PARTS["dino"].default, recipe, cache)
        export(models, {"owis": str(head)}, fill=False)
        with Segmenter(models=models) as segmenter:
            found = detect(segmenter, dev, "boxes", {"min_score": 0})
        score = score_detections(dev, found, dev.voc_category_ids()).overall
        rows.append((name, score.ap, score.ar100, score.f1))
        print_table(["Trained on", "AP", "AR100", "F1"], rows)


if __name__ == "__main__":
    typer.run(main)
