"""A runtime inside Triton whose graphs are other models of the same server, called through BLS."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from segserve.errors import Unavailable
from segserve.runtime import parity
from segserve.runtime.choice import Wish
from segserve.runtime.manifest import REFERENCE_FILE, Release
from segserve.runtime.profiles import GPU_PROMPT_BATCH, MAX_BATCH, padded
from segserve.runtime.protocol import SamMask, SamRequest, describe_models
from segserve.runtime.sam import SamComposite
from segserve.runtime.sifting import as_decoded, sieve
from segserve.runtime.triton.configs import served_graphs, sifter_name
from segserve.runtime.triton.tensors import to_array, to_tensor
from segserve.settings import Settings

ENGINES = {"onnxruntime": "onnxruntime-fp32", "tensorrt": "tensorrt-fp16", "python": "python-fp32"}


class BlsRuntime:
    """Both a `Runtime` and the composite's `SamGraphs`."""

    prompt_batch = GPU_PROMPT_BATCH
    parallel_calls = 2
    parallel_jobs = MAX_BATCH  # so that the encoder's dynamic batcher has something to batch

    def __init__(self, settings: Settings, target: str) -> None:
        self._release, self._target = Release(settings.models), target
        self.models, self._graphs = self._release.models, served_graphs(self._release.models)
        self._sam = SamComposite(self.models, self, settings.cache_mb << 20)
        self.ready = False

    async def check(self) -> None:
        """Compare every graph, as this server runs it, with its reference outputs."""
        for unit in parity.units(self.models):
            case = parity.load_case(self._release.folder(unit[0]) / REFERENCE_FILE)
            parity.require(unit, await parity.measure(unit, case, self._as_served))
        self.ready = True

    async def _as_served(self, model: str, inputs: dict[str, Any]) -> dict[str, Any]:
        if "points" in inputs:
            return await self._sift(model, inputs, Wish(self.models[model].family), len(inputs["labels"]))
        return await self._run(model, inputs)

    def describe(self) -> dict[str, Any]:
        engines = dict.fromkeys(self.models, ENGINES[self._target])
        return {"release": self._release.number, "models": describe_models(self.models, engines)}

    async def infer(self, model: str, image: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        batched = self.models[model].batched
        results = await self._run(model, {"image": image[None] if batched else image}, outputs)
        return {name: results[name][0] if batched else results[name] for name in outputs}

    async def sam(self, request: SamRequest) -> list[SamMask]:
        return await self._sam(request)

    async def encode(self, model: str, image: np.ndarray) -> dict[str, Any]:
        return await self._run(model, {"image": image[None]})

    async def decode(self, model: str, inputs: dict[str, Any], click: bool, wish: Wish) -> dict[str, np.ndarray]:
        prompts = len(inputs["labels"])
        return await self._sift(model, inputs if click else padded(inputs, self.prompt_batch), wish, prompts)

    async def _sift(self, decoder: str, inputs: dict[str, Any], wish: Wish, prompts: int) -> dict[str, np.ndarray]:
        """A decoder's outputs, through its sifter if it has one."""
        outputs = await self._run(decoder, inputs)
        if sifter_name(decoder) not in self._graphs:
            return outputs
        return as_decoded(await self._run(sifter_name(decoder), outputs | {"sieve": sieve(wish, prompts)}))

    async def _run(self, model: str, inputs: Mapping[str, Any], outputs: Sequence[str] = ()) -> dict[str, Any]:
        """Resident tensors stay where the graph left them, which on a GPU is the GPU."""
        info = self._graphs[model]
        on_host = {"preferred_memory": pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0)}
        response = await pb_utils.InferenceRequest(
            model_name=model,
            model_version=info.version,
            inputs=[value if name in info.resident else to_tensor(name, value) for name, value in inputs.items()],
            requested_output_names=list(outputs or info.outputs),
            **({} if set(info.resident) & set(info.outputs) else on_host),
        ).async_exec()
        if response.has_error():
            self.ready = False  # until the self-check passes again
            raise Unavailable(f"{model} failed: {response.error().message()}")
        return {t.name(): t if t.name() in info.resident else to_array(t) for t in response.output_tensors()}
