"""A release's graphs on this process's engines, each on the fastest one that passes the self-check."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from segserve.errors import ModelError
from segserve.heap import return_freed_memory
from segserve.runtime import parity
from segserve.runtime.choice import Wish
from segserve.runtime.decoders import Decoder
from segserve.runtime.engines import Engine, engine_name
from segserve.runtime.manifest import REFERENCE_FILE, ModelInfo

log = logging.getLogger(__name__)


class Graph:
    """One graph on one engine, with a thread of its own so that no call blocks the event loop."""

    def __init__(self, engine: Engine, folder: Path, info: ModelInfo) -> None:
        self.engine_name = engine_name(engine, info)
        self.session = engine.load(folder, info, {"batch": 1})
        self._thread = ThreadPoolExecutor(1, "graph")

    async def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self.session, inputs)


def load_graph(engine: Engine, folder: Path, info: ModelInfo) -> Graph | Decoder:
    return (Decoder if "points" in info.inputs else Graph)(engine, folder, info)


async def load_checked(
    unit: tuple[str, ...], models: Mapping[str, ModelInfo], folder: Callable[[str], Path], engines: list[Engine]
) -> dict[str, Graph | Decoder]:
    """Load a unit of graphs on the first engine that reproduces its reference outputs."""
    case = parity.load_case(folder(unit[0]) / REFERENCE_FILE)
    faults = []
    for engine in engines:
        try:
            graphs = {name: await asyncio.to_thread(load_graph, engine, folder(name), models[name]) for name in unit}
            parity.require(unit, await parity.measure(unit, case, runner(graphs)))
        except Exception as error:  # engines raise types of their own, and the next engine may still work
            faults.append(f"{engine.name}: {error}")
            log.warning("not using %s", faults[-1])
        else:
            return graphs
        finally:
            return_freed_memory()  # compiling leaves hundreds of megabytes free in the heap
    raise ModelError(f"no engine runs {' + '.join(unit)} correctly ({'; '.join(faults)})")


def runner(graphs: Mapping[str, Graph | Decoder]) -> parity.RunGraph:
    async def run(name: str, inputs: dict[str, Any]) -> dict[str, Any]:
        return await graphs[name].run(inputs)

    return run


class LocalSamGraphs:
    """`SamGraphs` on loaded graphs."""

    parallel_jobs = 1  # one job already fills every core

    def __init__(self, graphs: Mapping[str, Graph | Decoder]) -> None:
        self._graphs = graphs
        self._decoders = {name: graph for name, graph in graphs.items() if isinstance(graph, Decoder)}
        self.prompt_batch = min((decoder.prompt_batch for decoder in self._decoders.values()), default=1)
        self.parallel_calls = max((2 * decoder.callers for decoder in self._decoders.values()), default=1)

    async def encode(self, model: str, image: np.ndarray) -> dict[str, Any]:
        return await self._graphs[model].run({"image": image[None]})

    async def decode(self, model: str, inputs: dict[str, Any], click: bool, wish: Wish) -> dict[str, np.ndarray]:
        return await self._decoders[model].decode(inputs, click, wish)
