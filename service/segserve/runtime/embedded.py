"""The default runtime: every model in this process, without torch."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

import numpy as np

from segserve.runtime import parity
from segserve.runtime.decoders import Decoder
from segserve.runtime.engines import available_engines
from segserve.runtime.graphs import Graph, LocalSamGraphs, load_checked
from segserve.runtime.manifest import Release
from segserve.runtime.protocol import Runtime, SamMask, SamRequest, describe_models
from segserve.runtime.sam import SamComposite
from segserve.settings import Settings

UNITS_AT_ONCE = 2  # compiling a graph uses one core; more at once would raise the peak memory


class EmbeddedRuntime:
    """Both a `Runtime` and the `Backend` that hands it out."""

    replicas = 1

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._release = Release(settings.models, settings.release)
        self.models = self._release.models
        self.graphs: dict[str, Graph | Decoder] = {}
        self.ready = False

    async def __aenter__(self) -> Self:
        engines = available_engines(self._settings.engine, self._settings.threads)
        await asyncio.gather(*(asyncio.to_thread(self._release.verify, name) for name in self.models))
        turns = asyncio.Semaphore(UNITS_AT_ONCE)

        async def load(unit: tuple[str, ...]) -> None:
            async with turns:
                graphs = await load_checked(unit, self.models, self._release.folder, engines)
            self.graphs.update(graphs)

        await asyncio.gather(*map(load, parity.units(self.models)))
        self._sam = SamComposite(self.models, LocalSamGraphs(self.graphs), self._settings.cache_mb << 20)
        self.ready = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self.ready = False
        self.graphs.clear()

    def describe(self) -> dict[str, Any]:
        models = describe_models(self.models, {name: graph.engine_name for name, graph in self.graphs.items()})
        return {"runtime": "embedded", "release": self._release.number, "models": models}

    async def run[T](self, image_id: str, job: Callable[[Runtime], Awaitable[T]]) -> T:
        return await job(self)

    async def infer(self, model: str, image: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        batched = self.models[model].batched
        results = await self.graphs[model].run({"image": image[None] if batched else image})
        return {name: results[name][0] if batched else results[name] for name in outputs}

    async def sam(self, request: SamRequest) -> list[SamMask]:
        return await self._sam(request)
