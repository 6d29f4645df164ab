"""OpenVINO on the CPU, in bfloat16 where the processor has it."""

import mmap
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from segserve.runtime.manifest import GRAPH_FILE, ModelInfo

# Importing openvino imports its model converter, which sends a usage event. We need no converter, and openvino
# carries on without one.
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402

if sys.modules[_CONVERTER] is None:
    del sys.modules[_CONVERTER]

CODES = "position_codes"


class OpenVinoEngine:
    def __init__(self, core: Any, precision: str, threads: int) -> None:
        self.name = f"openvino-{precision}"
        self.streams = threads
        self.prompt_batch = 2 if precision == "bf16" else 1  # larger batches fall out of the processor's cache
        self._core, self._type = core, ov.Type.bf16 if precision == "bf16" else ov.Type.f32

    def load(
        self, folder: Path, info: ModelInfo, sizes: Mapping[str, int], parallel: bool = False
    ) -> "OpenVinoSession":
        model, weights = self._read(folder / GRAPH_FILE)
        model.reshape(
            {
                name: [sizes.get(axis, -1) if isinstance(axis, str) else axis for axis in spec.shape]
                for name, spec in info.inputs.items()
            }
        )
        position_codes = None
        if self._type == ov.Type.bf16 and "points" in info.inputs:
            exact = {"INFERENCE_PRECISION_HINT": ov.Type.f32, "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
            position_codes = self._core.compile_model(_split_off_position_codes(model), "CPU", exact)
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
        return OpenVinoSession(self._core.compile_model(ports.build(), "CPU", options), info, weights, position_codes)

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
    def __init__(self, compiled: Any, info: ModelInfo, weights: mmap.mmap, position_codes: Any) -> None:
        self._compiled, self._info, self._weights, self._position_codes = compiled, info, weights, position_codes
        self._local = threading.local()

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if first := not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
            self._local.codes = self._position_codes and self._position_codes.create_infer_request()
        request = self._local.request
        if self._local.codes:
            inputs = {**inputs, CODES: self._local.codes.infer([inputs["points"]])[0]}
        for name, array in inputs.items():
            if name in self._info.resident:  # an array of raw bits, shared rather than copied
                tensor = ov.Tensor(array, ov.Shape(array.shape), self._compiled.input(name).element_type)
            else:
                tensor = ov.Tensor(array)
            request.set_tensor(name, tensor)
        request.start_async()
        request.wait()
        if first and sys.platform == "linux":  # by now it has repacked most weights, and reads only its own copy
            self._weights.madvise(mmap.MADV_DONTNEED)
        return {name: request.get_tensor(name).data.copy() for name in self._info.outputs}


def _split_off_position_codes(decoder: Any) -> Any:
    """Make the prompts' position codes an input of the decoder, and return the model that computes them.

    OpenVINO has one precision for a model, and the 8 bits of bfloat16 would move a prompt by whole pixels.
    """
    (sine,) = (node.output(0) for node in decoder.get_ops() if node.get_type_name() == "Sin")
    first_part = ov.Model([sine], [decoder.input("points").get_node()]).clone()
    codes = ov.op.Parameter(ov.Type.f32, sine.get_partial_shape())
    sine.replace(codes.output(0))
    codes.output(0).set_names({CODES})
    decoder.add_parameters([codes])
    return first_part


def openvino_engines(threads: int) -> Iterator[OpenVinoEngine]:
    core = ov.Core()
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        yield OpenVinoEngine(core, "bf16", threads)
    yield OpenVinoEngine(core, "fp32", threads)
