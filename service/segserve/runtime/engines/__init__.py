"""Inference engines for the embedded runtime, fastest first."""

import os
import platform
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from loky import cpu_count

from segserve.errors import ModelError
from segserve.runtime.manifest import INT8_GRAPH_FILE, ModelInfo
from segserve.settings import EngineName

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime's official builds report to their maker unless told not to


class Session(Protocol):
    """A loaded graph. Several threads may call it at once."""

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Outputs are arrays, except the resident ones, which only this engine can read."""


class Engine(Protocol):
    name: str
    prompt_batch: int  # the number of prompts in a decoder call that suits this engine
    sparse: bool  # whether it runs a decoder's reader and painter in place of the whole
    sifts: bool  # whether masks are filtered in the engine, because fetching them all would be slow
    streams: int  # how many calls of a `parallel` session run side by side

    def load(self, folder: Path, info: ModelInfo, sizes: Mapping[str, int], parallel: bool = False) -> Session:
        """Load a version folder's graph, with the named axes in `sizes` fixed."""


def engine_name(engine: Engine, info: ModelInfo) -> str:
    """With the precision in which it runs this graph: only some have an int8 form."""
    return engine.name if INT8_GRAPH_FILE in info.files else engine.name.replace("int8", "fp32")


def available_engines(choice: EngineName, threads: int | None) -> list[Engine]:
    """The engines that could run here. None is trusted before it passes the self-check."""
    threads = threads or cpu_count(only_physical_cores=True)  # within the affinity mask and the cgroup's quota
    gpu: list[Engine] = []
    onnx_cpu: list[Engine] = []
    openvino_cpu: list[Engine] = []
    if find_spec("onnxruntime") and not choice.startswith("openvino"):
        from segserve.runtime.engines.onnxruntime import onnxruntime_engines

        *gpu, last = list[Engine](onnxruntime_engines(threads))
        onnx_cpu = [last]
    if find_spec("openvino") and choice.startswith(("auto", "openvino")):
        from segserve.runtime.engines.openvino import openvino_engines

        openvino_cpu = list(openvino_engines(threads))
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    engines = gpu + (openvino_cpu + onnx_cpu if on_x86 else onnx_cpu + openvino_cpu)
    engines = [engine for engine in engines if choice in ("auto", engine.name)]
    if not engines:
        raise ModelError(f"the engine {choice} (SEGSERVE_ENGINE) is not installed or cannot run on this machine")
    return engines


def float32_engine() -> Engine:
    """The fastest CPU engine that needs no self-check."""
    engine = next(e for e in available_engines("auto", None) if e.name in ("openvino-fp32", "onnxruntime-fp32"))
    engine.sparse = False
    return engine
