"""Linear layers in 8 bits. Each becomes a 1x1 convolution, which OpenVINO runs twice as fast as a matrix product."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from segserve_export.int8.editor import Editor, shapes_of
from segserve_export.int8.rounding import Coding

MIN_TOKENS = 256
AXIS_1 = np.array([1])


@dataclass(frozen=True)
class Layer:
    """`input @ weight + bias` on (B, N, C) tokens."""

    input: str
    tokens: int
    weight: np.ndarray
    bias: np.ndarray


class LinearLayers:
    """The layers of a graph whose parameters' names match a pattern."""

    def __init__(self, graph: onnx.GraphProto, pattern: str) -> None:
        constants, shapes = {tensor.name: tensor for tensor in graph.initializer}, shapes_of(graph)
        self._makers = makers = {node.output[0]: node for node in graph.node}
        self._layers: dict[str, Layer] = {}  # by output
        self._coded: dict[str, tuple[str, Coding]] = {}  # by input, which layers may share
        self._planar: dict[str, str] = {}  # the (B, C, 1, N) twins of tensors
        for node in graph.node:
            if node.op_type != "Add" or node.input[1] not in constants or not re.search(pattern, node.input[1]):
                continue
            product = makers[node.input[0]]
            shape = shapes.get(product.input[0], [])
            if product.op_type == "MatMul" and len(shape) == 3 and shape[1] >= MIN_TOKENS:
                weight, bias = (numpy_helper.to_array(constants[each.input[1]]) for each in (product, node))
                self._layers[node.output[0]] = Layer(product.input[0], shape[1], weight, bias)

    def add_probes(self, edit: Editor) -> None:
        """Of each input, (B, 2 + N, C): the channels' minima and maxima, and a sample of the tokens."""
        for name, tokens in {layer.input: layer.tokens for layer in self._layers.values()}.items():
            extremes = [edit.node(kind, name, AXIS_1) for kind in ("ReduceMin", "ReduceMax")]
            edit.probe(name, edit.node("Concat", *extremes, edit.sample(name, tokens), axis=1))

    def replace(self, node: onnx.NodeProto, edit: Editor, probes: Mapping[str, np.ndarray]) -> bool:
        """Append what stands in for this node, if anything does."""
        output = node.output[0]
        if layer := self._layers.get(output):
            if layer.input not in self._coded:
                self._coded[layer.input] = self._code(layer.input, edit, probes[layer.input])
            codes, coding = self._coded[layer.input]
            weight, scales, bias = coding.weights(layer.weight, layer.bias)
            kernel = edit.node("DequantizeLinear", weight.T[..., None, None], scales, axis=0)
            self._planar[output] = edit.node("Conv", codes, kernel, bias)
        elif node.op_type == "Gelu" and node.input[0] in self._planar:  # so that it fuses with the layer before it
            self._planar[output] = edit.node("Gelu", self._planar[node.input[0]])
        else:
            return False
        edit.node("Squeeze", edit.node("Transpose", self._planar[output], perm=[0, 2, 3, 1]), AXIS_1, output=output)
        return True

    def _code(self, name: str, edit: Editor, probe: np.ndarray) -> tuple[str, Coding]:
        """The codes as (B, C, 1, N). In either order of steps, the engine is left with nothing to transpose."""
        maker = self._makers[name]
        while maker.op_type in ("Gather", "Pad"):  # they only cut it into windows
            maker = self._makers[maker.input[0]]
        coding = Coding.of(probe[:, 0].min(0), probe[:, 1].max(0), np.concatenate(probe[:, 2:]), maker.op_type)
        as_they_are = np.float32(1), np.uint8(0)
        if name in self._planar:
            codes = edit.node("QuantizeLinear", self._planar[name], coding.steps, coding.zeros.astype(np.uint8), axis=1)
            return edit.node("DequantizeLinear", codes, *as_they_are), coding
        scaled = edit.node("Add", edit.node("Mul", name, 1 / coding.steps), coding.zeros)
        codes = edit.node("DequantizeLinear", edit.node("QuantizeLinear", scaled, *as_they_are), *as_they_are)
        return edit.node("Transpose", edit.node("Unsqueeze", codes, AXIS_1), perm=[0, 3, 1, 2]), coding
