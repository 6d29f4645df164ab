"""`segserve annotate`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from segserve.batch import Batch, console
from segserve.cli.common import Images, Models, Triton, exit_if_photos_failed, given, with_request_fields
from segserve.errors import BadInput
from segserve.options import SegmentOptions
from segserve.segmenter import Segmenter


@with_request_fields(SegmentOptions, "mask_format")
def annotate(
    source: Annotated[Path, typer.Argument(exists=True, help="A folder of photos, or a COCO file.")],
    out: Annotated[Path, typer.Option(help="The COCO file to write.", dir_okay=False)],
    prior: Annotated[
        str, typer.Option(help="Any prior; `gt` for the known centroids; `none` to add nothing.")
    ] = "auto",
    keep: Annotated[int, typer.Option(min=0, help="The most pseudo annotations for one photo.")] = 10,
    max_overlap: Annotated[
        float, typer.Option(min=0, max=1, help="Drop finds with a higher IoU with a known object.")
    ] = 0.2,
    known: Annotated[
        Literal["all", "voc", "none"], typer.Option(help="Which of the file's classes are known.")
    ] = "all",
    with_parts: Annotated[
        bool, typer.Option("--with-parts", help="Rank parts and small things like whole objects.")
    ] = False,
    shard: Annotated[str, typer.Option(help="3/8 takes the third of eight equal parts of the photos.")] = "1/1",
    journal: Annotated[
        Path | None, typer.Option(help="The file that keeps finished photos. Default: beside --out.", dir_okay=False)
    ] = None,
    images: Images = None,
    models: Models = None,
    triton: Triton = None,
    **fields: Any,
) -> None:
    """Add pseudo annotations to photos, and SAM's masks to known boxes. Run it again to resume."""
    from segserve_training.annotate import Merge, Search
    from segserve_training.annotate import annotate as run
    from segserve_training.coco import Dataset

    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"{shard} is not I/N with I from 1 to N", "--shard")
    if out.exists() and out.samefile(source):
        raise BadInput("this would overwrite the known annotations", "--out")
    fields = {"min_score": 0} | given(**fields) | {"prior": "grid" if prior in ("gt", "none") else prior}
    search = Search(SegmentOptions(**fields), "gt" if prior == "gt" else "none" if prior == "none" else "prior")
    dataset = Dataset.read(source, images)
    if not dataset.coco.images:
        raise BadInput(f"there are no photos in {source}")
    known_ids = None if known == "all" else dataset.voc_category_ids() if known == "voc" else set()
    part = dataset.coco.images[int(match[1]) - 1 :: int(match[2])]
    batch = Batch(journal or out.with_name(f"{out.name}.journal"))
    with Segmenter(**given(models=models, triton=triton)) as segmenter:
        run(segmenter, dataset, part, search, Merge(keep, max_overlap, known_ids, with_parts), batch, out)
    console.print(f"Wrote {out}")
    exit_if_photos_failed(batch)
