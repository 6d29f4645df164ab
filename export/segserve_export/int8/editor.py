"""Reads and rewrites ONNX graphs."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

PROBE = "probe."
SAMPLED_TOKENS = 1024


class Editor:
    """Appends nodes to a graph. An input is a tensor's name, or an array that becomes a constant."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph, self._names = graph, (f"int8_{number}" for number in count())

    def node(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or next(self._names)
        self.graph.node.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def sample(self, name: str, tokens: int) -> str:
        return self.node("Gather", name, np.random.default_rng(0).permutation(tokens)[:SAMPLED_TOKENS], axis=1)

    def probe(self, name: str, source: str) -> None:
        """Make `source`, which tells us about the tensor `name`, an output."""
        self.node("Identity", source, output=PROBE + name)
        self.graph.output.append(helper.make_tensor_value_info(PROBE + name, onnx.TensorProto.FLOAT, None))

    def _constant(self, value: Any) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name := next(self._names)))
        return name


def shapes_of(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """An axis that varies has size 0."""
    return {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in graph.value_info}
