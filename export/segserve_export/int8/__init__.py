"""Faster, slightly inexact graphs for CPUs without bfloat16, calibrated on a few public-domain photos."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import skimage.data
from onnx_ir.passes.common import RemoveUnusedNodesPass

from segserve.batch import console
from segserve.errors import ModelError
from segserve.images import resize
from segserve.runtime import parity
from segserve.runtime.engines import available_engines, float32_engine
from segserve.runtime.graphs import load_graph, runner
from segserve.runtime.manifest import GRAPH_FILE, INT8_GRAPH_FILE, ModelInfo, TensorSpec
from segserve_export.int8.attention import WideAttention
from segserve_export.int8.editor import PROBE, Editor
from segserve_export.int8.linear import LinearLayers


def add_int8_graph(
    models: Mapping[str, ModelInfo], pattern: str, case: parity.Case, folder: Callable[[str], Path]
) -> dict[str, float]:
    """Write a unit's first graph in int8, and return the unit's figures on a photo that took no part in calibration.

    `pattern` matches the names of the layers that bear 8 bits. A graph that misses the serving bounds is not kept.
    """
    engines = [engine for engine in available_engines("auto", None) if engine.name == "openvino-int8"]
    if not engines:
        return {}
    first, info = next(iter(models.items()))
    onnx.save(_rewritten(folder(first) / GRAPH_FILE, info, pattern), path := folder(first) / INT8_GRAPH_FILE)
    listed = {**models, first: info.model_copy(update={"files": {INT8_GRAPH_FILE: ""}})}
    run = runner({name: load_graph(engines[0], folder(name), listed[name]) for name in models})
    figures = asyncio.run(parity.measure(tuple(models), case, run))
    try:
        parity.require(tuple(models), figures)
    except ModelError as error:
        console.print(f"No int8 graph: in 8 bits, {error}")
        path.unlink()
        return {}
    return {f"int8_{key}": value for key, value in figures.items()}


def _rewritten(path: Path, info: ModelInfo, pattern: str) -> onnx.ModelProto:
    model, probed = onnx.load(path), onnx.load(path)
    graph, prober = model.graph, Editor(probed.graph)
    rules = LinearLayers(graph, pattern), WideAttention(graph)
    for rule in rules:
        rule.add_probes(prober)
    probes, nodes, edit = _calibrate(probed, info), list(graph.node), Editor(graph)
    del graph.node[:]
    for node in nodes:
        if not any(rule.replace(node, edit, probes) for rule in rules):
            graph.node.append(node)
    return onnx_ir.to_proto(RemoveUnusedNodesPass()(onnx_ir.from_proto(model)).model)


def _calibrate(probed: onnx.ModelProto, info: ModelInfo) -> dict[str, np.ndarray]:
    """What the float graph's probes show on a few photos, by tensor name."""
    names = [value.name for value in probed.graph.output if value.name.startswith(PROBE)]
    outputs = dict.fromkeys(names, TensorSpec(dtype="float32", shape=[]))
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(probed, Path(scratch) / GRAPH_FILE)
        session = float32_engine().load(Path(scratch), info.model_copy(update={"outputs": outputs}), {"batch": 1})
    photos = skimage.data.astronaut(), skimage.data.stereo_motorcycle()[0], skimage.data.rocket(), skimage.data.cat()
    seen = [session({"image": np.array(resize(photo, info.image_wh))[None]}) for photo in photos]
    return {name.removeprefix(PROBE): np.concatenate([probes[name] for probes in seen]) for name in names}
