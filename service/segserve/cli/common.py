"""Options that several commands take."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from segserve.batch import Batch, console
from segserve.client import Client
from segserve.options import Options
from segserve.segmenter import Segmenter

Models = Annotated[Path | None, typer.Option(help="The model repository. Default: SEGSERVE_MODELS, or your cache.")]
Triton = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Run the models on this Triton's gRPC port.")]
Url = Annotated[str | None, typer.Option(help="Use the service at this address, not models in this process.")]
ApiKey = Annotated[str | None, typer.Option(envvar="SEGSERVE_API_KEY", help="The key for --url.")]
Images = Annotated[Path | None, typer.Option(help="The photos' folder. Default: X/ beside X.json.", exists=True)]


def given(**values: Any) -> dict[str, Any]:
    """The options that were set, so that the others keep their defaults from settings or the API."""
    return {name: value for name, value in values.items() if value is not None}


def connect(url: str | None, api_key: str | None, models: Path | None, triton: str | None) -> Client | Segmenter:
    return Client(url, api_key) if url else Segmenter(**given(models=models, triton=triton))


def with_request_fields[Command: Callable[..., None]](
    model: type[Options], *left_out: str
) -> Callable[[Command], Command]:
    """Offer a request's fields as options. They reach the command's `**fields`, as None where not set."""

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        for name, field in model.model_fields.items():
            if name not in left_out and name not in (parameter.name for parameter in own):
                default = False if field.default is None else str(field.default)
                option = typer.Option(help=field.description, show_default=default, rich_help_panel="Pipeline")
                kind = Annotated[field.annotation | None, option]  # type: ignore[name-defined]
                own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind))
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return command

    return decorate


def exit_if_photos_failed(batch: Batch) -> None:
    if batch.failed:
        console.print(f"{len(batch.failed)} could not be read; they are named above.", style="red")
        raise typer.Exit(1)
