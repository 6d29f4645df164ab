"""Writes a unit's graphs into version folders, and checks them against the original model."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx

from segserve.errors import ModelError
from segserve.runtime import parity
from segserve.runtime.embedded import usable_cores
from segserve.runtime.engines import available_engines
from segserve.runtime.graphs import Graph, runner
from segserve.runtime.manifest import GRAPH_FILE, REFERENCE_FILE, ModelInfo, TensorSpec, sha256
from segserve.settings import Settings
from segserve_export.units import Unit

# In float32 nothing but a fault explains a difference, so export is far stricter than the self-check at start.
MIN_EXACT_IOU = 0.998
MAX_EXACT_ERROR = 2e-3


def build_unit(unit: Unit, version: int, folder: Callable[[str], Path]) -> dict[str, ModelInfo]:
    names, models = tuple(unit.graphs), {}
    for name, graph in unit.graphs.items():
        folder(name).mkdir(parents=True)
        graph.write(folder(name) / GRAPH_FILE)
        proto = onnx.load(folder(name) / GRAPH_FILE, load_external_data=False).graph
        models[name] = ModelInfo(
            version=version,
            source=unit.source,
            checkpoint=unit.checkpoint,
            family=unit.family,
            inputs=_specs(proto.input),
            outputs=_specs(proto.output),
            resident=graph.resident,
        )
    cases = list(unit.cases())
    np.savez_compressed(folder(names[0]) / REFERENCE_FILE, allow_pickle=False, **cases[0])
    engines = available_engines("auto", usable_cores(Settings()))
    engine = next(engine for engine in engines if engine.name in ("openvino-fp32", "onnxruntime-fp32"))
    run = runner({name: Graph(engine, folder(name), info) for name, info in models.items()})
    figures = worst(asyncio.run(parity.measure(names, case, run)) for case in cases)
    for measure, value in figures.items():
        if not (value >= MIN_EXACT_IOU if measure == "mask_iou" else value <= MAX_EXACT_ERROR):
            raise ModelError(f"the exported {' + '.join(names)} differs from {unit.source}: {measure} is {value:.3g}")
    for name, info in models.items():
        info.parity, info.files = figures, file_hashes(folder(name))
    return models


def worst(results: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(results)
    return {key: float((np.min if key == "mask_iou" else np.max)([row[key] for row in rows])) for key in rows[0]}


def file_hashes(folder: Path) -> dict[str, str]:
    return {path.name: sha256(path) for path in sorted(folder.iterdir())}


def _specs(values: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorSpec]:
    return {
        value.name: TensorSpec(
            dtype=onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            shape=[axis.dim_value or axis.dim_param or "any" for axis in value.type.tensor_type.shape.dim],
        )
        for value in values
    }
