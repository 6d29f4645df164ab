"""`segserve evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import rich
import typer
from rich.table import Table
from rich.text import Text
from typer.core import TyperGroup

from segserve.cli.common import ApiKey, Images, Models, Triton, Url, connect, given, with_request_fields
from segserve.files import write_json
from segserve.options import SegmentOptions

LOW_SCORE = 0.02  # average precision needs the doubtful parts too


class MasksByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = args[:1] in ([], ["--help"]) or args[0] in self.commands
        return super().parse_args(ctx, args if named else ["masks", *args])


app = typer.Typer(
    cls=MasksByDefault, help="Score masks or parts. `evaluate TRUTH.json` is `evaluate masks TRUTH.json`."
)


@app.command()
@with_request_fields(SegmentOptions, "mask_format")
def masks(
    truth: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A COCO file.")],
    results: Annotated[
        Path | None, typer.Option(exists=True, help="Score this COCO results file, and run nothing.")
    ] = None,
    pipeline: Annotated[
        Literal["segment", "instances", "boxes"], typer.Option(help="`boxes` prompts SAM with OWIS's boxes.")
    ] = "segment",
    protocol: Annotated[Literal["all", "non-voc"], typer.Option(help="`non-voc` ignores the 20 VOC classes.")] = "all",
    boxes: Annotated[bool, typer.Option("--boxes", help="Compare boxes, for data without masks.")] = False,
    by_class: Annotated[bool, typer.Option("--by-class", help="Also list AR100 for each class.")] = False,
    save_results: Annotated[Path | None, typer.Option(help="Write the masks here, for --results.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write every figure here.")] = None,
    images: Images = None,
    url: Url = None,
    api_key: ApiKey = None,
    models: Models = None,
    triton: Triton = None,
    **fields: Any,
) -> None:
    """Score masks against a COCO file: class-agnostic AP, AR100 and their harmonic mean F1."""
    from segserve_training.coco import Dataset
    from segserve_training.detections import detect, read_results
    from segserve_training.metrics import score_detections

    dataset = Dataset.read(truth, images)
    ignored = dataset.voc_category_ids() if protocol == "non-voc" else None
    if results:
        detections = read_results(results, dataset)
    else:
        with connect(url, api_key, models, triton) as api:
            detections = detect(api, dataset, pipeline, {"min_score": 0} | given(**fields))
    if save_results:
        write_json(save_results, [detection.model_dump(exclude_unset=True) for detection in detections])
    report = score_detections(dataset, detections, ignored, boxes)
    sizes = Table(
        "Objects", "AP", "AR100", "F1", "Found at IoU 0.5", caption=f"{report.masks_per_photo:.1f} masks a photo"
    )
    for size, score in report.by_size.items():
        sizes.add_row(size, *(f"{value:.1f}" for value in (score.ap, score.ar100, score.f1, score.recall50)))
    rich.print(sizes)
    if by_class:
        classes = Table("Class", "AR100")
        for name, recall in report.by_class.items():
            classes.add_row(Text(name), f"{recall:.1f}")
        rich.print(classes)
    if json:
        write_json(json, report.to_json())


@app.command()
def parts(
    truth: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A COCO, DoorDetect-style or OPD file.")],
    results: Annotated[
        Path | None, typer.Option(exists=True, help="Score these COCO or OPD predictions, and run nothing.")
    ] = None,
    depth: Annotated[bool, typer.Option(help="Send the depth files that the data set names.")] = True,
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Drop parts whose score is lower.")] = LOW_SCORE,
    obj_info: Annotated[
        Path | None, typer.Option(exists=True, help="OPD's obj_info.json, for +MAO. Default: beside the truth.")
    ] = None,
    save_results: Annotated[Path | None, typer.Option(help="Write the predictions here, for --results.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write every figure here.")] = None,
    images: Images = None,
    url: Url = None,
    api_key: ApiKey = None,
    models: Models = None,
    triton: Triton = None,
) -> None:
    """Score doors, drawers and handles: box and mask AP50 by class, and OPD's PDet, +M, +MA and +MAO."""
    from segserve_training.detections import read_results
    from segserve_training.parts.evaluation import find_parts, read_truth, to_predictions
    from segserve_training.parts.metrics import score_parts

    dataset = read_truth(truth, images, obj_info)
    if results:
        predictions = read_results(results, dataset)
    else:
        with connect(url, api_key, models, triton) as api:
            predictions = to_predictions(find_parts(api, dataset, depth, min_score=min_score), dataset)
    if save_results:
        write_json(save_results, [prediction.model_dump(exclude_unset=True) for prediction in predictions])
    report = score_parts(dataset, predictions)
    table = Table("", *(f"{kind.capitalize()} AP50" for kind in report))
    columns = [scores.by_class | {"mAP50": scores.map50} | scores.opd for scores in report.values()]
    for name in columns[0]:
        table.add_row(Text(name), *(f"{column[name]:.1f}" if name in column else "" for column in columns))
    rich.print(table)
    if json:
        write_json(json, {kind: scores.to_json() for kind, scores in report.items()})
