from contextlib import ExitStack
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import skimage.data
import torch
import transformers
import typer
from PIL import Image

from benchmarks.peers.base import timed
from benchmarks.peers.exported import on_onnx_runtime, on_openvino
from benchmarks.peers.original import VIT_B, SegmentAnything
from benchmarks.peers.stock import SAM, Stock
from benchmarks.processes import Gateway, Triton, peak_mib
from benchmarks.speed.clock import unseen_jpeg
from benchmarks.speed.contest import contest
from benchmarks.speed.networks import networks
from benchmarks.speed.routes import routes
from benchmarks.speed.throughput import throughput
from segserve import Client, Segmenter
from segserve.files import find_photos
from segserve.settings import CACHE_FOLDER
from segserve_export.repository import export

SAMPLES = ("astronaut", "coffee", "chelsea", "rocket")
PEERS = {
    "`transformers`": Stock,
    "`torch.compile`": partial(Stock, compiled=True),
    "Stock graphs, ONNX Runtime": on_onnx_runtime,
    "Stock graphs, OpenVINO": on_openvino,
}
if torch.cpu._is_avx512_bf16_supported():  # elsewhere bfloat16 is emulated, and slower than float32
    PEERS |= {
        "`transformers`, bfloat16": partial(Stock, bf16=True),
        "`torch.compile`, bfloat16": partial(Stock, bf16=True, compiled=True),
        "Stock graphs, OpenVINO, bfloat16": partial(on_openvino, bf16=True),
    }
GPU_PEERS = {
    "`transformers`": partial(Stock, device="cuda"),
    "`transformers`, bfloat16": partial(Stock, bf16=True, device="cuda"),
    "`torch.compile`, bfloat16": partial(Stock, bf16=True, compiled=True, device="cuda"),
}


class Section(StrEnum):
    peers = auto()
    routes = auto()
    throughput = auto()
    networks = auto()
    automatic = auto()
    vit_b = auto()


def main(
    folder: Annotated[Path | None, typer.Argument(help="Photos. Default: scikit-image's samples.")] = None,
    count: Annotated[int, typer.Option(help="Photos for the peers; half as many for the routes.")] = 6,
    only: Annotated[list[Section] | None, typer.Option(help="Run just this section.", show_default="all")] = None,
    triton: Annotated[bool, typer.Option(help="Also time a local Triton.")] = True,
    gpu: Annotated[bool, typer.Option(help="Put the peers on the GPU. Our side needs the `gpu` extra.")] = False,
    models: Path | None = None,
) -> None:
    paths = find_photos(folder) if folder else []
    photos = [Image.open(path).convert("RGB") for path in paths[:: max(1, len(paths) // count)][:count]]
    photos = photos or [Image.fromarray(getattr(skimage.data, name)()) for name in SAMPLES]
    wanted = set(only or Section)
    with ExitStack() as stack:
        start_s, gateway = timed(Gateway, models=models)
        http = Client(stack.enter_context(gateway).url)
        interfaces = {"HTTP": http, "Python": stack.enter_context(Segmenter(**({"models": models} if models else {})))}
        print("Our engines:", {model["engine"] for model in http.models()["models"].values()})
        if triton:
            server = stack.enter_context(Triton(models=models)).ready()
            interfaces["HTTP and Triton"] = Client(stack.enter_context(Gateway(triton=server.address)).url)
        if Section.peers in wanted:
            ours = {"HTTP": (http, "best", gateway.child.pid), "HTTP, `quality=fast`": (http, "fast", None)}
            ours |= {name: (api, "best", None) for name, api in interfaces.items() if api is not http}
            contest(photos, ours, GPU_PEERS if gpu else PEERS)
        if Section.routes in wanted:
            routes(photos[::2], interfaces)
        if Section.throughput in wanted:
            throughput(photos, http, models)
        if Section.networks in wanted:
            networks(interfaces["Python"])
        if Section.automatic in wanted:
            theirs = timed(transformers.pipeline("mask-generation", SAM, device="cpu"), photos[0])[0]
            print(f"\nAll objects of one photo. The mask-generation pipeline: {theirs:.0f} s")
            for fields in ({}, {"min_score": 0}):
                ours_s = np.median([timed(http.segment, unseen_jpeg(photos[0]), **fields)[0] for _ in range(3)])
                print(f"Ours, with {fields}: {ours_s:.2f} s ({theirs / ours_s:.0f})")
        print(f"\nThe server was ready after {start_s:.1f} s, and peaked at {peak_mib(gateway.child.pid):,.0f} MiB")
    if Section.vit_b in wanted:
        if not (repository := CACHE_FOLDER / "peers" / "vit-b").joinpath("manifest.json").exists():
            export(repository, {"sam": VIT_B, "dino": "default"}, fill=False)
        with Gateway(models=repository) as gateway:
            ours = {"HTTP, ViT-B": (Client(gateway.url), "best", gateway.child.pid)}
            contest(photos[:2], ours, {"`segment-anything`": SegmentAnything})


if __name__ == "__main__":
    typer.run(main)
