"""OpenVINO on the CPU, in bfloat16 where the processor has it, or else on the int8 graphs where there are some."""

import mmap
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from segserve.runtime.engines import engine_name
from segserve.runtime.engines.openvino_codes import CODES, cut_off_position_codes
from segserve.runtime.engines.openvino_import import ov
from segserve.runtime.manifest import INT8_GRAPH_FILE, ModelInfo


class OpenVinoEngine:
    sifts = False

    def __init__(self, core: Any, precision: str, threads: int) -> None:
        self.name = f"openvino-{precision}"
        self.streams, self.sparse = threads, precision != "fp32"
        self.prompt_batch = 2 if precision == "bf16" else 1  # larger batches fall out of the processor's cache
        self._core, self._type = core, ov.Type.bf16 if precision == "bf16" else ov.Type.f32

    def load(
        self, folder: Path, info: ModelInfo, sizes: Mapping[str, int], parallel: bool = False
    ) -> "OpenVinoSession":
        in_int8 = engine_name(self, info) == "openvino-int8"
        model, weights = self._read(folder / (INT8_GRAPH_FILE if in_int8 else info.graph_file))
        model.reshape(
            {
                name: [sizes.get(axis, -1) if isinstance(axis, str) else axis for axis in spec.shape]
                for name, spec in info.inputs.items()
            }
        )
        position_codes = None
        if self._type == ov.Type.bf16 and "points" in info.inputs:
            exact = {"INFERENCE_PRECISION_HINT": ov.Type.f32, "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
            position_codes = self._core.compile_model(cut_off_position_codes(model), "CPU", exact)
        ports = ov.preprocess.PrePostProcessor(model)
        for name in info.resident:  # kept in the engine's precision: half the cache, and no conversion for each call
            (ports.input if name in info.inputs else ports.output)(name).tensor().set_element_type(self._type)
        options = {
            "INFERENCE_PRECISION_HINT": self._type,
            "INFERENCE_NUM_THREADS": self.streams,
            "NUM_STREAMS": self.streams if parallel else 1,
            "ENABLE_CPU_PINNING": False,
        }
        # Its fused attention gives wrong masks in bf16, and in float32 it slows SAM's decoder.
        if self._type == ov.Type.bf16 or "points" in info.inputs:
            options["SNIPPETS_MODE"] = "DISABLE"
        compiled = self._core.compile_model(ports.build(), "CPU", options)
        return OpenVinoSession(compiled, info, weights, position_codes, parallel)

    def _read(self, path: Path) -> tuple[Any, mmap.mmap]:
        """A model whose weights are mapped from a file, so that a session can give their memory back."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            description = Path(scratch) / "model.xml"
            ov.save_model(self._core.read_model(path), description, compress_to_fp16=False)
            with description.with_suffix(".bin").open("rb+") as file:
                weights = mmap.mmap(file.fileno(), 0)
            tensor = ov.Tensor(np.frombuffer(weights, np.uint8), shared_memory=True)
            return self._core.read_model(description.read_text(), tensor), weights


class OpenVinoSession:
    """An array that a thread passes again stays bound, so callers must not write to theirs."""

    def __init__(self, model: Any, info: ModelInfo, weights: mmap.mmap, position_codes: Any, parallel: bool) -> None:
        self._model, self._info, self._weights, self._position_codes = model, info, weights, position_codes
        self._resident = {name: model.input(name).element_type for name in info.resident if name in info.inputs}
        self._local, self._parallel = threading.local(), parallel

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if first := not hasattr(self._local, "request"):
            self._local.request, self._local.given, self._local.buffers = self._model.create_infer_request(), {}, {}
            self._local.codes = self._position_codes and self._position_codes.create_infer_request()
        request = self._local.request
        if self._local.codes:
            inputs = {**inputs, CODES: self._local.codes.infer([inputs["points"]])[0]}
        for name, array in inputs.items():
            if self._local.given.get(name) is not array:
                self._bind(name, array)
                self._local.given[name] = array
        if self._parallel:  # on whichever stream is free
            request.start_async()
            request.wait()
        else:  # in this thread, which spares a click two wake-ups for each of its many calls
            request.infer(share_outputs=True)
        if first and sys.platform == "linux":  # by now it has repacked most weights, and reads only its own copy
            self._weights.madvise(mmap.MADV_DONTNEED)
        return {name: request.get_tensor(name).data.copy() for name in self._info.outputs}

    def _bind(self, name: str, array: np.ndarray) -> None:
        request, buffers = self._local.request, self._local.buffers
        if name in self._resident:  # an array of raw bits, shared rather than copied
            request.set_tensor(name, ov.Tensor(array, ov.Shape(array.shape), self._resident[name]))
        elif name in buffers and buffers[name].shape == array.shape:
            buffers[name][...] = array
        else:
            request.set_tensor(name, tensor := ov.Tensor(array))
            buffers[name] = tensor.data


def openvino_engines(threads: int) -> Iterator[OpenVinoEngine]:
    core = ov.Core()
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        yield OpenVinoEngine(core, "bf16", threads)
    yield OpenVinoEngine(core, "int8", threads)
    yield OpenVinoEngine(core, "fp32", threads)
