"""`segserve serve` and `segserve triton`."""

from pathlib import Path
from typing import Annotated

import typer

from segserve.cli.common import Models, Triton, given
from segserve.errors import BadInput
from segserve.runtime.manifest import Target
from segserve.segmenter import Segmenter
from segserve.settings import CACHE_FOLDER, Settings

AllowAnonymous = Annotated[bool, typer.Option("--allow-anonymous", help="Listen beyond loopback without API keys.")]


def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    triton: Triton = None,
    models: Models = None,
    allow_anonymous: AllowAnonymous = False,
) -> None:
    """Serve the HTTP API. The first start exports the default models."""
    from segserve.gateway.server import serve as run

    run(Settings(**given(host=host, port=port, triton=triton, models=models, allow_anonymous=allow_anonymous or None)))


def triton(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The gRPC port.")] = 8001,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    metrics_port: Annotated[int | None, typer.Option(help="Serve Triton's own metrics here.")] = None,
    target: Annotated[Target | None, typer.Option(help="Default: the repository's, if the server has it.")] = None,
    bls: Annotated[
        bool, typer.Option("--bls", help="With the python target, run each graph as its own model.")
    ] = False,
    plans: Annotated[
        Path, typer.Option(help="Where TensorRT plans are kept.", show_default="your cache")
    ] = CACHE_FOLDER / "plans",
    cuda_graphs: Annotated[
        bool, typer.Option("--cuda-graphs", help="With the tensorrt target, replay the common shapes.")
    ] = False,
    probe: Annotated[
        bool, typer.Option("--probe", help="Start nothing; fail unless that Triton's models answer.")
    ] = False,
    models: Models = None,
    allow_anonymous: AllowAnonymous = False,
) -> None:
    """Run Triton on the model repository, installing the server if there is none."""
    if probe:
        with Segmenter(triton=f"{host}:{port}") as segmenter:
            segmenter.models()
        return
    from segserve.gateway.access import is_loopback
    from segserve.runtime.first_run import ensure_repository
    from segserve.runtime.triton.launch import run_triton

    settings = Settings(**given(models=models, allow_anonymous=allow_anonymous or None))
    if not settings.allow_anonymous and not is_loopback(host):
        raise BadInput("Triton checks no keys: let only the gateway reach it, and pass --allow-anonymous", "--host")
    ensure_repository(settings.models)
    raise typer.Exit(run_triton(settings, host, port, metrics_port, target, bls, plans, cuda_graphs))
