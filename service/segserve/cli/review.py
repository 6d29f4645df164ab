"""`segserve review`."""

from pathlib import Path
from typing import Annotated

import typer

from segserve.cli.common import Models, given
from segserve.extras import needs_extra
from segserve.settings import FEATURE_CACHE, Settings


def review(
    photos: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A folder. It is only read.")],
    workspace: Annotated[Path, typer.Option(file_okay=False, help="The folder that keeps verdicts and models.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1.")] = 8010,
    init: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A new workspace's first checkpoint.", show_default="shipped"),
    ] = None,
    coarse: Annotated[bool, typer.Option(help="Review each object's direction before its masks.")] = True,
    confidence: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="A new photo with no part as likely is bad.", show_default="0.75"),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Batches in each retraining.", show_default="60")] = None,
    rehearse: Annotated[
        list[Path] | None, typer.Option(exists=True, help="Labelled photos of other rooms, to train on as well.")
    ] = None,
    outliner: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="From `segserve train outliner`.", show_default="shipped"),
    ] = None,
    cache: Annotated[
        Path, typer.Option(help="For features, 3.5 MB a photo.", show_default="your cache")
    ] = FEATURE_CACHE,
    models: Models = None,
) -> None:
    """Adapt the network that finds doors and drawers to your own rooms, mostly by judging what it finds."""
    with needs_extra("train"):
        from segserve_training.parts.sources import read_pictures
        from segserve_training.review.iterations import Options
        from segserve_training.review.server import serve

    rehearsed = [picture for path in rehearse or () for picture in read_pictures(path)]
    repository = Settings(**given(models=models)).models
    chosen = given(confidence=confidence, steps=steps, outliner=outliner)
    options = Options(init, repository, cache, coarse, rehearsed=rehearsed, **chosen)
    serve(photos, workspace, port, options)
