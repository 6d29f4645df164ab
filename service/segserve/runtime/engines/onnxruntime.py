"""ONNX Runtime: on the CPU, or on a GPU through its TensorRT and CUDA providers."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from segserve.errors import ModelError
from segserve.runtime.manifest import HALF_GRAPH_FILE, ModelInfo
from segserve.runtime.profiles import GPU_PROMPT_BATCH, shape_profiles
from segserve.settings import CACHE_FOLDER

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
ENGINE_NAMES = {TENSORRT: "tensorrt-fp16", CUDA: "cuda-fp32", CPU: "onnxruntime-fp32"}


class OnnxRuntimeEngine:
    streams = 1

    def __init__(self, provider: str, threads: int) -> None:
        self.name = ENGINE_NAMES[provider]
        self.prompt_batch = 4 if provider == CPU else GPU_PROMPT_BATCH
        self.sparse, self.sifts = provider == CPU, provider != CPU
        self._provider, self._threads = provider, threads

    def load(self, folder: Path, info: ModelInfo, sizes: Mapping[str, int], parallel: bool = False) -> "OnnxSession":
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 3
        # Each session has its own threads; if they spin after a run, they take the cores from the next graph.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False  # an arena would keep every graph's peak for good
        # TensorRT gains nothing on a piece, which has no weights and a shape that depends on its data.
        provider = CUDA if self._provider == TENSORRT and info.is_piece else self._provider
        file, providers = info.graph_file, list[Any]([provider])
        if provider == TENSORRT:
            file = HALF_GRAPH_FILE
            if file not in info.files:
                raise ModelError("it has no FP16 graph, which `segserve export --target tensorrt` adds")
            cache = CACHE_FOLDER / "tensorrt" / info.files[file][:16]
            cache.mkdir(parents=True, exist_ok=True)
            tuning = {f"trt_profile_{bound}_shapes": shapes for bound, shapes in shape_profiles(info).items()}
            providers = [
                (TENSORRT, {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache), **tuning}),
                CUDA,
            ]
        # By default, a provider that fails has the graph loaded again on the next, and its error is lost.
        session = ort.InferenceSession(folder / file, options, providers, enable_fallback=False)
        if provider not in session.get_providers():  # one whose libraries are missing only gives a warning
            raise ModelError(f"{provider} did not start")
        return OnnxSession(session, info, "cpu" if self._provider == CPU else "cuda")


class OnnxSession:
    def __init__(self, session: Any, info: ModelInfo, device: str) -> None:
        self._session, self._info, self._device = session, info, device

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        binding, resident = self._session.io_binding(), self._info.resident
        for name, value in inputs.items():
            if name in resident:
                binding.bind_ortvalue_input(name, value)
            else:
                binding.bind_cpu_input(name, np.ascontiguousarray(value))
        for name in self._info.outputs:
            binding.bind_output(name, self._device if name in resident else "cpu")
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        values = zip(self._info.outputs, binding.get_outputs(), strict=True)
        return {name: value if name in resident else value.numpy().copy() for name, value in values}


def onnxruntime_engines(threads: int) -> Iterator[OnnxRuntimeEngine]:
    """The CPU engine comes last."""
    if CUDA in ort.get_available_providers():
        ort.preload_dlls()  # finds the CUDA and cuDNN wheels of the `gpu` extra
    return (OnnxRuntimeEngine(name, threads) for name in ENGINE_NAMES if name in ort.get_available_providers())
