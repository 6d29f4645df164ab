"""`segserve train scenes`, `parts` and `outliner`."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from segserve.batch import console
from segserve.cli.common import Images
from segserve.cli.train import Out, app
from segserve.errors import BadInput
from segserve.extras import needs_extra
from segserve.settings import FEATURE_CACHE

NEW = "A new network (--init none)"
Data = Annotated[list[Path], typer.Argument(exists=True, help="COCO or OPD files, and folders of labelme files.")]


@app.command()
def scenes(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The COCO file to write, X.json. Pictures go to X/.")],
    count: Annotated[int, typer.Option(min=1)] = 1000,
    styles: Annotated[Literal["train", "unseen"], typer.Option(help="Unseen styles are for testing.")] = "train",
    depth: Annotated[bool, typer.Option(help="Also write depth images, with a sensor's noise.")] = False,
    backgrounds: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Photos to use as textures and backdrops.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, show_default="one a core")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Render furniture with doors and drawers, and its exact labels, to train or test the parts network on."""
    if out.suffix != ".json":
        raise BadInput("give a name that ends in .json", "--out")
    with needs_extra("train"):
        from segserve_training.scenes import write_scenes

    write_scenes(out, count, styles, seed, workers, depth, backgrounds)
    console.print(f"Wrote {out}.")


@app.command()
def parts(
    data: Data,
    out: Out,
    negatives: Annotated[
        list[Path] | None,
        typer.Option(exists=True, help="A folder of photos without doors, or a file with COCO's classes to pick from."),
    ] = None,
    init: Annotated[str, typer.Option(help="Start from this checkpoint, `shipped` or `none`.")] = "shipped",
    epochs: Annotated[float, typer.Option(min=0, help="Passes over the largest set; others are repeated.")] = 2,
    steps: Annotated[int | None, typer.Option(min=1, help="The number of batches, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, show_default="24, or 8 if frozen")] = None,
    frozen: Annotated[
        bool | None,
        typer.Option(
            "--frozen/--fine-tune",
            help="Train the head alone on cached features, or the backbone too on augmented pictures.",
            show_default="frozen without a GPU",
        ),
    ] = None,
    dino: Annotated[str | None, typer.Option(help="The backbone.", show_default="facebook/dinov2-small")] = None,
    cells: Annotated[int, typer.Option(help="The input's side, in patches of 14 pixels.", rich_help_panel=NEW)] = 36,
    coarse: Annotated[bool, typer.Option(help="Whether it has the coarse stage.", rich_help_panel=NEW)] = True,
    cache: Annotated[
        Path, typer.Option(help="For features, 3.5 MB a photo.", show_default="your cache")
    ] = FEATURE_CACHE,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    images: Images = None,
) -> None:
    """The network that finds doors, drawers and handles. By default it adapts the shipped one to your photos."""
    _check_checkpoint_name(out)
    with needs_extra("train"):
        from segserve_export.heads import SHIPPED
        from segserve_training.parts.sources import read_negatives, read_pictures
        from segserve_training.parts.training import Recipe, train_parts

    start = {"none": None, "shipped": SHIPPED / "parts.safetensors"}.get(init, Path(init))
    if start and (cells != Recipe.cells or not coarse):
        raise BadInput("--cells and --no-coarse shape a new network, so they need `--init none`", "--init")
    with _reading_labels():
        sources = [read_pictures(path, images) for path in data]
        empty = [picture for path in negatives or () for picture in read_negatives(path)]
    train_parts(sources, empty, out, Recipe(start, epochs, steps, batch_size, frozen, dino, cells, coarse, seed), cache)
    console.print(f"Serve it with `segserve export --parts {out}`.")


@app.command()
def outliner(
    data: Data,
    out: Out,
    steps: Annotated[int, typer.Option(min=1, help="The number of batches.")] = 5000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    images: Images = None,
) -> None:
    """The network with which `segserve review` mends rough outlines of doors and drawers."""
    _check_checkpoint_name(out)
    with needs_extra("train"):
        from segserve_training.outliner.examples import Batches
        from segserve_training.outliner.training import train_outliner
        from segserve_training.parts.sources import read_pictures

    with _reading_labels():
        pictures = [picture for path in data for picture in read_pictures(path, images)]
    train_outliner(Batches(pictures), out, steps, seed)
    console.print(f"Use it with `segserve review --outliner {out}`.")


def _check_checkpoint_name(out: Path) -> None:
    if out.suffix != ".safetensors":
        raise BadInput("give a name that ends in .safetensors", "--out")


@contextmanager
def _reading_labels() -> Iterator[None]:
    """Labels are millions of small objects, which the collector would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # or extension modules report leaks
        gc.enable()
