"""Writes a unit's graphs into version folders, and checks them against the original model."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx

from segserve.batch import console
from segserve.errors import ModelError
from segserve.runtime import parity
from segserve.runtime.decoders import Decoder
from segserve.runtime.engines import float32_engine
from segserve.runtime.graphs import Graph, load_graph, runner
from segserve.runtime.manifest import GRAPH_FILE, REFERENCE_FILE, ModelInfo, TensorSpec, sha256
from segserve_export.int8 import add_int8_graph
from segserve_export.units import GraphSource, Unit


def build_unit(unit: Unit, version: int, folder: Callable[[str], Path]) -> dict[str, ModelInfo]:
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
    graphs = {name: load_graph(float32_engine(), folder(name), info) for name, info in models.items()}
    figures = parity.worst([asyncio.run(parity.measure(names, case, runner(graphs))) for case in cases])
    parity.require(names, figures, parity.EXACT_BOUNDS)
    if models[names[-1]].pieces:
        figures |= _check_pieces(graphs, models[names[-1]], cases[0], folder(names[-1]))
    if unit.int8_layers:
        figures |= add_int8_graph(models, unit.int8_layers, cases[0], folder)
    for name, info in models.items():
        info.parity, info.files = figures, file_hashes(folder(name))
    return models


def _check_pieces(
    graphs: Mapping[str, Graph | Decoder], decoder: ModelInfo, case: parity.Case, folder: Path
) -> dict[str, float]:
    """The figures of a SAM unit with its decoder's pieces, which are not kept if they miss the serving bounds."""
    names, engine = tuple(graphs), float32_engine()
    engine.sparse = True
    figures = asyncio.run(parity.measure(names, case, runner({**graphs, names[-1]: Decoder(engine, folder, decoder)})))
    try:
        parity.require(names, figures)
    except ModelError as error:
        console.print(f"No sparse decoder: with it, {error}")
        while decoder.pieces:
            (folder / decoder.pieces.popitem()[1].graph_file).unlink()
        return {}
    return {f"sparse_{key}": value for key, value in figures.items()}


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
