"""Derives every target's `config.pbtxt` from the manifest's description of each graph."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segserve.files import replacing
from segserve.runtime.manifest import HALF_GRAPH_FILE, ModelInfo, Target, TensorSpec
from segserve.runtime.profiles import AXES, COMMON_TOKEN_COUNTS, GPU_PROMPT_BATCH, MAX_BATCH
from segserve.runtime.sifting import SIFTER, feeding_sifter
from segserve.runtime.triton.wire import COMPOSITE, REPLY, REQUEST

PLAN_FILE = "model.plan"
MAX_QUEUE = 64
TYPES = {"float32": "TYPE_FP32", "int32": "TYPE_INT32", "uint8": "TYPE_UINT8"}
# The shapes for which CUDA graphs are recorded.
BATCH_SHAPES = [{"batch": size} for size in range(1, MAX_BATCH + 1)]
PROMPT_SHAPES = [{"prompts": n, "tokens": tokens} for n in (1, GPU_PROMPT_BATCH) for tokens in COMMON_TOKEN_COUNTS]


class Enum(str):
    """Written without quotes."""


def needs_plan(info: ModelInfo, target: Target) -> bool:
    """Mask R-CNN has data-dependent branches, so ONNX Runtime runs it and hands TensorRT the parts that it can take."""
    return target == "tensorrt" and info.family != "mask_rcnn" and not info.is_piece


def sifter_name(decoder: str) -> str:
    return f"{decoder}_{SIFTER}"


def served_graphs(models: Mapping[str, ModelInfo]) -> dict[str, ModelInfo]:
    """The graphs that are models of their own in Triton. A decoder's sifter is one of them."""
    graphs = dict(models)
    for name, info in models.items():
        if sifter := info.pieces.get(SIFTER):
            graphs[name] = feeding_sifter(info)
            graphs[sifter_name(name)] = sifter.model_copy(update={"version": info.version})
    return graphs


def write_configs(
    root: Path, models: Mapping[str, ModelInfo], target: Target, bls: bool = False, cuda_graphs: bool = False
) -> None:
    """Make `root` loadable by Triton. With the Python target, `bls` puts each graph in a model of its own too."""
    for name, info in models.items():
        if sifter := info.pieces.get(SIFTER):
            with replacing(root / sifter_name(name) / str(info.version) / sifter.graph_file) as draft:
                shutil.copyfile(root / name / str(info.version) / sifter.graph_file, draft)
    for name, info in served_graphs(models).items():
        _write(root / name / "config.pbtxt", text_format(graph_config(name, info, target, cuda_graphs)))
        if target == "python":
            _write_python_model(root / name / str(info.version), "graph_model")
    _write(root / COMPOSITE / "config.pbtxt", text_format(composite_config(target, bls)))
    _write_python_model(root / COMPOSITE / "1", "composite_model")


def graph_config(name: str, info: ModelInfo, target: Target, cuda_graphs: bool) -> dict[str, Any]:
    def tensors(specs: Mapping[str, TensorSpec]) -> list[dict[str, Any]]:
        return [
            {"name": key, "data_type": Enum(TYPES[spec.dtype]), "dims": dims(spec, {})} for key, spec in specs.items()
        ]

    def dims(spec: TensorSpec, sizes: Mapping[str, int]) -> list[int]:
        return [sizes.get(axis, -1) if isinstance(axis, str) else axis for axis in spec.shape[info.batched :]]

    usual = {axis: sizes[1] for axis, sizes in AXES.items()}
    zeros = [
        {"key": key, "value": {"data_type": Enum(TYPES[spec.dtype]), "dims": dims(spec, usual), "zero_data": True}}
        for key, spec in info.inputs.items()
    ]
    config = {
        "name": name,
        **_backend(info, target),
        "version_policy": {"specific": {"versions": [info.version]}},
        "max_batch_size": MAX_BATCH if info.batched else 0,
        "input": tensors(info.inputs),
        "output": tensors(info.outputs),
        "instance_group": [
            {"count": 1, "kind": Enum({"python": "KIND_CPU", "tensorrt": "KIND_GPU"}.get(target, "KIND_AUTO"))}
        ],
        "model_warmup": [{"name": "zeros", "batch_size": 1, "inputs": zeros}],
    }
    if info.batched:  # with no delay: a batch is whatever queued up during the last one
        config["dynamic_batching"] = {"default_queue_policy": {"max_queue_size": MAX_QUEUE}}
    if cuda_graphs and needs_plan(info, target):  # calls of any other shape run as usual
        shapes = [
            {
                "batch_size": sizes.get("batch", 0),
                "input": [{"key": key, "value": {"dim": dims(spec, sizes)}} for key, spec in info.inputs.items()],
            }
            for sizes in (BATCH_SHAPES if info.batched else PROMPT_SHAPES)
        ]
        config["optimization"] = {"cuda": {"graphs": True, "graph_spec": shapes}}
    return config


def composite_config(target: Target, bls: bool) -> dict[str, Any]:
    """One instance, because each has its own cache. Being decoupled lets it work on many requests at once."""
    parameters = {"target": target, "graphs": "in_process" if target == "python" and not bls else "bls"}
    return {
        "name": COMPOSITE,
        "backend": "python",
        "max_batch_size": 0,
        "input": [{"name": REQUEST, "data_type": Enum("TYPE_UINT8"), "dims": [-1]}],
        "output": [{"name": REPLY, "data_type": Enum("TYPE_UINT8"), "dims": [-1]}],
        "instance_group": [{"count": 1, "kind": Enum("KIND_CPU")}],
        "model_transaction_policy": {"decoupled": True},
        "parameters": [{"key": key, "value": {"string_value": value}} for key, value in parameters.items()],
    }


def _backend(info: ModelInfo, target: Target) -> dict[str, Any]:
    if target == "python":
        return {"backend": "python"}
    if needs_plan(info, target):
        return {"backend": "tensorrt", "default_model_filename": PLAN_FILE}
    if target == "onnxruntime" or info.is_piece:
        return {"backend": "onnxruntime", "default_model_filename": info.graph_file}
    accelerators = {"execution_accelerators": {"gpu_execution_accelerator": [{"name": "tensorrt"}]}}
    return {"backend": "onnxruntime", "default_model_filename": HALF_GRAPH_FILE, "optimization": accelerators}


def text_format(message: Mapping[str, Any], indent: str = "") -> str:
    """Protocol buffers' text format, so that export needs no Triton package."""
    lines = []
    for key, value in message.items():
        for item in value if isinstance(value, list) and isinstance(value[0], dict) else [value]:
            if isinstance(item, dict):
                lines.append(f"{indent}{key} {{\n{text_format(item, indent + '  ')}{indent}}}\n")
            else:
                lines.append(f"{indent}{key}: {item if isinstance(item, Enum) else json.dumps(item)}\n")
    return "".join(lines)


def _write_python_model(folder: Path, module: str) -> None:
    _write(folder / "model.py", f"from segserve.runtime.triton.{module} import TritonPythonModel  # noqa: F401\n")


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text)
