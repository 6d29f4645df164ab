"""Faster, slightly inexact graphs for CPUs without bfloat16, calibrated on a few public-domain photos."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import skimage.data
from onnx_ir.passes.common import RemoveUnusedNodesPass

from segserve.images import resize
from segserve.runtime.engines import float32_engine
from segserve.runtime.manifest import GRAPH_FILE, ModelInfo, TensorSpec
from segserve_export.int8.editor import PROBE, Editor
from segserve_export.int8.linear import LinearLayers


def in_int8(path: Path, info: ModelInfo, pattern: str) -> onnx.ModelProto:
    """`pattern` matches the names of the layers that bear 8 bits."""
    model, probed = onnx.load(path), onnx.load(path)
    layers = LinearLayers(graph := model.graph, pattern)
    layers.add_probes(Editor(probed.graph))
    probes, nodes, edit = _calibrate(probed, info), list(graph.node), Editor(graph)
    del graph.node[:]
    for node in nodes:
        if not layers.replace(node, edit, probes):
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
