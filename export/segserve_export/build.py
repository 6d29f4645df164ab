"""Writes a unit's graphs into version folders, and checks them against the original model."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx

from segserve.batch import console
from segserve.errors import ModelError
from segserve.runtime import parity
from segserve.runtime.engines import Engine, available_engines, float32_engine
from segserve.runtime.graphs import load_graph, runner
from segserve.runtime.manifest import GRAPH_FILE, INT8_GRAPH_FILE, REFERENCE_FILE, ModelInfo, TensorSpec, sha256
from segserve_export.int8 import in_int8
from segserve_export.units import GraphSource, Unit

Folders = Callable[[str], Path]  # of each graph


def build_unit(unit: Unit, version: int, folder: Folders) -> dict[str, ModelInfo]:
    def write(name: str, graph: GraphSource, file: str) -> ModelInfo:
        folder(name).mkdir(parents=True, exist_ok=True)
        graph.write(folder(name) / file)
        proto = onnx.load(folder(name) / file, load_external_data=False).graph
        return ModelInfo(
            version=version,
            source=unit.source,
            checkpoint=unit.checkpoint,
            family=unit.family,
            inputs=tensor_specs(proto.input),
            outputs=tensor_specs(proto.output),
            resident=graph.resident,
            graph_file=file,
            pieces={key: write(name, piece, f"{key}.onnx") for key, piece in graph.pieces.items()},
        )

    names, cases = tuple(unit.graphs), list(unit.cases())
    models = {name: write(name, graph, GRAPH_FILE) for name, graph in unit.graphs.items()}
    np.savez_compressed(folder(names[0]) / REFERENCE_FILE, allow_pickle=False, **cases[0])
    run = _runner(models, folder, float32_engine())
    figures = parity.worst([asyncio.run(parity.measure(names, case, run)) for case in cases])
    del run  # and its memory
    parity.require(names, figures, parity.EXACT_BOUNDS)
    figures |= _try_pieces(models, cases[0], folder) | _try_int8(models, unit.int8_layers, cases[0], folder)
    for name, info in models.items():
        info.parity, info.files = figures, file_hashes(folder(name))
    return models


def _try_pieces(models: Mapping[str, ModelInfo], case: parity.Case, folder: Folders) -> dict[str, float]:
    name, decoder = list(models.items())[-1]
    if not decoder.pieces:
        return {}
    (engine := float32_engine()).sparse = True
    if not (figures := _if_close("sparse", tuple(models), case, _runner(models, folder, engine))):
        for piece in ("reader", "painter"):
            (folder(name) / decoder.pieces.pop(piece).graph_file).unlink()
    return figures


def _try_int8(
    models: Mapping[str, ModelInfo], pattern: str | None, case: parity.Case, folder: Folders
) -> dict[str, float]:
    engine = next((engine for engine in available_engines("auto", None) if engine.name == "openvino-int8"), None)
    if not pattern or not engine:
        return {}
    name, info = next(iter(models.items()))
    onnx.save(in_int8(folder(name) / GRAPH_FILE, info, pattern), folder(name) / INT8_GRAPH_FILE)
    info.files = file_hashes(folder(name))
    if not (figures := _if_close("int8", tuple(models), case, _runner(models, folder, engine))):
        (folder(name) / INT8_GRAPH_FILE).unlink()
    return figures


def _if_close(form: str, names: tuple[str, ...], case: parity.Case, run: parity.RunGraph) -> dict[str, float]:
    """The figures of a faster, inexact form of a unit; none if it misses the serving bounds."""
    figures = asyncio.run(parity.measure(names, case, run))
    try:
        parity.require(names, figures)
    except ModelError as error:
        console.print(f"No {form} form: in it, {error}")
        return {}
    return {f"{form}_{key}": value for key, value in figures.items()}


def _runner(models: Mapping[str, ModelInfo], folder: Folders, engine: Engine) -> parity.RunGraph:
    return runner({name: load_graph(engine, folder(name), info) for name, info in models.items()})


def file_hashes(folder: Path) -> dict[str, str]:
    return {path.name: sha256(path) for path in sorted(folder.iterdir())}


def tensor_specs(values: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorSpec]:
    return {
        value.name: TensorSpec(
            dtype=onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            shape=[axis.dim_value or axis.dim_param or "any" for axis in value.type.tensor_type.shape.dim],
        )
        for value in values
    }
