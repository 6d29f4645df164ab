"""The `segserve` command. Export and training code is imported only by the commands that need it."""

import sys

import typer
from pydantic import ValidationError

from segserve.batch import console
from segserve.cli import annotate, evaluate, export, parts, segment, serve, train_parts
from segserve.errors import BadInput, SegserveError

app = typer.Typer(
    help="A mask for every object in a photo, with no class list and no clicks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve.serve, segment.segment, parts.parts, export.export, serve.triton, annotate.annotate):
    app.command()(command)
app.add_typer(evaluate.app, name="evaluate")
app.add_typer(train_parts.app, name="train")  # `train`'s commands, and those that this module adds


def main() -> None:
    try:
        app(prog_name="segserve")
    except ValidationError as error:
        _fail(BadInput.from_validation(error))
    except (SegserveError, OSError) as error:
        _fail(error)


def _fail(error: Exception) -> None:
    console.print(f"Error: {error}", style="red")
    sys.exit(1)
