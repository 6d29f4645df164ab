"""Our export modules on a GPU, in FP16 with CUDA graphs: their parity, and their time beside stock `transformers`.

It needs only torch. It times the networks alone, from tensors on the device to tensors on the device.
"""

import asyncio
import copy
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch import Tensor

from benchmarks.report import print_table
from segserve.runtime import parity
from segserve.runtime.profiles import GPU_PROMPT_BATCH
from segserve_export.networks.dino import load_dino
from segserve_export.networks.layers import Normalise
from segserve_export.networks.sam import load_sam
from segserve_export.networks.sam_decoder import SamDecoder
from segserve_export.sources import PARTS, units_of
from segserve_export.units import GraphSource

DEVICE = "cuda"
STOCK_PROMPT_BATCH = 64
# Whether the encoder runs, whether DINO does, and the number of point prompts.
TASKS = {
    "SAM's encoder": (True, False, 0),
    "A cached click": (False, False, 1),
    "Encoder and one prompt": (True, False, 1),
    "DINO, encoder and 50 points": (True, True, 50),
    "Encoder and 1,024 points": (True, False, 1024),
}


class HalfGraph:
    """A graph's module in FP16, recorded once for each input shape. Outputs last until the next call of that shape."""

    def __init__(self, graph: GraphSource) -> None:
        assert graph.module is not None
        self._module, self._names, self._records = copy.deepcopy(graph.module).eval(), graph.outputs, {}
        self._module.to(DEVICE, torch.half)
        if isinstance(graph.module, SamDecoder):  # coordinates need more than 11 bits
            self._module.frequencies.data = graph.module.frequencies.data.to(DEVICE)

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs.values())
        if shapes not in self._records:
            self._records[shapes] = self._record([tensor.clone() for tensor in inputs.values()])
        replay, places, outputs = self._records[shapes]
        for place, tensor in zip(places, inputs.values(), strict=True):
            place.copy_(tensor)
        replay()
        return dict(zip(self._names, outputs if isinstance(outputs, tuple) else [outputs], strict=True))

    @torch.no_grad()
    def _record(self, inputs: list[Tensor]) -> tuple[Callable[[], None], list[Tensor], Any]:
        self._module(*inputs)  # libraries set themselves up on the first call, which a recording cannot hold
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            outputs = self._module(*inputs)
        return graph.replay, inputs, outputs


def checked_graphs(parts: list[str]) -> dict[str, HalfGraph]:
    """Prints each unit's worst figures over export's photos, against the original in float32 on the CPU."""
    graphs, rows = {}, []

    async def run(name: str, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = graphs[name](**{key: torch.as_tensor(value, device=DEVICE) for key, value in inputs.items()})
        return {key: value.cpu().numpy() for key, value in outputs.items()}

    for unit in (unit for part in parts for unit in units_of(part, PARTS[part].default, None)):
        graphs |= {name: HalfGraph(graph) for name, graph in unit.graphs.items()}
        names = tuple(unit.graphs)
        figures = parity.worst([asyncio.run(parity.measure(names, case, run)) for case in unit.cases()])
        rows.append((names, figures))
    cells = [(" + ".join(names), ", ".join(f"{k} {v:.4f}" for k, v in figures.items())) for names, figures in rows]
    print_table(["Graphs in FP16", "Against float32"], cells)
    for names, figures in rows:
        parity.require(names, figures)
    return graphs


def our_task(graphs: dict[str, HalfGraph], suffix: str, image: Tensor, small: Tensor) -> Callable[..., None]:
    encoder, decoder = graphs[f"sam_encoder{suffix}"], graphs[f"sam_decoder{suffix}"]
    embedding = encoder(image=image)  # every later call fills the same tensors

    def task(encode: bool, attend: bool, points: Tensor) -> None:
        if attend:
            graphs["dino"](image=small)
        if encode:
            encoder(image=image)
        for chunk in points.split(GPU_PROMPT_BATCH) if len(points) else ():
            labels = (1 - 2 * torch.arange(2, dtype=torch.int32, device=DEVICE)).expand(len(chunk), 2)  # point, pad
            decoder(points=chunk.expand(-1, 2, 2), labels=labels, **embedding)

    return task


def stock_task(dtype: torch.dtype, image: Tensor, small: Tensor) -> Callable[..., None]:
    sam, dino = load_sam(PARTS["sam"].default).to(DEVICE, dtype), load_dino(PARTS["dino"].default).to(DEVICE, dtype)
    dino.set_attn_implementation("eager")
    pixels, small_pixels = (Normalise().to(DEVICE, dtype)(tensor) for tensor in (image, small))
    embedding = sam.get_image_embeddings(pixels)

    def task(encode: bool, attend: bool, points: Tensor) -> None:
        if attend:
            dino(small_pixels, output_attentions=True)
        if encode:
            sam.get_image_embeddings(pixels)
        for chunk in points.split(STOCK_PROMPT_BATCH) if len(points) else ():
            sam(image_embeddings=embedding, input_points=chunk[None] * 1024)

    return task


@torch.no_grad()
def main(
    part: Annotated[list[str] | None, typer.Option(help="Further models to check.", show_default="all")] = None,
    repeats: int = 15,
) -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    others = part or [name for name, chosen in PARTS.items() if chosen.default]
    graphs = checked_graphs(list(dict.fromkeys(["sam", "dino", *others])))
    best, fast, small = (torch.randint(256, (1, n, n, 3), dtype=torch.uint8, device=DEVICE) for n in (1024, 512, 448))
    contestants = {
        "Ours": our_task(graphs, "", best, small),
        "Ours, `quality=fast`": our_task(graphs, "_fast", fast, small),
        "Stock, FP16": stock_task(torch.half, best, small),
        "Stock, float32": stock_task(torch.float32, best, small),
    }
    seconds = defaultdict(list)
    for name, (encode, attend, count) in TASKS.items():
        points = torch.rand(count, 1, 2, device=DEVICE)
        for _ in range(repeats):
            for who, task in contestants.items():
                seconds[name, who].append(_timed(partial(task, encode, attend, points)))
    medians = {name: [1000 * float(np.median(seconds[name, who])) for who in contestants] for name in TASKS}
    rows = [(name, *(f"{ms:.2f}" for ms in row), f"{min(row[2:]) / row[0]:.2f}") for name, row in medians.items()]
    print_table(["Median, ms", *contestants, "Best peer over ours"], rows)


def _timed(call: Callable[[], None]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    typer.run(main)
